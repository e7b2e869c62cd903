#include "decoder/analysis/shadow_stack.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace auxreel {
namespace {

using Role = Routine::Role;

// How deep in a parked fiber, or under the top of a stack, the code that leaves it is looked for.
constexpr std::size_t kNearTop = 8;

bool IsJitted(const Routine& code) {
  return code.dso().ends_with(".map") || code.dso().ends_with(".dump");
}

// HotSpot's interpreter is one function for all the methods that it runs. It calls a method by
// pushing an address of its own and jumping, so the return to it matches no call.
bool IsJvmInterpreter(const Routine& code) { return code.name == "Interpreter" && IsJitted(code); }

// It passes a call on to a method's entry, which lies some way into that method's code.
bool PassesJvmCallOn(const Routine& code) {
  const auto starts = [&](std::string_view prefix) { return code.name.starts_with(prefix); };
  return IsJitted(code) && (code.name == "Interpreter" || starts("I2C/C2I") || starts("resolve_") ||
                            starts("vtable ") || starts("itable "));
}

}  // namespace

void ShadowStack::Take(const CallStep& step, PerfTime time) {
  if (step.jump() && !stack_.frames.empty() && stack_.frames.back().Covers(step.branch.to)) return;
  now_ = time;
  if (stack_.frames.size() >= kMaxDepth || stack_.revealed >= kMaxDepth) StartOver();
  const Branch& branch = step.branch;
  if (step.Has(branch_flag::kTraceBegin)) {
    Resume(step);
  } else if (step.Has(branch_flag::kCall)) {
    Call(step);
  } else if (step.Has(branch_flag::kReturn)) {
    Return(step);
  } else if (!step.Has(branch_flag::kTraceEnd)) {
    Jump(step);
  } else if (branch.length == 0) {
    if (IsKernelAddress(branch.from)) StopInKernel();
    PushHidden(Kind::kPause, {branch.from, 1});
  } else {
    if (branch.to != 0) Jump(step);
    PushHidden(Kind::kJumpedOut, SiteAfter(step));
  }
}

void ShadowStack::Cut(PerfTime time) {
  for (Stack& stack : parked_) Close(stack, stack.parked_at);
  parked_.clear();
  Close(stack_, time);
}

void ShadowStack::Suspend(PerfTime time) const {
  if (stack_.observer) stack_.observer->Suspend(time);
}

void ShadowStack::Continue(PerfTime time) const {
  if (stack_.observer) stack_.observer->Resume(time);
}

// A signal handler, an interrupt and the kernel's side of a system call are all entered above a
// pause, which is what the thread finally comes back to.
void ShadowStack::Call(const CallStep& step) {
  const Branch& branch = step.branch;
  const Site site = SiteAfter(step);
  if (step.far() || branch.to == 0) {
    PushHidden(Kind::kPause, site);
    if (branch.to != 0) Open(Kind::kEntry, {}, step, *step.entry);
    return;
  }
  const bool only_reads_address = site.Holds(branch.to) && !step.at_start;
  const bool in_return_thunk = !stack_.frames.empty() && stack_.frames.back().stub() &&
                               stack_.frames.back().running->role == Role::kReturnThunk;
  if (only_reads_address || in_return_thunk) return;
  if (IsInnerCall(step)) {
    PushHidden(Kind::kInner, site);
  } else {
    Open(Kind::kCall, site, step, *step.entry);
  }
}

void ShadowStack::Return(const CallStep& step) {
  const Branch& branch = step.branch;
  std::vector<Frame>& frames = stack_.frames;
  if (IsKernelAddress(branch.from) && !IsKernelAddress(branch.to) && step.far()) {
    while (!frames.empty() && IsKernelAddress(frames.back().address)) PopTo(frames.size() - 1);
    if (branch.to != 0) Resume(step);
    return;
  }
  if (branch.to == 0) {
    PopTo(InnermostCall());
    return;
  }
  if (ReturnTo(branch.to) || step.code->role == Role::kProbePage) return;
  if (IsJvmInterpreter(*step.code) && !frames.empty() && JumpWithinCall(step)) return;

  // A return thunk stands for the instruction that jumped to it.
  if (!frames.empty() && frames.back().kind == Kind::kTail &&
      frames.back().running->role == Role::kReturnThunk) {
    PopTo(frames.size() - 1);
  }
  if (!frames.empty() && frames.back().kind == Kind::kInner) {
    frames.pop_back();  // A retpoline has put its target in place of the return address.
    Jump(step);
  } else if (IsKernelAddress(branch.to)) {
    ReturnInKernel(step);
  } else if (frames.empty() || frames[InnermostCall()].kind != Kind::kCall) {
    PopTo(InnermostCall());
    if (frames.empty()) Reveal(step);
  } else if (step.at_start || NearTop(Role::kSwitcher) || !Land(step)) {
    StartFiber(step);
  }
}

