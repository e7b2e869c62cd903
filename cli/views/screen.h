// While it lives, standard output's terminal shows a screen of its own, and keys come as they are
// pressed.
// Owned by the main thread.
#pragma once

#include <termios.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/result.h"

namespace auxreel {

class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  [[nodiscard]] static std::size_t Height();

  // Whether standard input is a terminal too.
  [[nodiscard]] bool has_keys() const { return saved_.has_value(); }

  // The text must be safe for a terminal. What does not fit is cut off.
  static Result<> Draw(std::span<const std::string> lines, std::string_view bottom_line);

 private:
  std::optional<termios> saved_;
};

}  // namespace auxreel
