// Finds the function whose slowest call exceeds its other calls by most, without taking a thread's
// wait for work to be a slow call. Time off the CPU counts for a function only if it is spent in a
// callee that most of its calls do not wait in, as on a contended lock, and as far as Wait allows.
// Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "decoder/analysis/analysis.h"

namespace auxreel {

class OutlierFinder final : public AnalysisListener, public StackObserverFactory {
 public:
  struct Choice {
    const Routine* function = nullptr;
    const Routine* passed_over = nullptr;  // One that stands out more, by what may be an idle wait.
  };

  explicit OutlierFinder(Analysis& analysis) : analysis_(analysis) {}

  // After Finish().
  [[nodiscard]] Result<Choice> Choose() const;

 private:
  class Timer;

  enum class Wait {
    kBusy,
    kDoubtful,  // A sleep, a read or a bare futex. It counts unless some call ran for long.
    kIdle,      // In a call that is made to wait for events, such as epoll_wait(). It never counts.
  };
  using Waiter = std::pair<std::uint32_t, Wait>;  // With the id of the routine that waits.

  struct Tally {
    std::uint64_t calls = 0;
    std::uint64_t sum = 0;
    std::uint64_t longest = 0;

    void Add(std::uint64_t time);
    [[nodiscard]] std::uint64_t MeanOfOthers() const { return (sum - longest) / (calls - 1); }
  };

  struct Times {
    bool known = false;  // The next two.
    bool in_kernel = false;
    Wait wait = Wait::kBusy;
    Tally wall;
    Tally running;
    std::map<Waiter, Tally> with_wait;  // The running time and that one wait.

    [[nodiscard]] std::uint64_t Excess() const;
    [[nodiscard]] std::uint64_t BusyExcess(Wait counted) const;
  };

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override;
  [[nodiscard]] bool Awaits(PerfTime time) const override;
  Times& TimesOf(const Routine& routine);
  void Learn(const Routine& routine);

  Analysis& analysis_;
  std::set<const Timer*> timers_;
  std::vector<Times> times_;  // By routine.
};

}  // namespace auxreel