void ShadowStack::Jump(const CallStep& step) {
  DropPauses();
  std::vector<Frame>& frames = stack_.frames;
  const Routine* routine = step.entry;
  if (!frames.empty() && frames.back().stub()) {
    if (StaysInStub(step)) {
      frames.back().running = step.code;
      return;
    }
    const Frame stub = frames.back();
    frames.pop_back();
    // The function that an IFUNC chose often has no name of its own.
    if (!routine->named() && stub.routine->named() && stub.routine->function->plt)
      routine = stub.routine;
    if (stub.kind != Kind::kTail) {
      Open(stub.kind, stub.site, step, *routine);
      return;
    }
  }
  if (frames.empty()) {
    Reveal(step);
    return;
  }
  if (JumpWithinCall(step)) return;

  const bool unwinding = (!step.at_start || step.guessed) && Unwinding();
  const bool switching = frames.back().running->role == Role::kSwitcher;
  // Such code has helpers without names in its own file.
  const bool goes_elsewhere =
      step.code->named() || step.code->dso() != frames.back().running->dso();
  const bool may_go_back =
      step.guessed || !step.code->bounded() ? unwinding || switching : !step.at_start;
  if (may_go_back && !step.code->stub()) {
    // The kernel's entry code jumps into the middle of what an outer interrupt may be in too.
    const bool may_land =
        !switching && !IsKernelAddress(step.branch.to) && !PassesJvmCallOn(*frames.back().running);
    if (ReturnTo(step.branch.to) || (may_land && Land(step))) return;
    if (unwinding && goes_elsewhere) {
      PopTo(0);  // To a caller from before the trace began.
      Reveal(step);
      return;
    }
  }
  if (switching && goes_elsewhere) {
    StartFiber(step);
  } else {
    TailCall(step, *routine);
  }
}

// The thread comes back from the kernel, or from code that is not traced.
void ShadowStack::Resume(const CallStep& step) {
  std::vector<Frame>& frames = stack_.frames;
  const bool paused = !frames.empty() && frames.back().paused();
  // The page of a uprobe may be missing from the maps.
  const bool in_probe = step.code->role == Role::kProbePage || step.code->function->id == 0;
  if (ReturnTo(step.branch.to) || (paused && in_probe)) return;
  if (IsKernelAddress(step.branch.to) && !step.at_start &&
      (!paused || frames.back().kind == Kind::kPause)) {
    ResumeInKernel(step);
    return;
  }
  if (ContinuesAfterPause(step)) {
    DropPauses();
    return;
  }
  if (paused && frames.back().kind == Kind::kJumpedOut) PopTo(stack_, InnermostCall(), now_, true);

  const bool begins = step.Has(branch_flag::kTraceBegin);
  const bool may_be_start = !step.code->bounded() && (begins ? !!stack_.observer : !frames.empty());
  if (step.at_start || may_be_start) {
    Open(Kind::kEntry, {}, step, *step.entry);  // A signal handler, or a callback.
    return;
  }
  if (begins || !frames.empty()) StartOver();
  Reveal(step);
}

ShadowStack::Site ShadowStack::SiteAfter(const CallStep& step) {
  const Branch& branch = step.branch;
  constexpr std::uint64_t kShortestCall = 2;
  constexpr std::uint64_t kLongestCall = 8;
  if (step.Has(branch_flag::kAsync)) return {branch.from, 1};
  // The instruction itself runs again after a restarted system call, and after a uprobe's trap.
  if (step.far()) return {branch.from, std::max<std::uint64_t>(branch.length, kShortestCall) + 1};
  if (branch.length != 0) return {branch.from + branch.length, 1};
  return {branch.from + kShortestCall, kLongestCall - kShortestCall + 1};
}

bool ShadowStack::IsInnerCall(const CallStep& step) const {
  if (stack_.frames.empty()) return false;
  const Frame& top = stack_.frames.back();
  // With retpolines, a PLT entry calls the thunk at the head of its table.
  if (top.stub() && top.running->function->plt && step.code->function->plt) return true;
  if (top.running != step.code) return false;
  return step.code->bounded() ? !step.at_start
                              : step.branch.to - step.branch.from <= kRetpolineSize;
}

