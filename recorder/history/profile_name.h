// The name of a kept profile, which tells its dates so that no file is opened to find them:
// 00000042-20260301T140500.000Z-10000ms.pb.gz. Any thread may use it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/wall_time.h"

namespace auxreel {

// Of a recording's folder, the one that holds its profiles.
inline constexpr std::string_view kProfilesFolder = "profiles";

struct ProfileName {
  static std::optional<ProfileName> Parse(std::string_view name);
  [[nodiscard]] std::string Format() const;

  std::uint64_t serial =
      0;           // Files go by this and not by their dates, since a clock can be set back.
  DateSpan dates;  // In whole milliseconds.
};

// Visits the names in a folder in any order, and without holding them all.
Result<> ForEachName(const std::string& folder, const std::function<void(std::string_view)>& visit);

// Whether a file in a recording's folder is one of its rotating files or snapshots.
bool IsEventFileName(std::string_view name);

}  // namespace auxreel
