#include "cli/views/screen.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "base/file.h"

namespace auxreel {
namespace {

// The alternate screen, with the cursor hidden and no wrapping of long lines; and back.
constexpr std::string_view kEnter = "\033[?1049h\033[?25l\033[?7l";
constexpr std::string_view kLeave = "\033[?7h\033[?25h\033[?1049l";

}  // namespace

Screen::Screen() {
  termios mode{};
  if (tcgetattr(STDIN_FILENO, &mode) == 0) {
    saved_ = mode;
    mode.c_lflag &= ~tcflag_t{ICANON | ECHO};
    mode.c_cc[VMIN] = 1;
    // These two would leave the terminal as it is now.
    mode.c_cc[VSUSP] = mode.c_cc[VQUIT] = _POSIX_VDISABLE;
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
  std::ignore = WriteAll(STDOUT_FILENO, AsBytes(kEnter));
}

Screen::~Screen() {
  std::ignore = WriteAll(STDOUT_FILENO, AsBytes(kLeave));
  if (saved_) tcsetattr(STDIN_FILENO, TCSANOW, &*saved_);
}

std::size_t Screen::Height() {
  constexpr std::size_t kUsual = 24;
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 1 ? size.ws_row : kUsual;
}

Result<> Screen::Draw(std::span<const std::string> lines, std::string_view bottom_line) {
  const std::size_t height = Height();
  std::string text = "\033[H";
  for (const std::string& line : lines.first(std::min(lines.size(), height - 1))) {
    text += "\033[K" + line + '\n';
  }
  text += fmt::format("\033[J\033[{}H\033[7m{}\033[m", height, bottom_line);
  return WriteAll(STDOUT_FILENO, AsBytes(text));
}

}  // namespace auxreel
