// Holds some work to a share of a CPU: a token bucket that can go into debt. Owned by one thread,
// or used under a lock.
#pragma once

#include <algorithm>
#include <chrono>

namespace auxreel {

class RateLimit {
 public:
  using Clock = std::chrono::steady_clock;

  // Unused time can be saved up for this long.
  static constexpr std::chrono::seconds kSavings{1};

  // The time that a long job took counts towards paying for it.
  void Charge(std::chrono::nanoseconds used, double cores, Clock::time_point now = Clock::now()) {
    paid_until_ = std::max(paid_until_, now - std::max<Clock::duration>(kSavings, used)) +
                  std::chrono::duration_cast<Clock::duration>(used / cores);
  }

  // How long the work must rest. Below zero, that much is saved up.
  [[nodiscard]] Clock::duration Debt(Clock::time_point now = Clock::now()) const {
    return std::max(paid_until_, now - kSavings) - now;
  }

  [[nodiscard]] bool InDebt() const { return Debt().count() > 0; }

  // Forgives what is owed beyond `most`.
  void Cap(Clock::duration most, Clock::time_point now) {
    paid_until_ = std::min(paid_until_, now + most);
  }

 private:
  Clock::time_point paid_until_;
};

}  // namespace auxreel
