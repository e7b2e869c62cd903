// The call stacks of one thread: one, or one for each fiber. A trace has no stack pointer, so this
// goes by return addresses and by the functions that branches land in.
// Owned by the CallTracker, on its thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "decoder/analysis/call_targets.h"
#include "decoder/analysis/pace.h"
#include "decoder/analysis/stack_observer.h"
#include "proto/event/events.h"

namespace auxreel {

// A branch that may change the call stack, with the names of its target.
struct CallStep {
  Branch branch;
  const Routine* code = nullptr;   // The function that the target is in.
  const Routine* entry = nullptr;  // What to show if it is called; differs only without a name.
  bool at_start = false;           // The target is that function's first instruction.
  bool guessed = false;  // A jump that the stream left out: only the function is known, not where.
  std::uint32_t reach = 0;  // See CallTarget.

  [[nodiscard]] bool Has(unsigned flags) const { return (branch.flags & flags) != 0; }
  [[nodiscard]] bool jump() const {
    return !Has(branch_flag::kCall | branch_flag::kReturn | branch_flag::kTraceBegin |
                branch_flag::kTraceEnd);
  }
  [[nodiscard]] bool far() const {
    return Has(branch_flag::kSyscall | branch_flag::kInterrupt | branch_flag::kAsync);
  }
};

// How often the stacks may differ from the true ones, though no trace was lost.
struct StackDoubts {
  std::uint64_t cut = 0;         // Too deep, or the thread went on where no open call explains it.
  std::uint64_t tail_calls = 0;  // Took the place of another in a long chain.
  std::uint64_t guesses = 0;     // Among several fibers, or several calls of a recursion.
  std::uint64_t goroutines = 0;  // Resumptions that may have been those of another goroutine.
};

class ShadowStack {
 public:
  // A stack that grows deeper is cut, and starts again from there.
  static constexpr std::size_t kMaxDepth = 16384;

  // Fibers that are not running. The one that ran least recently makes room.
  static constexpr std::size_t kMaxParked = 256;

  // `untraced_callers` is the label for calls that were made while tracing was off.
  ShadowStack(const ThreadInfo& thread, StackObserverFactory& observers,
              const Routine& untraced_callers, StackDoubts& doubts)
      : thread_(std::make_unique<ThreadInfo>(thread)),
        observers_(observers),
        untraced_callers_(untraced_callers),
        doubts_(doubts) {}

  // The first step, and the first after Cut(), must be a trace begin.
  void Take(const CallStep& step, PerfTime time);

  // The same for branches that are neither far nor the ends of a trace, many times as fast. Stops
  // at one that needs Take(), and returns how many it took. With `passes`, it also does Pass().
  std::size_t TakePlain(std::span<const Branch> branches, const CallTargets::Known& targets,
                        bool passes, Progress& progress);

  void Pass(const Branch& branch) const {
    if (stack_.observer) stack_.observer->Pass({&branch, 1});
  }

  // Changes whenever another observer is the one that is told.
  [[nodiscard]] std::uint64_t turn() const { return turn_; }

  void Spend(Activity activity, PerfTime from, PerfTime to) const {
    if (stack_.shown > 0) stack_.observer->Spend(activity, from, to);
  }

  // Ends every open call as cut short.
  void Cut(PerfTime time);

  // These tell the observers.
  void Suspend(PerfTime time) const;
  void Continue(PerfTime time) const;

  // The rest is in shadow_stack_moves.cc.

  // The stack is on this thread from now on, or its thread has a new name.
  void MoveTo(const ThreadInfo& thread);
  void Guess() const;

  // Ends every open call as complete.
  void End(PerfTime time);

  // An empty stack of the same thread; and one that takes all calls from this one.
  [[nodiscard]] std::unique_ptr<ShadowStack> Sibling() const;
  [[nodiscard]] std::unique_ptr<ShadowStack> Sibling(StackObserverFactory& observers,
                                                     StackDoubts& doubts) const;
  std::unique_ptr<ShadowStack> HandOver();

  struct OpenCall {
    const Routine* caller = nullptr;
    const Routine* callee = nullptr;
    std::uint64_t return_address = 0;
  };
  [[nodiscard]] std::vector<OpenCall> OpenCalls(std::size_t most) const;  // Innermost first.

  [[nodiscard]] const Routine* running() const {
    return stack_.frames.empty() ? nullptr : stack_.frames.back().running;
  }
  [[nodiscard]] StackDoubts& doubts() const { return doubts_; }

