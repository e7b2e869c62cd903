#include "decoder/analysis/inline_splitter.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "decoder/analysis/pace.h"

namespace auxreel {

class InlineSplitter::Observer final : public StackObserver {
 public:
  Observer(const InlineSplitter& splitter, const ThreadInfo& thread)
      : code_(splitter.code_),
        view_(splitter.view_.Observe(thread)),
        wants_branches_(splitter.wants_branches_),
        process_{thread.pid} {}

  void Enter(const Routine& routine, PerfTime time) override {
    Run(time, time);
    view_->Enter(routine, time);
    frames_.push_back({&code_.own(), ++frame_count_});
  }

  void Join(const Routine& routine, PerfTime time) override {
    Run(time, time);
    view_->Join(routine, time);
    frames_.push_back({&code_.unknown(), ++frame_count_});
  }

  // What has returned was called from within these inlined calls.
  void Reveal(const Routine& routine, PerfTime time) override {
    for (const InlinedCall* call = &code_.CallerAfter(process_.pid, last_); call->depth > 0;
         call = call->caller) {
      view_->Reveal(*call->routine, time);
      view_->Leave(time, /*cut_short=*/false);
    }
    view_->Reveal(routine, time);
    frames_.push_back({&code_.unknown(), ++frame_count_});
  }

  void Leave(PerfTime time, bool cut_short) override {
    Run(time, time);
    for (std::uint32_t open = frames_.back().at->depth + 1; open > 0; --open) {
      view_->Leave(time, cut_short);
    }
    frames_.pop_back();
  }

  void Spend(Activity activity, PerfTime from, PerfTime to) override {
    const bool runs = activity == Activity::kRunning && !passed_.empty();
    Run(from, runs ? to : from);
    if (!runs) view_->Spend(activity, from, to);
  }

  void Pass(std::span<const Branch> branches) override {
    if (!frames_.empty()) {
      passed_.insert(passed_.end(), branches.begin(), branches.end());
    } else if (!branches.empty()) {
      last_ = branches.back();
      if (wants_branches_) view_->Pass(branches);
    }
  }

  void Suspend(PerfTime time) override {
    Run(time, time);
    view_->Suspend(time);
  }
  void Resume(PerfTime time) override { view_->Resume(time); }
  void Guess() override { view_->Guess(); }
  void Rename() override { view_->Rename(); }
  void Close() override { view_->Close(); }

 private:
  // A real call.
  struct Frame {
    const InlinedCall* at;
    std::uint64_t number;
  };

  // Spreads the time over the branches that have been passed, by their instructions.
  void Run(PerfTime from, PerfTime to) {
    if (passed_.empty()) return;
    if (std::exchange(map_changes_, code_.map_changes()) != code_.map_changes()) {
      process_.version = code_.VersionOf(process_.pid);
    }
    std::uint64_t instructions = 0;
    for (const Branch& branch : passed_) instructions += branch.instructions;
    const Pace pace(from, to, instructions);
    instructions = 0;
    for (const Branch& branch : passed_) {
      instructions += branch.instructions;
      const PerfTime until = &branch == &passed_.back() ? to : pace.After(instructions);
      RunStretch(*code_.StretchOf(process_, *frames_.back().at, last_.to, branch),
                 std::exchange(from, until), until);
      last_ = branch;
      if (wants_branches_) view_->Pass({&branch, 1});
    }
    passed_.clear();
  }

  void RunStretch(const Stretch& stretch, PerfTime from, PerfTime to) {
    beginning_.clear();
    for (const auto& [call, places] : stretch.entries) {
      EntryMarks& marks = marks_[frames_.size() << 32 | call->id];
      if (marks.Enter(frames_.back().number, places)) beginning_.push_back(call);
    }
    const Pace pace(from, to, stretch.instructions);
    std::uint64_t instructions = 0;
    for (const Stretch::Piece& piece : stretch.pieces) {
      MoveTo(*piece.call, from);
      instructions += piece.instructions;
      const PerfTime until = &piece == &stretch.pieces.back() ? to : pace.After(instructions);
      if (until > from) view_->Spend(Activity::kRunning, std::exchange(from, until), until);
    }
  }

  void MoveTo(const InlinedCall& target, PerfTime time) {
    const InlinedCall*& at = frames_.back().at;
    for (; !target.IsWithin(*at); at = at->caller) view_->Leave(time, /*cut_short=*/false);
    Open(target, at->depth, time);
    at = &target;
  }

  // With its callers, as far as they are deeper than `open`.
  void Open(const InlinedCall& call, std::uint32_t open, PerfTime time) {
    if (call.depth == open) return;
    Open(*call.caller, open, time);
    if (std::erase(beginning_, &call) > 0) {
      view_->Enter(*call.routine, time);
    } else {
      view_->Join(*call.routine, time);
    }
  }

  InlinedCode& code_;
  const std::unique_ptr<StackObserver> view_;
  const bool wants_branches_;
  InlinedCode::Process process_;
  std::uint64_t map_changes_ = 0;

  std::vector<Frame> frames_;
  std::uint64_t frame_count_ = 0;
  std::vector<Branch> passed_;                           // They wait for their time.
  Branch last_;                                          // The one before them.
  std::unordered_map<std::uint64_t, EntryMarks> marks_;  // By the frame's depth and the call.
  std::vector<const InlinedCall*> beginning_;            // In the present stretch.
};

std::unique_ptr<StackObserver> InlineSplitter::Observe(const ThreadInfo& thread) {
  return std::make_unique<Observer>(*this, thread);
}

}  // namespace auxreel
