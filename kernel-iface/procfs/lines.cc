#include "kernel-iface/procfs/lines.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/text.h"

namespace auxreel {

std::string_view TakeField(std::string_view& rest, char separator) {
  const std::string_view field = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(field.size() + 1, rest.size()));
  return field;
}

std::optional<MmapRecord> ParseMapsLine(std::string_view line) {
  const auto start = ParseUnsigned(TakeField(line, '-'), 16);
  const auto end = ParseUnsigned(TakeField(line, ' '), 16);
  const std::string_view rights = TakeField(line, ' ');
  const auto offset = ParseUnsigned(TakeField(line, ' '), 16);
  const auto major = ParseUnsigned(TakeField(line, ':'), 16);
  const auto minor = ParseUnsigned(TakeField(line, ' '), 16);
  const auto inode = ParseUnsigned(TakeField(line, ' '), 10);
  if (!start || !end || rights.size() != 4 || !offset || !major || !minor || !inode) {
    return std::nullopt;
  }
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  const int prot = (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) |
                   (rights[2] == 'x' ? PROT_EXEC : 0);
  return MmapRecord{
      .start = *start,
      .size = *end - *start,
      .file_offset = *offset,
      .device_major = static_cast<std::uint32_t>(*major),
      .device_minor = static_cast<std::uint32_t>(*minor),
      .inode = *inode,
      .prot = static_cast<std::uint32_t>(prot),
      .flags = static_cast<std::uint32_t>(rights[3] == 's' ? MAP_SHARED : MAP_PRIVATE),
      .path = line.empty() || line.starts_with("[anon:") ? "//anon" : line};
}

std::vector<std::string_view> StatusField(std::string_view status, std::string_view name) {
  std::vector<std::string_view> values;
  // The one line that a task can write, its name, has any newline in it escaped.
  while (!status.empty() && values.empty()) {
    std::string_view line = TakeField(status, '\n');
    if (TakeField(line, ':') != name) continue;
    for (const std::string_view column : Split(line, '\t')) {
      for (const std::string_view value : Split(column, ' ')) values.push_back(value);
    }
  }
  return values;
}

}  // namespace auxreel
