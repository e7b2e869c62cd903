#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cli/views/call_times.h"
#include "cli/views/explanation.h"
#include "cli/views/view.h"

namespace auxreel {

// Explains the slowest call of a function in a trace.
class SlowestCall final : public View {
 public:
  SlowestCall(const TaskTable& tasks, Symbolizer& symbols, ViewOptions options,
              std::string function)
      : View(tasks, symbols, std::move(options)), times_(std::move(function), range()) {}

  // After Finish().
  [[nodiscard]] Result<Explanation> Explain() const;

 private:
  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override {
    return times_.Observe(thread);
  }

  CallTimes times_;
};

// Finds the function whose slowest call exceeds its other calls by most.
class OutlierFinder final : public View {
 public:
  using View::View;

  // After Finish().
  [[nodiscard]] Result<std::string> Function() const;

 private:
  class Timer;

  struct Times {
    std::uint64_t calls = 0;
    std::uint64_t sum = 0;
    std::uint64_t longest = 0;
  };

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override;

  std::vector<Times> times_;  // By routine.
};

}  // namespace auxreel
