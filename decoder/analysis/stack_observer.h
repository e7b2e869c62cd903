// How a view hears of calls: through an observer for each stack, on the thread of the Analysis.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "decoder/analysis/activity.h"
#include "decoder/analysis/routines.h"
#include "proto/event/events.h"

namespace auxreel {

// The thread has run since the change before, and now calls or returns.
struct StackChange {
  const Routine* entered;  // Null if the innermost call is left.
  PerfTime time;
  const Branch* branch;  // That does it.
};

// Nearly all that happens to a stack comes like this, many changes at a time.
struct StackChanges {
  PerfTime from;
  const Branch* first = nullptr;  // If branches are passed on: the first that leads to a change.
  std::span<const StackChange> changes;  // Never empty.
};

// Tells them one by one. For a final class, that takes no virtual call.
template <typename Observer>
void Replay(const StackChanges& run, Observer& observer) {
  PerfTime from = run.from;
  const Branch* unpassed = run.first;
  for (const auto& [entered, time, branch] : run.changes) {
    if (unpassed != nullptr && unpassed <= branch) {
      observer.Pass({std::exchange(unpassed, branch + 1), branch + 1});
    }
    observer.Spend(Activity::kRunning, std::exchange(from, time), time);
    if (entered != nullptr) {
      observer.Enter(*entered, time);
    } else {
      observer.Leave(time, /*cut_short=*/false);
    }
  }
}

// Follows one call stack for as long as it is unbroken. Time never goes back, and every Enter(),
// Join() and Reveal() gets its Leave().
class StackObserver {
 public:
  virtual ~StackObserver() = default;

  virtual void Enter(const Routine& routine, PerfTime time) = 0;

  // A call under the innermost open one, which began while tracing was off. Or an inlined call
  // that goes on, after the compiler has put other code in its middle.
  virtual void Join(const Routine& routine, PerfTime time) = 0;

  // A call that began before this stack did, and so was the caller of all that came so far. Comes
  // only when no call is open.
  virtual void Reveal(const Routine& routine, PerfTime time) = 0;

  // `cut_short`: the trace broke off, and the call's true end is unknown.
  virtual void Leave(PerfTime time, bool cut_short) = 0;

  // By the innermost open call.
  virtual void Spend(Activity activity, PerfTime from, PerfTime to) = 0;

  // Override it only for speed.
  virtual void Follow(const StackChanges& run) { Replay(run, *this); }

  // If some view needs Detail::kEveryBranch: the stack's branches in order, with the times of their
  // packets. They come before the time that they took is spent, and before the Enter() or Leave()
  // of the last. Where the stack begins or gets its thread back, a trace begin says where it is.
  virtual void Pass(std::span<const Branch> /*branches*/) {}

  // The thread goes on with another fiber, or an idle task gives up its CPU; and they come back.
  // A goroutine's wait is spent in between, and it may come back on another thread.
  virtual void Suspend(PerfTime /*time*/) {}
  virtual void Resume(PerfTime /*time*/) {}

  // A goroutine has resumed, and it may not be the one that made the open calls.
  virtual void Guess() {}

  // The thread has a new name.
  virtual void Rename() {}

  // The last call of all.
  virtual void Close() {}
};

struct ThreadInfo {
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::int32_t cpu = -1;  // For an idle task, whose CPU tells it from the others.
  std::string comm;       // Its present name; untrusted, and never empty.
};

class StackObserverFactory {
 public:
  virtual ~StackObserverFactory() = default;

  // `thread` outlives the observer. It changes with a new name, and when a goroutine moves.
  virtual std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) = 0;
};

}  // namespace auxreel
