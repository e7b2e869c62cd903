#pragma once

#include <string>
#include <utility>

#include "base/file.h"
#include "base/result.h"

namespace auxreel {

// The lines of a dump, on their way to a sink.
class DumpText {
 public:
  explicit DumpText(ByteSink& sink) : sink_(sink) {}

  template <typename... Args>
  void Line(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(text_), format, std::forward<Args>(args)...);
    text_ += '\n';
  }

  Result<> FlushIfFull() { return text_.size() >= kFull ? Flush() : Result<>(); }

  Result<> Flush() {
    AUXREEL_TRY(sink_.Write(AsBytes(text_)));
    text_.clear();
    return {};
  }

 private:
  static constexpr std::size_t kFull = 64 << 10;

  ByteSink& sink_;
  std::string text_;
};

}  // namespace auxreel
