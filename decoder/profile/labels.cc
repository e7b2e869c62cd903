#include "decoder/profile/labels.h"

#include <algorithm>
#include <cctype>

#include "base/escape.h"

namespace auxreel {
namespace {

// Within Pyroscope's defaults, with room for the labels that it and `push` add.
constexpr std::size_t kMaxLabels = 20;
constexpr std::size_t kMaxLabelKey = 128;
constexpr std::size_t kMaxLabelValue = 1024;

}  // namespace

Result<> CheckLabel(std::string_view key, std::string_view value) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '.';
  };
  if (key.empty() || key.size() > kMaxLabelKey || !std::ranges::all_of(key, plain) ||
      key.find_first_of("0123456789.") == 0 || key.starts_with("__") || key == kThreadLabel) {
    return Fail(ErrorKind::kUsage,
                "'{}' cannot name a label.\nUse up to {} ASCII letters, digits, '_' and '.', and "
                "start with a letter. The name '{}' is taken.",
                TerminalText(key.substr(0, kMaxLabelKey)), kMaxLabelKey, kThreadLabel);
  }
  if (value.empty() || value.size() > kMaxLabelValue || TerminalText(value) != value) {
    return Fail(ErrorKind::kUsage,
                "the label '{}' needs another value.\nGive it 1 to {} bytes of UTF-8, without "
                "control characters.",
                key, kMaxLabelValue);
  }
  return {};
}

Result<> AddLabel(std::string_view text, ProfileLabels& labels) {
  const std::size_t equals = text.find('=');
  if (equals == std::string_view::npos) {
    return Fail(ErrorKind::kUsage, "'{}' is not a label.\nWrite it as KEY=VALUE, like service=api.",
                TerminalText(text));
  }
  const std::string_view key = text.substr(0, equals);
  AUXREEL_TRY(CheckLabel(key, text.substr(equals + 1)));
  if (!labels.emplace(key, text.substr(equals + 1)).second) {
    return Fail(ErrorKind::kUsage, "the label '{}' is given twice.\nKeep one.", key);
  }
  if (labels.size() <= kMaxLabels) return {};
  return Fail(ErrorKind::kUsage, "'{}' is one label too many.\nKeep to {}.", key, kMaxLabels);
}

}  // namespace auxreel
