#include "decoder/program/perf_map.h"

#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "decoder/program/symbol_table.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kStep = 1 << 20;  // Read at a time. A longer line is cut.

std::optional<std::uint64_t> TakeHex(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(" \t"));
  text = Trim(text.substr(word.size()));
  return ParseUnsigned(word, 16);
}

}  // namespace

void PerfMap::Update(int fd, bool growing) {
  const std::uint64_t size = std::min(FileSize(fd), kMaxFileSize);
  if (size == seen_size_) return;
  if (size < seen_size_) *this = {};  // It has been written anew.
  seen_size_ = size;

  while (offset_ < size) {
    const Bytes added = ReadRange(fd, offset_, std::min(size - offset_, kStep));
    std::string_view text = AsText(added);
    const std::size_t whole_lines = text.rfind('\n') + 1;
    const bool may_go_on = growing || offset_ + text.size() < size;
    if (may_go_on && (whole_lines > 0 || text.size() < kStep)) text = text.substr(0, whole_lines);
    if (text.empty()) break;
    const bool at_start = std::exchange(offset_, offset_ + text.size()) == 0;
    if (at_start && text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
    for (const std::string_view line : Split(text, '\n')) AddLine(Trim(line));
  }
  ranges_.Forget(kEndOfTime);
}

// "START SIZE NAME"
void PerfMap::AddLine(std::string_view text) {
  const auto start = TakeHex(text);
  const auto size = TakeHex(text);
  if (!start || !size || text.empty()) return;
  lines_.push_back({*start, *size, std::string(text.substr(0, SymbolTable::kMaxNameLength))});
  ranges_.Assign(*start, *start + *size, {}, {}, &lines_.back(), [](const Line*) {});
}

const PerfMap::Line* PerfMap::Find(std::uint64_t address) const {
  const auto range = ranges_.Find(address, kEndOfTime);
  return range ? *range->value : nullptr;
}

}  // namespace auxreel
