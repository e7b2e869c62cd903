#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "cli/views/view.h"

namespace auxreel {

// Finds the function whose slowest call exceeds its other calls by most, without taking a thread's
// wait for work to be a slow call. Time off the CPU counts for a function only if it is spent in a
// callee that most of its calls do not wait in, as on a contended lock, and not in one that is made
// to wait for events, such as epoll_wait().
class OutlierFinder final : public View {
 public:
  struct Choice {
    const Routine* function = nullptr;
    const Routine* passed_over = nullptr;  // One that stands out more, by what may be an idle wait.
  };

  using View::View;

  // After Finish().
  [[nodiscard]] Result<Choice> Choose() const;

 private:
  class Timer;

  struct Tally {
    std::uint64_t calls = 0;
    std::uint64_t sum = 0;
    std::uint64_t longest = 0;

    void Add(std::uint64_t time);
    [[nodiscard]] std::uint64_t MeanOfOthers() const { return (sum - longest) / (calls - 1); }
  };

  struct Times {
    Tally wall;
    Tally running;
    std::map<std::uint32_t, Tally> with_wait;  // By the routine that waits; with the running time.
    std::optional<bool> waits_for_events;

    [[nodiscard]] std::uint64_t Excess() const;
    [[nodiscard]] std::uint64_t BusyExcess() const;
  };

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override;
  Times& TimesOf(const Routine& routine);

  std::vector<Times> times_;  // By routine.
};

}  // namespace auxreel
