#include "decoder/analysis/goroutine.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

namespace auxreel {
namespace {

// The most calls that the runtime has open above the one that switched stacks, when it lets go of
// the goroutine or jumps back into it.
constexpr std::size_t kMaxCallsAboveSwitch = 8;

bool IsStackSwitch(const ShadowStack::OpenCall& call) {
  return call.callee->go_role == GoRole::kSwitch;
}

// Tells no view, and counts the returns to callers that the stack did not have.
class RevealCounter final : public StackObserver {
 public:
  explicit RevealCounter(std::uint64_t& count) : count_(count) {}

  void Enter(const Routine& /*routine*/, PerfTime /*time*/) override {}
  void Join(const Routine& /*routine*/, PerfTime /*time*/) override {}
  void Reveal(const Routine& /*routine*/, PerfTime /*time*/) override { ++count_; }
  void Leave(PerfTime /*time*/, bool /*cut_short*/) override {}
  void Spend(Activity /*activity*/, PerfTime /*from*/, PerfTime /*to*/) override {}

 private:
  std::uint64_t& count_;
};

}  // namespace

struct Goroutine::Trial final : StackObserverFactory {
  std::unique_ptr<StackObserver> Observe(const ThreadInfo& /*thread*/) override {
    return std::make_unique<RevealCounter>(reveals);
  }

