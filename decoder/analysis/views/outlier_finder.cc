#include "decoder/analysis/views/outlier_finder.h"

#include <algorithm>
#include <array>

namespace auxreel {
namespace {

// With fewer, there is no telling what is typical.
constexpr std::uint64_t kLeastCalls = 10;

constexpr auto kEventWaits = std::to_array<std::string_view>({"accept",
                                                              "accept4",
                                                              "epoll_pwait",
                                                              "epoll_pwait2",
                                                              "epoll_wait",
                                                              "io_getevents",
                                                              "io_uring_enter",
                                                              "mq_timedreceive",
                                                              "msgrcv",
                                                              "pause",
                                                              "poll",
                                                              "ppoll",
                                                              "pselect",
                                                              "pthread_cond_clockwait",
                                                              "pthread_cond_timedwait",
                                                              "pthread_cond_wait",
                                                              "pthread_join",
                                                              "runtime.findRunnable",
                                                              "runtime.findrunnable",
                                                              "runtime.netpollblock",
                                                              "runtime.notesleep",
                                                              "runtime.notetsleep",
                                                              "runtime.notetsleepg",
                                                              "runtime.schedule",
                                                              "runtime.usleep",
                                                              "select",
                                                              "sem_clockwait",
                                                              "sem_timedwait",
                                                              "sem_wait",
                                                              "sigsuspend",
                                                              "sigtimedwait",
                                                              "wait4",
                                                              "waitid"});

constexpr auto kDoubtfulWaits =
    std::to_array<std::string_view>({"clock_nanosleep", "nanosleep", "read", "readv", "recv",
                                     "recvfrom", "recvmmsg", "recvmsg", "sched_yield", "syscall"});

// More running time than the lazy binding and cold caches of a first call explain.
constexpr std::uint64_t kClearExcessNs = 50'000;

}  // namespace

class OutlierFinder::Timer final : public StackObserver {
 public:
  Timer(OutlierFinder& finder, const ThreadInfo& thread) : finder_(finder), thread_(thread) {
    finder.timers_.insert(this);
  }
  void Close() override { finder_.timers_.erase(this); }

  // Whether a call from within the range is open that may yet be chosen.
  [[nodiscard]] bool HasCandidate() const {
    return std::ranges::any_of(open_, [&](const Call& call) {
      return call.whole && finder_.analysis_.range().Holds(call.start) &&
             finder_.times_[call.routine->id].wall.calls + 1 >= kLeastCalls;
    });
  }

  void Enter(const Routine& routine, PerfTime time) override {
    const Times& times = finder_.TimesOf(routine);
    Call& call = open_.emplace_back(&routine, time, &routine, times.wait);
    if (open_.size() == 1) return;
    Call& caller = open_[open_.size() - 2];
    call.wait = std::max(call.wait, caller.wait);
    if (times.in_kernel || caller.waiter != caller.routine) call.waiter = caller.waiter;
    // A read() that finds its data still shows where the function usually waits.
    if (times.in_kernel && caller.waiter == caller.routine) {
      caller.WaitIn({caller.routine->id, caller.wait}, 0);
    }
  }

  void Join(const Routine& routine, PerfTime time) override { Reveal(routine, time); }
  void Reveal(const Routine& routine, PerfTime time) override {
    Enter(routine, time);
    open_.back().whole = false;
  }

  void Spend(Activity activity, PerfTime from, PerfTime to) override {
    Call& call = open_.back();
    if (activity == Activity::kRunning) {
      call.running += to.ns - from.ns;
    } else if (call.wait != Wait::kIdle) {
      call.WaitIn({call.waiter->id, call.wait}, to.ns - from.ns);
    }
  }

  void Leave(PerfTime time, bool cut_short) override {
    const Call& call = open_.back();
    if (open_.size() > 1) {
      Call& caller = open_[open_.size() - 2];
      caller.running += call.running;
      for (const auto& [waiter, waited] : call.waits) caller.WaitIn(waiter, waited);
    }
    const TimeRange& range = finder_.analysis_.range();
    if (call.whole && !cut_short && thread_.tid != 0 && range.Holds(call.start)) Count(call, time);
    open_.pop_back();
  }

  void Follow(const StackChanges& run) override { Replay(run, *this); }

 private:
  struct Call {
    const Routine* routine = nullptr;
    PerfTime start;
    const Routine* waiter = nullptr;  // Itself, or in the kernel the function that entered it.
    Wait wait = Wait::kBusy;          // What time off the CPU is, in it and below it.
    bool whole = true;
    std::uint64_t running = 0;  // These two include its callees'.
    std::vector<std::pair<Waiter, std::uint64_t>> waits;

