// Gives the steps of a Go program's thread to the stack that they belong to: a goroutine's, or the
// thread's own, on which it looks for the next goroutine.
//
//   main.handle > chanrecv > gopark > mcall                      the goroutine, which parks here
//                                       park_m > schedule > gogo     the thread's own stack
//                                                                 gopark …   some goroutine
//
// What the runtime does for a goroutine without letting go of it, such as growing its stack, stays
// inside that goroutine's calls.
//
// Owned by the CallTracker, on its thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "decoder/analysis/parked_goroutines.h"
#include "proto/event/session.h"

namespace auxreel {

class GoThread {
 public:
  // Takes over the open calls of `calls`. That and `thread` must outlive it.
  GoThread(const ThreadInfo& thread, ShadowStack& calls, GoTrace trace,
           std::shared_ptr<ParkedGoroutines> parked);

  // As ShadowStack's.
  void Take(const CallStep& step, PerfTime time);
  void Spend(Activity activity, PerfTime from, PerfTime to);
  void Pass(const Branch& branch);
  [[nodiscard]] std::uint64_t turn() const { return (switches_ << 32) + running_->turn(); }
  void Rename() { running_->Rename(thread_); }

  // The last call of all. The process's last thread also cuts the parked goroutines.
  void Cut(PerfTime time);

 private:
  [[nodiscard]] bool IsResuming(const CallStep& step) const;
  void Bound();
  void Resume(CallStep step, PerfTime time);
  void Park(Activity activity, const CallStep& step, PerfTime time);
  void End(const CallStep& step, PerfTime time);
  void Begin(CallStep step, PerfTime time, bool whole);

  const ThreadInfo& thread_;
  const ShadowStack& model_;
  const GoTrace trace_;
  const std::shared_ptr<ParkedGoroutines> parked_;
  std::unique_ptr<Goroutine> running_;
  std::uint64_t switches_ = 0;
  std::uint64_t last_parked_ = 0;  // The serial of the goroutine that it ran last.
  bool keeps_to_last_ = false;     // It has looked for no other since.
};

// The Go processes of a recording.
class GoProcesses {
 public:
  void OnSession(const Session& session);

  // For a thread that has come to a function of Go's runtime.
  std::unique_ptr<GoThread> Adopt(const ThreadInfo& thread, ShadowStack& calls, GoTrace trace);

  // Some of the process's trace is not given, so any of its goroutines may have run meanwhile.
  void Skip(std::int32_t pid);

  // The same after a loss, which cuts their calls short.
  void Lose(std::int32_t pid);

 private:
  [[nodiscard]] std::shared_ptr<ParkedGoroutines> Find(std::int32_t pid) const;

  std::map<std::int32_t, std::weak_ptr<ParkedGoroutines>> by_pid_;
  bool has_all_threads_ = true;
};

}  // namespace auxreel