  Clues clues;
  std::vector<Turn> turns;
  std::size_t kept = 0;
  std::uint64_t reveals = 0;
  StackDoubts doubts;  // They are counted when the steps are taken in earnest.
};

Goroutine::Goroutine(std::unique_ptr<ShadowStack> stack, GoTrace trace, bool whole)
    : stack_(std::move(stack)), trace_(trace), whole_(whole) {}

Goroutine::~Goroutine() = default;

std::unique_ptr<Goroutine> Goroutine::Unidentified(const ThreadInfo& thread,
                                                   const ShadowStack& model, GoTrace trace,
                                                   Clues clues) {
  auto trial = std::make_unique<Trial>();
  trial->clues = std::move(clues);
  trial->turns.push_back({thread});
  auto goroutine = std::make_unique<Goroutine>(model.Sibling(*trial, trial->doubts), trace, false);
  goroutine->trial_ = std::move(trial);
  return goroutine;
}

const Goroutine::Clues& Goroutine::clues() const { return trial_->clues; }

std::size_t Goroutine::kept() const { return trial_ ? trial_->kept : 0; }

void Goroutine::NoteReturnFromStart() { trial_->clues.returns.push_back(0); }

// Its time never goes back, though one thread's estimate may pass the next thread's.
PerfTime Goroutine::Reach(PerfTime time) { return now_ = std::max(now_, {time.ns + ahead_}); }

void Goroutine::Take(const CallStep& step, PerfTime time) {
  Reach(time);
  if (identified()) return stack_->Take(step, now_);
  trial_->turns.back().events.emplace_back(Stepped{step, now_});
  ++trial_->kept;
  const std::uint64_t reveals = trial_->reveals;
  stack_->Take(step, now_);
  if (trial_->reveals == reveals) return;
  ReturnPath& returns = trial_->clues.returns;
  const bool by_address = trace_.has_return_addresses && !returns.empty();
  returns.push_back(by_address ? step.branch.to : step.code->id);
}

void Goroutine::Spend(Activity activity, PerfTime from, PerfTime to) {
  from = Reach(from);
  to = Reach(to);
  if (to == from) return;
  if (identified()) return stack_->Spend(activity, from, to);
  trial_->turns.back().events.emplace_back(Elapsed{activity, from, to});
  ++trial_->kept;
}

void Goroutine::Pass(const Branch& branch) {
  if (identified()) return stack_->Pass(branch);
  trial_->turns.back().events.emplace_back(branch);
  ++trial_->kept;
}

void Goroutine::Rename(const ThreadInfo& thread) {
  if (identified()) {
    stack_->MoveTo(thread);
  } else {
    trial_->turns.back().thread = thread;
  }
}

bool Goroutine::IsSwitchedOut() const {
  return std::ranges::any_of(stack_->OpenCalls(kMaxCallsAboveSwitch), IsStackSwitch);
}

void Goroutine::Park(Activity activity, const GoMoment& moment, PerfTime time) {
  parked_ = moment;
  if (identified()) {
    Suspend(activity, time);
  } else {
    trial_->turns.back().parked = activity;
    trial_->turns.back().end = Reach(time);
  }
  ReadPath();
}

void Goroutine::Suspend(Activity activity, PerfTime time) {
  waiting_ = activity;
  stack_->Suspend(Reach(time));
  ahead_ = 0;
}

// The place of a switch goes by its function, which is all that a stream without jumps tells.
void Goroutine::ReadPath() {
  const auto calls = stack_->OpenCalls(kMaxPath + kMaxCallsAboveSwitch);
  path_.clear();
  for (auto call = std::ranges::find_if(calls, IsStackSwitch); call != calls.end(); ++call) {
    const bool by_address = trace_.has_return_addresses && !path_.empty();
    path_.push_back(by_address ? call->return_address : call->caller->id);
  }
  if (whole_) path_.push_back(0);
  path_.resize(std::min(path_.size(), kMaxPath));
}

void Goroutine::End(PerfTime time) { stack_->End(Reach(time)); }

void Goroutine::Cut(PerfTime time) { stack_->Cut(Reach(time)); }

Goroutine::Clues Goroutine::CluesWith(const ReturnPath& returns) const {
  Clues more = clues();
  std::ranges::copy(returns | std::views::drop(path_.size()), std::back_inserter(more.returns));
  return more;
}

void Goroutine::Continue(std::unique_ptr<Goroutine> earlier, bool guessed) {
  trial_->turns.front().guessed = guessed;
  if (earlier->identified()) {
    whole_ = earlier->whole_;
    now_ = earlier->now_;
    waiting_ = earlier->waiting_;
    return Replay(std::move(earlier->stack_), true);
  }
  // The calls that the earlier turns left open, and this one did not return from, stay open.
  const ReturnPath& returns = trial_->clues.returns;
  std::ranges::copy(earlier->path_ | std::views::drop(returns.size()), std::back_inserter(path_));
  trial_->clues = earlier->CluesWith(returns);
  std::ranges::move(trial_->turns, std::back_inserter(earlier->trial_->turns));
  trial_->turns = std::move(earlier->trial_->turns);
  trial_->kept += earlier->kept();
}

void Goroutine::BeginUnseen(std::unique_ptr<ShadowStack> stack) {
  now_ = {};
  stack->MoveTo(trial_->turns.front().thread);
  Replay(std::move(stack), false);
}

void Goroutine::Replay(std::unique_ptr<ShadowStack> stack, bool was_parked) {
  stack_ = std::move(stack);
  const std::unique_ptr<Trial> trial = std::move(trial_);
  for (const Turn& turn : trial->turns) {
    if (std::exchange(was_parked, true)) Wake(turn);
    for (const auto& event : turn.events) {
      if (const auto* stepped = std::get_if<Stepped>(&event)) {
        Take(stepped->step, stepped->time);
      } else if (const auto* branch = std::get_if<Branch>(&event)) {
        Pass(*branch);
      } else {
        const auto& [activity, from, to] = std::get<Elapsed>(event);
        Spend(activity, from, to);
      }
    }
    if (turn.parked) Suspend(*turn.parked, turn.end);
  }
  if (waiting_) ReadPath();
}

// A turn begins with the jump that resumes it. It may seem to begin before the last one ended: if
// the threads' clocks count instructions, or after a guess. It is then put off, and keeps its
// costs.
void Goroutine::Wake(const Turn& turn) {
  const PerfTime start = std::get<Stepped>(turn.events.front()).time;
  const Activity activity = *std::exchange(waiting_, std::nullopt);
  if (trace_.timed) Spend(activity, now_, start);
  if (now_.ns > start.ns + (trace_.timed ? kGoTimeSlackNs : 0)) ahead_ = now_.ns - start.ns;
  Reach(start);
  stack_->MoveTo(turn.thread);
  stack_->Continue(now_);
  if (turn.guessed) stack_->Guess();
}

}  // namespace auxreel
