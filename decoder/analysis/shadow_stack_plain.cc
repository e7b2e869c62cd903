// Nearly all branches that change a stack are a call of an ordinary function, directly or through a
// stub, a tail call of one, or the return from those. This loop takes them without most of the
// questions that Take() asks, and tells the observer of many at once. At 0.5 ns an instruction:
//
//   branch           instructions   what it checks                           change
//   call parse@plt   18             the target is a known stub
//   jump to parse    2              the top frame is a stub, and this plain  parse is entered at 10
//   jump             14             the top frame covers the target
//   return           6              the top frame's site holds the target    it is left at 20
//   call longjmp     2              the target is not plain: the loop stops
//
// Each check implies that Take() would have done the same, and a property test holds the two equal.

#include <algorithm>
#include <array>
#include <utility>

#include "decoder/analysis/shadow_stack.h"

namespace auxreel {

// Once it is inlined, its members are the variables of one function.
class ShadowStack::PlainLoop {
 public:
  // A return can end a chain of tail calls.
  static constexpr std::size_t kMostChangesAtOnce = kMaxTailCalls;

  PlainLoop(Stack& stack, CallTargets::Known targets, const Progress& progress, StackChange* out)
      : stack_(stack),
        frames_(std::move(stack.frames)),
        deepest_(frames_.data() + std::min(frames_.capacity(), kMaxDepth - 1) - 1),
        targets_(targets),
        pace_(progress.pace),
        instructions_(progress.instructions),
        shown_(stack.shown),
        out_(out) {}
  ~PlainLoop() {
    stack_.frames = std::move(frames_);
    stack_.shown = shown_;
  }

  // Returns the first branch that it has not taken.
  const Branch* Run(const Branch* at, const Branch* end, const StackChange* full) {
    for (; at != end && out_ < full; ++at) {
      if ((at->flags & kCallOrReturn) == 0) {
        at = SkipCovered(at, end);
        if (at == end) break;
      }
      instructions_ += at->instructions;
      const bool taken = (at->flags & branch_flag::kCall) != 0     ? Call(*at)
                         : (at->flags & branch_flag::kReturn) != 0 ? Return(*at)
                                                                   : Jump(*at);
      if (!taken) [[unlikely]] {
        instructions_ -= at->instructions;
        break;
      }
    }
    return at;
  }

  [[nodiscard]] std::uint64_t instructions() const { return instructions_; }
  [[nodiscard]] StackChange* out() const { return out_; }

 private:
  static constexpr unsigned kCallOrReturn = branch_flag::kCall | branch_flag::kReturn;

  // Frame::Covers(), for the loops of a trace that has all its jumps.
  const Branch* SkipCovered(const Branch* at, const Branch* end) {
    const Frame& top = frames_.back();
    const std::uint64_t address = top.address;
    const std::uint64_t reach = top.running == top.code ? top.reach : 0;
    while (at->to - address < reach) {
      instructions_ += at->instructions;
      ++at;
      if (at == end || (at->flags & kCallOrReturn) != 0) break;
    }
    return at;
  }

  bool Call(const Branch& branch) {
    const CallTarget& target = targets_.SlotOf(branch.to);
    const Frame& top = frames_.back();
    const bool may_be_inner = branch.to - branch.from <= kRetpolineSize && !target.at_start;
    if (!(target.plain || target.stub) || !top.shown || &top >= deepest_ || branch.length == 0 ||
        may_be_inner) [[unlikely]] {
      return false;
    }
    Frame& frame = frames_.emplace_back();
    frame.site.first = branch.from + branch.length;
    frame.site.count = 1;
    Open(frame, target, branch);
    return true;
  }

  bool Return(const Branch& branch) {
    const Frame& top = frames_.back();
    if (!top.site.Holds(branch.to) || !top.shown || shown_ == 1) [[unlikely]]
      return ReturnFromTailCalls(branch);
    frames_.pop_back();
    Leave(branch);
    return true;
  }

  bool ReturnFromTailCalls(const Branch& branch) {
    const Frame* const call = CallBelow(&frames_.back());
    if (call == nullptr || !call->site.Holds(branch.to) || Shown(call) >= shown_) {
      return false;
    }
    for (; frames_.data() + frames_.size() != call; frames_.pop_back()) {
      if (frames_.back().shown) Leave(branch);
    }
    return true;
  }

