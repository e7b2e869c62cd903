// The states among which a thread's time is split. Plain data.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string_view>

namespace auxreel {

// What a thread does with its time.
enum class Activity : std::uint8_t {
  kRunning,
  kWaiting,   // For a CPU.
  kBlocked,   // Asleep, or in I/O.
  kUntraced,  // Outside the trace, and not known to be off the CPU: usually in the kernel.
};

inline constexpr std::array kActivities{Activity::kRunning, Activity::kWaiting, Activity::kBlocked,
                                        Activity::kUntraced};

constexpr std::string_view NameOf(Activity activity) {
  constexpr std::array<std::string_view, 4> kNames{"running", "waiting", "blocked", "untraced"};
  return kNames[static_cast<std::size_t>(activity)];
}

// An amount for each activity.
class Spent {
 public:
  std::uint64_t& operator[](Activity what) { return amounts_[static_cast<std::size_t>(what)]; }
  std::uint64_t operator[](Activity what) const { return amounts_[static_cast<std::size_t>(what)]; }

  Spent& operator+=(const Spent& other) {
    for (const Activity activity : kActivities) (*this)[activity] += other[activity];
    return *this;
  }

  [[nodiscard]] std::uint64_t sum() const {
    return std::accumulate(amounts_.begin(), amounts_.end(), std::uint64_t{0});
  }

 private:
  std::array<std::uint64_t, kActivities.size()> amounts_{};
};

}  // namespace auxreel
