#pragma once

#include <memory>
#include <string>

#include "decoder/analysis/analysis.h"
#include "decoder/analysis/views/call_times.h"

namespace auxreel {

// How long the calls of one function took.
class Latency final : public View {
 public:
  Latency(const TaskTable& tasks, Symbolizer& symbols, ViewOptions options, std::string function)
      : View(tasks, symbols, std::move(options)), times_(std::move(function), range()) {}

  // After Finish().
  [[nodiscard]] Result<std::string> Text() const;
  [[nodiscard]] Result<std::string> Json() const;

 private:
  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override {
    return times_.Observe(thread);
  }

  CallTimes times_;
};

}  // namespace auxreel
