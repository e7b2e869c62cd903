#pragma once

#include <memory>
#include <string>

#include "decoder/analysis/analysis.h"
#include "decoder/analysis/views/call_times.h"
#include "decoder/analysis/views/explanation.h"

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

}  // namespace auxreel