// On a first call a PLT entry goes on to the head of its table, and that to the dynamic linker.
bool ShadowStack::StaysInStub(const CallStep& step) const {
  constexpr std::uint64_t kLargestTable = 1 << 16;
  if (step.code->stub()) return true;
  if (!step.code->bounded() && step.branch.from - step.branch.to < kLargestTable) return true;
  return !step.code->named() && step.code->dso_name().starts_with("ld-");
}

// Not quite where it stopped: the kernel has done an instruction for it, as for a uprobe.
bool ShadowStack::ContinuesAfterPause(const CallStep& step) const {
  for (const Frame& frame : std::views::reverse(stack_.frames)) {
    if (!frame.paused()) return step.code->bounded() && !step.at_start && frame.IsIn(step.code);
    const std::uint64_t nearest = frame.site.first - kLongestInstruction;
    if (!step.code->bounded() && step.branch.to - nearest <= 2 * kLongestInstruction) return true;
  }
  return false;
}

bool ShadowStack::NearTop(Role role) const {
  return std::ranges::any_of(stack_.frames | std::views::reverse | std::views::take(kNearTop),
                             [&](const Frame& frame) { return frame.code->role == role; });
}

// An unwinder leaves from its own file. What it calls in others, such as the C library's search for
// frame information, makes ordinary tail calls.
bool ShadowStack::Unwinding() const {
  const std::vector<Frame>& frames = stack_.frames;
  return std::ranges::any_of(
      frames | std::views::reverse | std::views::take(kNearTop), [&](const Frame& frame) {
        return (frame.code->role == Role::kUnwinder || frame.code->role == Role::kResumer) &&
               frame.code->dso() == frames.back().running->dso();
      });
}

// The frame that a return instruction ends, with all that is above it.
std::size_t ShadowStack::InnermostCall() const {
  for (std::size_t i = stack_.frames.size(); i-- > 0;) {
    if (stack_.frames[i].kind <= Kind::kEntry) return i;
  }
  return 0;
}

ShadowStack::Index ShadowStack::FindSite(const Stack& stack, std::uint64_t address,
                                         std::size_t reach) {
  for (std::size_t i = stack.frames.size(); i-- > 0 && reach-- > 0;) {
    if (stack.frames[i].site.Holds(address)) return i;
  }
  return std::nullopt;
}

// The innermost call is the likeliest to be meant, then one of a parked fiber, then an outer one.
bool ShadowStack::ReturnTo(std::uint64_t address) {
  Index found = FindSite(stack_, address, kMaxDepth);
  if (!parked_.empty() && (!found || *found < InnermostCall())) {
    const auto waits_there = [&](const Stack& stack) {
      return !!FindSite(stack, address, kNearTop);
    };
    const auto fiber = std::ranges::find_if(parked_, waits_there);
    if (fiber != parked_.end()) {
      if (std::any_of(fiber + 1, parked_.end(), waits_there)) ++doubts_.guesses;
      Stack next = std::move(*fiber);
      parked_.erase(fiber);
      Park();
      stack_ = std::move(next);
      stack_.observer->Resume(now_);
      ++turn_;
      found = FindSite(stack_, address, kNearTop);
    }
  }
  if (found) PopTo(*found);
  return found.has_value();
}

// Between a function and its cold part, or back into it from a thunk or from code that it shares.
bool ShadowStack::JumpWithinCall(const CallStep& step) {
  std::vector<Frame>& frames = stack_.frames;
  if (frames.back().IsIn(step.code) || (step.code->role == Role::kCold && !Unwinding())) {
    // Through a PLT entry or a thunk, though, a function can call itself.
    if (step.at_start && step.code == frames.back().code && !step.guessed) return false;
    frames.back().running = step.code;
    return true;
  }
  if (step.at_start || step.guessed || !step.code->bounded()) return false;
  for (std::size_t i = frames.size(); i-- > InnermostCall();) {
    if (frames[i].IsIn(step.code)) {
      PopTo(i + 1);
      frames.back().running = step.code;
      return true;
    }
  }
  return false;
}

// The frame that a longjmp or an exception goes to.
ShadowStack::Index ShadowStack::FindLanding(const CallStep& step) {
  // Where only an outer call of a recursive function catches, the innermost is the wrong guess.
  // That shows as ever more frames which seem to have caught at the same place.
  constexpr std::size_t kMaxNestedCatches = 8;
  const std::vector<Frame>& frames = stack_.frames;
  const std::uint64_t target = step.branch.to;
  const bool bounded = step.code->bounded();
  Index best;
  Index last_catch;
  std::size_t catches = 0;
  std::size_t candidates = 0;
  bool resumed_here = false;
  for (std::size_t i = frames.size(); i-- > 0;) {
    const Frame& frame = frames[i];
    if (frame.setjmp_site == target) return i;
    if (!frame.shown) continue;
    const bool is_over = std::exchange(resumed_here, frame.code->role == Role::kResumer);
    if (is_over || !frame.IsIn(step.code)) continue;
    ++candidates;
    if (frame.landed_at == target && catches++ == 0) last_catch = i;
    // Without bounds, it is the function that begins nearest before the target.
    if (!best || (!bounded && target - frame.address < target - frames[*best].address)) best = i;
  }
  if (!bounded && !Unwinding()) return std::nullopt;
  if (candidates > 1) ++doubts_.guesses;
  return catches >= kMaxNestedCatches ? last_catch : best;
}