  bool Jump(const Branch& branch) {
    Frame& top = frames_.back();
    const CallTarget& target = targets_.SlotOf(branch.to);
    if (!target.at_start || branch.from - branch.to < target.reach) {
      return target.code != nullptr && targets_.SlotOf(branch.from).code == target.code;
    }
    if (top.shown) {
      if (!(target.plain || target.stub) || &top >= deepest_ || !NestsIn(top, target)) return false;
      Frame& frame = frames_.emplace_back();
      frame.kind = Kind::kTail;
      Open(frame, target, branch);
      return true;
    }
    // The target takes the place of the stub that led to it.
    if (!target.plain || !target.named || !top.stub()) return false;
    if (top.kind == Kind::kTail && !NestsIn((&top)[-1], target)) return false;
    top.setjmp_site = top.landed_at = 0;
    Open(top, target, branch);
    return true;
  }

  // The call that `top` is, or that it is one of a few tail calls of. Null if there is none.
  [[nodiscard]] const Frame* CallBelow(const Frame* top) const {
    const Frame* frame = top;
    while (frame->kind == Kind::kTail) {
      if (frame == frames_.data() || frame + kMaxTailCalls - 1 == top) return nullptr;
      --frame;
    }
    return frame->kind <= Kind::kEntry ? frame : nullptr;
  }

  // Whether a jump from `top` is simply one more tail call.
  [[nodiscard]] bool NestsIn(const Frame& top, const CallTarget& target) const {
    const Frame* const call = top.shown ? CallBelow(&top) : nullptr;
    return call != nullptr && !top.IsIn(target.code) &&
           top.running->role != Routine::Role::kSwitcher &&
           std::none_of(call, &top + 1,
                        [&](const Frame& frame) { return frame.routine == target.entry; });
  }

  // Of the frames from `first` up.
  [[nodiscard]] std::size_t Shown(const Frame* first) const {
    const Frame* const end = frames_.data() + frames_.size();
    return static_cast<std::size_t>(std::ranges::count(first, end, true, &Frame::shown));
  }

  void Open(Frame& frame, const CallTarget& target, const Branch& branch) {
    frame.shown = target.plain;
    frame.routine = target.entry;
    frame.code = frame.running = target.code;
    frame.address = branch.to;
    frame.reach = target.reach;
    if (!target.plain) return;
    Note(target.entry, branch);
    ++shown_;
  }

  void Leave(const Branch& branch) {
    Note(nullptr, branch);
    --shown_;
  }

  void Note(const Routine* entered, const Branch& branch) {
    out_->entered = entered;
    out_->time = pace_.After(instructions_);
    out_++->branch = &branch;
  }

  Stack& stack_;
  std::vector<Frame> frames_;   // Borrowed, so that their end stays in a register.
  const Frame* const deepest_;  // Below it there is room for one more, so the frames never move.
  const CallTargets::Known targets_;
  const Pace pace_;
  std::uint64_t instructions_;
  std::size_t shown_;  // Never 0.
  StackChange* out_;
};

[[gnu::flatten]] std::size_t ShadowStack::TakePlain(std::span<const Branch> branches,
                                                    const CallTargets::Known& targets, bool passes,
                                                    Progress& progress) {
  constexpr std::size_t kBatch = 128;
  if (!TakesShortcuts()) return 0;
  // Clearing it would take longer than filling it.
  alignas(StackChange)
      std::array<std::byte, (kBatch + PlainLoop::kMostChangesAtOnce) * sizeof(StackChange)>
          room;
  auto* const changes = reinterpret_cast<StackChange*>(room.data());

  const Branch* at = branches.data();
  for (bool full = true; full;) {
    const Branch* const first = at;
    const StackChange* out = nullptr;
    {
      PlainLoop loop(stack_, targets, progress, changes);
      at = loop.Run(first, branches.data() + branches.size(), changes + kBatch);
      progress.instructions = loop.instructions();
      out = loop.out();
    }
    full = out >= changes + kBatch;

    const Branch* unpassed = first;
    if (out != changes) {
      stack_.observer->Follow({progress.told,
                               passes ? first : nullptr,
                               {changes, static_cast<std::size_t>(out - changes)}});
      progress.told = out[-1].time;
      unpassed = out[-1].branch + 1;
    }
    if (passes && unpassed != at) stack_.observer->Pass({unpassed, at});
  }
  return static_cast<std::size_t>(at - branches.data());
}

}  // namespace auxreel
