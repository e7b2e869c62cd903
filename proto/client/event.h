// One object of a `jsonl` stream. Members that it does not have keep their defaults.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "proto/event/gap.h"
#include "proto/wire/value.h"

namespace auxreel {

struct Event {
  enum class Type { kSample, kGap, kEnd, kOther };

  [[nodiscard]] bool HasFlag(std::string_view flag) const;

  Type type = Type::kOther;
  std::uint64_t time = 0;  // Nanoseconds.
  std::int32_t cpu = -1;
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::string comm;

  // Of a sample. A branch goes from `ip` to `addr`.
  std::string event;
  std::uint64_t ip = 0;
  std::string sym;
  std::string dso;
  std::uint64_t addr = 0;
  std::string addr_sym;
  std::uint64_t period = 0;
  std::vector<std::string> flags;  // Such as "call".

  // Of a gap.
  GapCause cause = GapCause::kBadTrace;
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;

  // All of it, with the call chain, the payload and whatever else has no member above.
  Value object;
};

Result<Event> ParseEvent(std::string_view line);

}  // namespace auxreel