bool ShadowStack::Land(const CallStep& step) {
  const Index found = FindLanding(step);
  if (!found) return false;
  PopTo(*found + 1);
  stack_.frames.back().running = step.code;
  stack_.frames.back().landed_at = step.branch.to;
  return true;
}

// The callee nests in the function that jumped to it, as the source has it.
void ShadowStack::TailCall(const CallStep& step, const Routine& routine) {
  const std::vector<Frame>& frames = stack_.frames;
  const std::size_t first = InnermostCall();
  for (std::size_t i = first; i < frames.size(); ++i) {
    if (frames[i].shown && frames[i].routine == &routine) {
      const Frame earlier = frames[i];
      PopTo(i);
      Open(earlier.kind, earlier.site, step, routine);
      return;
    }
  }
  if (frames.size() - first > kMaxTailCalls && !routine.stub()) {
    if (frames.back().shown) ++doubts_.tail_calls;
    PopTo(frames.size() - 1);
  }
  Open(Kind::kTail, {}, step, routine);
}

void ShadowStack::StartFiber(const CallStep& step) {
  Park();
  if (step.at_start) {
    Open(Kind::kEntry, {}, step, *step.entry);
  } else {
    Reveal(step);
  }
}

void ShadowStack::Park() {
  if (stack_.shown == 0) {
    Close(stack_, now_);
    return;
  }
  if (parked_.size() == kMaxParked) {
    ++doubts_.cut;
    Close(parked_.front(), parked_.front().parked_at);
    parked_.erase(parked_.begin());
  }
  stack_.observer->Suspend(now_);
  stack_.parked_at = now_;
  parked_.push_back(std::exchange(stack_, {}));
}

void ShadowStack::StartOver() {
  if (stack_.shown > 0) ++doubts_.cut;
  Close(stack_, now_);
}

void ShadowStack::Open(Kind kind, Site site, const CallStep& step, const Routine& routine) {
  std::vector<Frame>& frames = stack_.frames;
  if (step.code->role == Role::kSetjmp && kind == Kind::kCall && !frames.empty()) {
    frames.back().setjmp_site = site.first;
  }
  const bool shown = !step.code->stub();
  frames.push_back({kind, shown, site, &routine, step.code, step.code, step.branch.to});
  frames.back().reach = step.reach;
  if (!shown) return;
  ++stack_.shown;
  Observer().Enter(routine, now_);
}

void ShadowStack::Reveal(const CallStep& step) {
  const bool shown = !step.code->stub();
  stack_.frames.push_back(
      {Kind::kEntry, shown, {}, step.code, step.code, step.code, step.branch.to});
  stack_.frames.back().reach = step.reach;
  if (!shown) return;
  ++stack_.shown;
  ++stack_.revealed;
  Observer().Reveal(*step.code, now_);
}

void ShadowStack::PushHidden(Kind kind, Site site) {
  if (stack_.frames.empty()) return;
  const Frame below = stack_.frames.back();
  stack_.frames.push_back(
      {kind, false, site, below.routine, below.code, below.running, below.address});
}

void ShadowStack::DropPauses() {
  while (!stack_.frames.empty() && stack_.frames.back().paused()) stack_.frames.pop_back();
}

void ShadowStack::PopTo(Stack& stack, std::size_t size, PerfTime time, bool cut_short) {
  for (; stack.frames.size() > size; stack.frames.pop_back()) {
    if (!stack.frames.back().shown) continue;
    --stack.shown;
    stack.observer->Leave(time, cut_short);
  }
}

void ShadowStack::Close(Stack& stack, PerfTime time) {
  PopTo(stack, 0, time, true);
  if (stack.observer) stack.observer->Close();
  stack.observer.reset();
  stack.revealed = 0;
}

StackObserver& ShadowStack::Observer() {
  if (!stack_.observer) {
    stack_.observer = observers_.Observe(*thread_);
    ++turn_;
  }
  return *stack_.observer;
}

}  // namespace auxreel
