// What --when and the options that go with it say, as plain values.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "proto/event/probe_sites.h"

namespace auxreel {

// One --when.
struct Condition {
  // A static probe counts as a call, and the time between two as the time of a call.
  enum class Kind {
    kManual,
    kSlowCall,
    kCall,
    kSignal,
    kExit,
    kOffCpu,
    kEveryCall,  // Never fires: the times of the calls go into a histogram.
  };

  Kind kind = Kind::kManual;
  std::string text;  // As it was written.
  std::string function;
  std::optional<ProbeQuery> probe;  // The function, or the static probes.
  std::string file;                 // Where they are, if that was given.
  std::chrono::nanoseconds threshold{};
  std::uint64_t signals = 0;  // Bit 0 is signal 1.

  [[nodiscard]] bool HasSignal(int signal) const { return (signals >> (signal - 1) & 1) != 0; }

  // What `probe` names, as a user would write it.
  [[nodiscard]] std::string Subject() const;
};

Result<Condition> ParseCondition(std::string_view text);

// A function or "usdt:PROVIDER:BEGIN..END", each with or without a file, as a kEveryCall.
Result<Condition> ParseTimedSubject(std::string_view text);

// What makes a recording a flight recorder.
struct FlightOptions {
  static constexpr std::size_t kMaxConditions = 16;

  std::vector<Condition> when;
  std::optional<std::chrono::nanoseconds> cooldown;
  std::optional<std::chrono::nanoseconds> window;  // How far a snapshot reaches back, at least.

  std::string folder;  // Empty: snapshots go only to subscribers.
  std::optional<unsigned> keep;
  std::optional<std::uint64_t> max_disk;

  Result<> AddCondition(std::string_view text);
  [[nodiscard]] bool NeedsConditions() const { return cooldown || window || keep; }
  [[nodiscard]] bool TimesEveryCall() const {
    return !when.empty() && when.front().kind == Condition::Kind::kEveryCall;
  }
  [[nodiscard]] std::chrono::nanoseconds LongestThreshold() const;
};

}  // namespace auxreel
