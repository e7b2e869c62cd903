#include "recorder/history/profile_name.h"

#include <dirent.h>

#include <memory>

#include <fmt/chrono.h>

#include "base/text.h"

namespace auxreel {
namespace {

constexpr std::string_view kProfileSuffix = "ms.pb.gz";
constexpr std::string_view kStampShape = "-00000000T000000.000Z-";

}  // namespace

std::optional<ProfileName> ProfileName::Parse(std::string_view name) {
  namespace chrono = std::chrono;
  const std::size_t dash = name.find('-');
  if (!name.ends_with(kProfileSuffix) || dash == std::string_view::npos ||
      name.size() < dash + kStampShape.size() + kProfileSuffix.size()) {
    return std::nullopt;
  }
  name.remove_suffix(kProfileSuffix.size());
  const std::string_view stamp = name.substr(dash, kStampShape.size());
  for (std::size_t at = 0; at < stamp.size(); ++at) {
    const bool digit = stamp[at] >= '0' && stamp[at] <= '9';
    if ((digit ? '0' : stamp[at]) != kStampShape[at]) return std::nullopt;
  }
  const auto field = [&](std::size_t at, std::size_t size) {
    return static_cast<int>(ParseUnsigned(stamp.substr(at, size), 10).value_or(0));
  };
  const auto day = chrono::year(field(1, 4)) / field(5, 2) / field(7, 2);
  const auto serial = ParseUnsigned(name.substr(0, dash), 10);
  const auto length = ParseUnsigned(name.substr(dash + stamp.size()), 10);
  // Beyond these, nanoseconds would overflow.
  const bool in_range = day.year() >= chrono::year(1970) && day.year() < chrono::year(2200);
  if (!serial || !length || *length > UINT32_MAX || !day.ok() || !in_range) return std::nullopt;
  const Date start = chrono::sys_days(day) + chrono::hours(field(10, 2)) +
                     chrono::minutes(field(12, 2)) + chrono::seconds(field(14, 2)) +
                     chrono::milliseconds(field(17, 3));
  return ProfileName{*serial, {start, start + chrono::milliseconds(*length)}};
}

std::string ProfileName::Format() const {
  using std::chrono::milliseconds;
  const auto start = std::chrono::floor<milliseconds>(dates.start).time_since_epoch().count();
  return fmt::format("{:08}-{:%Y%m%dT%H%M%S}.{:03}Z-{}{}", serial,
                     fmt::gmtime(std::time_t{start / 1000}), start % 1000,
                     std::chrono::floor<milliseconds>(dates.length()).count(), kProfileSuffix);
}

Result<> ForEachName(const std::string& folder,
                     const std::function<void(std::string_view)>& visit) {
  const auto close = [](DIR* opened) { closedir(opened); };
  const std::unique_ptr<DIR, decltype(close)> entries(opendir(folder.c_str()));
  if (!entries) return FailErrno("cannot read the folder {}", folder);
  while (const dirent* entry = readdir(entries.get())) {
    if (entry->d_name[0] != '.') visit(entry->d_name);
  }
  return {};
}

bool IsEventFileName(std::string_view name) {
  return (name.ends_with(".data") || name.ends_with(".data.zst")) && FileName(name) == name;
}

}  // namespace auxreel