    [[gnu::noinline]] void WaitIn(Waiter where, std::uint64_t time) {
      auto found = std::ranges::find(waits, where, &decltype(waits)::value_type::first);
      if (found == waits.end()) found = waits.insert(found, {where, 0});
      found->second += time;
    }
  };

  void Count(const Call& call, PerfTime end) {
    Times& times = finder_.times_[call.routine->id];
    times.wall.Add(end.ns - call.start.ns);
    times.running.Add(call.running);
    // Nearly all of the kernel's functions that sleep do so only now and then, for whatever reason.
    if (times.in_kernel || call.waiter != call.routine) return;
    for (const auto& [waiter, waited] : call.waits) {
      times.with_wait[waiter].Add(call.running + waited);
    }
  }

  OutlierFinder& finder_;
  const ThreadInfo& thread_;
  std::vector<Call> open_;
};

void OutlierFinder::Tally::Add(std::uint64_t time) {
  ++calls;
  sum += time;
  longest = std::max(longest, time);
}

std::uint64_t OutlierFinder::Times::Excess() const {
  return wall.calls < kLeastCalls ? 0 : wall.longest - wall.MeanOfOthers();
}

// Zero if the slowest call, which is the one that would be explained, is mostly an idle wait.
std::uint64_t OutlierFinder::Times::BusyExcess(Wait counted) const {
  if (wall.calls < kLeastCalls) return 0;
  std::uint64_t longest = running.longest;
  for (const auto& [waiter, tally] : with_wait) {
    if (waiter.second > counted || 2 * tally.calls >= wall.calls) continue;
    longest = std::max(longest, tally.longest);
  }
  const std::uint64_t excess = longest - running.MeanOfOthers();
  return 2 * excess < Excess() ? 0 : excess;
}

std::unique_ptr<StackObserver> OutlierFinder::Observe(const ThreadInfo& thread) {
  return std::make_unique<Timer>(*this, thread);
}

bool OutlierFinder::Awaits(PerfTime /*time*/) const {
  return std::ranges::any_of(timers_, &Timer::HasCandidate);
}

OutlierFinder::Times& OutlierFinder::TimesOf(const Routine& routine) {
  if (routine.id >= times_.size() || !times_[routine.id].known) [[unlikely]]
    Learn(routine);
  return times_[routine.id];
}

[[gnu::noinline]] void OutlierFinder::Learn(const Routine& routine) {
  if (routine.id >= times_.size()) times_.resize(routine.id + 1);
  const auto named = [&](std::string_view name) { return IsNamed(routine, name); };
  Times& times = times_[routine.id];
  times.known = true;
  times.in_kernel = routine.in_kernel();
  times.wait = std::ranges::any_of(kEventWaits, named)      ? Wait::kIdle
               : std::ranges::any_of(kDoubtfulWaits, named) ? Wait::kDoubtful
                                                            : Wait::kBusy;
}

Result<OutlierFinder::Choice> OutlierFinder::Choose() const {
  const bool any_ran_long = std::ranges::any_of(times_, [](const Times& times) {
    return times.BusyExcess(Wait::kBusy) > 0 &&
           times.running.longest - times.running.MeanOfOthers() >= kClearExcessNs;
  });
  const auto busy_excess = [&](const Times& times) {
    return times.BusyExcess(any_ran_long ? Wait::kBusy : Wait::kDoubtful);
  };
  const auto routine = [&](auto at) {
    return &analysis_.routines()[static_cast<std::size_t>(at - times_.begin())];
  };
  const auto worst = std::ranges::max_element(times_, {}, busy_excess);
  const auto longest = std::ranges::max_element(times_, {}, &Times::Excess);
  if (worst != times_.end() && busy_excess(*worst) > 0) {
    return Choice{routine(worst),
                  longest->Excess() > 2 * worst->Excess() ? routine(longest) : nullptr};
  }
  if (longest != times_.end() && longest->Excess() > 0) {
    return Fail(
        "no call stands out, but for waits that may be idle.\nName a function with --func.");
  }
  AUXREEL_TRY(analysis_.coverage().CheckDecoded());
  if (analysis_.coverage().trace.branches > 0) {
    return Fail(
        "no function is called often enough to have a typical call.\nName one with --func.");
  }
  return Fail(
      "the recording has no trace and is not a snapshot, so it shows no single call.\n"
      "Record with -e intel_pt//u or --emulate, or catch a slow call with 'auxreel watch'.");
}

}  // namespace auxreel
