// How a view hears of calls: through an observer for each stack, on the thread of the Analysis.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "decoder/analysis/activity.h"
#include "decoder/analysis/routines.h"
#include "proto/record/time.h"

namespace auxreel {

// Follows one call stack for as long as it is unbroken. Time never goes back, and every Enter(),
// Join() and Reveal() gets its Leave().
class StackObserver {
 public:
  virtual ~StackObserver() = default;

  virtual void Enter(const Routine& routine, PerfTime time) = 0;

  // A call under the innermost open one, which began while tracing was off.
  virtual void Join(const Routine& routine, PerfTime time) = 0;

  // A call that began before this stack did, and so was the caller of all that came so far. Comes
  // only when no call is open.
  virtual void Reveal(const Routine& routine, PerfTime time) = 0;

  // `cut_short`: the trace broke off, and the call's true end is unknown.
  virtual void Leave(PerfTime time, bool cut_short) = 0;

  // By the innermost open call.
  virtual void Spend(Activity activity, PerfTime from, PerfTime to) = 0;

  // The thread goes on with another fiber, or an idle task gives up its CPU; and they come back.
  virtual void Suspend(PerfTime /*time*/) {}
  virtual void Resume(PerfTime /*time*/) {}

  // The thread has a new name.
  virtual void Rename() {}

  // The last call of all.
  virtual void Close() {}
};

struct ThreadInfo {
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::int32_t cpu = -1;  // Where it last ran.
  std::string comm;       // Its present name; untrusted, and never empty.
};

class StackObserverFactory {
 public:
  virtual ~StackObserverFactory() = default;

  // `thread` is kept up to date, and outlives the observer.
  virtual std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) = 0;
};

}  // namespace auxreel