 private:
  // Functions that reach each other by tail calls would otherwise nest without end.
  static constexpr std::size_t kMaxTailCalls = 6;

  // How far ahead the call goes that a retpoline makes to itself.
  static constexpr std::uint64_t kRetpolineSize = 17;

  // Where control comes back to. A range, because some streams lack the lengths of instructions.
  struct Site {
    std::uint64_t first = 0;
    std::uint64_t count = 0;
    [[nodiscard]] bool Holds(std::uint64_t address) const { return address - first < count; }
  };

  enum class Kind : std::uint8_t {
    kCall,
    kEntry,      // Entered from where the trace does not show, so its return matches no site.
    kTail,       // Jumped to; it returns for the frame below it too.
    kInner,      // A call into the middle of the same function, as in a retpoline.
    kPause,      // A system call, an interrupt or a signal.
    kJumpedOut,  // A jump out of the traced range.
  };

  struct Frame {
    Kind kind = Kind::kCall;
    bool shown = false;  // Stubs and the last three kinds are not.
    Site site;
    const Routine* routine = nullptr;
    const Routine* code = nullptr;     // The function that it began in,
    const Routine* running = nullptr;  // and the one that it is in now, such as its cold part.
    std::uint64_t address = 0;         // Where it began.
    std::uint64_t setjmp_site = 0;
    std::uint64_t landed_at = 0;  // Where it last caught an exception.
    std::uint64_t reach = 0;      // How far its function goes on from `address`.

    // Whether a jump there leaves the stack as it is, whatever labels the function has inside.
    [[nodiscard]] bool Covers(std::uint64_t target) const {
      return target - address < reach && running == code;
    }
    [[nodiscard]] bool IsIn(const Routine* other) const {
      return other == code || other == running;
    }
    [[nodiscard]] bool paused() const { return kind == Kind::kPause || kind == Kind::kJumpedOut; }
    [[nodiscard]] bool stub() const { return !shown && kind <= Kind::kTail; }
  };

  struct Stack {
    std::vector<Frame> frames;
    std::unique_ptr<StackObserver> observer;
    std::size_t shown = 0;
    std::size_t revealed = 0;
    PerfTime parked_at;
  };

  using Index = std::optional<std::size_t>;

  static Site SiteAfter(const CallStep& step);
  static Index FindSite(const Stack& stack, std::uint64_t address, std::size_t reach);
  static void PopTo(Stack& stack, std::size_t size, PerfTime time, bool cut_short);
  static void Close(Stack& stack, PerfTime time);

  void Call(const CallStep& step);
  void Return(const CallStep& step);
  void Jump(const CallStep& step);
  void Resume(const CallStep& step);

  // In shadow_stack_plain.cc.
  class PlainLoop;
  [[nodiscard]] bool TakesShortcuts() const {
    return stack_.shown > 0 && stack_.frames.size() < kMaxDepth && stack_.revealed < kMaxDepth;
  }

  // In shadow_stack_kernel.cc.
  void StopInKernel();
  void ResumeInKernel(const CallStep& step);
  void ReturnInKernel(const CallStep& step);
  void Join(const CallStep& step, const Routine& routine);
  [[nodiscard]] Index FindRestarter() const;

  [[nodiscard]] bool IsInnerCall(const CallStep& step) const;
  [[nodiscard]] bool StaysInStub(const CallStep& step) const;
  [[nodiscard]] bool ContinuesAfterPause(const CallStep& step) const;
  [[nodiscard]] bool NearTop(Routine::Role role) const;
  [[nodiscard]] bool Unwinding() const;
  [[nodiscard]] std::size_t InnermostCall() const;

  bool ReturnTo(std::uint64_t address);
  bool JumpWithinCall(const CallStep& step);
  Index FindLanding(const CallStep& step);
  bool Land(const CallStep& step);
  void TailCall(const CallStep& step, const Routine& routine);
  void StartFiber(const CallStep& step);
  void Park();
  void StartOver();

  void Open(Kind kind, Site site, const CallStep& step, const Routine& routine);
  void Reveal(const CallStep& step);
  void PushHidden(Kind kind, Site site);
  void PopTo(std::size_t size) { PopTo(stack_, size, now_, false); }
  void DropPauses();
  StackObserver& Observer();

  std::unique_ptr<ThreadInfo> thread_;
  StackObserverFactory& observers_;
  const Routine& untraced_callers_;
  StackDoubts& doubts_;
  Stack stack_;
  std::vector<Stack> parked_;  // Oldest first.
  PerfTime now_;
  std::uint64_t turn_ = 0;
};

}  // namespace auxreel
