#include "daemon/budget.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "base/file.h"
#include "base/text.h"

namespace auxreel {
namespace {

// Unused decoding time can be saved up for this long.
constexpr std::chrono::seconds kCpuSavings{1};

constexpr std::uint64_t kMaxRecordingShare = std::uint64_t{64} << 20;

std::optional<std::uint64_t> PrivateResidentBytes() {
  const std::string text = ReadFile("/proc/self/statm").value_or("");
  const auto pages = Split(text, ' ');
  if (pages.size() < 3) return std::nullopt;
  const std::uint64_t resident = ParseUnsigned(pages[1]).value_or(0);
  const std::uint64_t shared = ParseUnsigned(pages[2]).value_or(0);
  return (resident - std::min(shared, resident)) * static_cast<std::uint64_t>(getpagesize());
}

}  // namespace

void Budget::SetLimits(const Limits& limits) {
  const std::lock_guard lock(mutex_);
  if (limits.max_decode_cpu != limits_.max_decode_cpu) paid_until_ = {};
  limits_ = limits;
}

Limits Budget::limits() const {
  const std::lock_guard lock(mutex_);
  return limits_;
}

SharedBytes Budget::Share(Bytes bytes) {
  // Tiny buffers cost more in bookkeeping than in bytes.
  const std::size_t cost = bytes.capacity() + 128;
  queued_bytes_ += cost;
  return {new Bytes(std::move(bytes)), [this, cost](const Bytes* held) {
            queued_bytes_ -= cost;
            delete held;
          }};
}

std::uint64_t Budget::SubscriberRoom() const {
  const Limits now = limits();
  if (queued_bytes_ <= now.max_memory / 4 && !MemoryIsShort()) return now.subscriber_buffer;
  return std::min(now.subscriber_buffer, now.max_memory / 8 / now.max_clients);
}

std::size_t Budget::RecordingShare() const {
  return std::min(limits().max_memory / 8, kMaxRecordingShare);
}

void Budget::MeasureMemory() {
  memory_ = PrivateResidentBytes().value_or(memory_);
  if (!MemoryIsShort()) return;
  malloc_trim(0);
  memory_ = PrivateResidentBytes().value_or(memory_);
}

bool Budget::MemoryIsShort() const { return memory_ > limits().max_memory / 8 * 7; }

void Budget::ChargeCpu(std::chrono::nanoseconds used, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  cpu_used_ += used;
  if (!limits_.max_decode_cpu) return;
  // The time that a long batch took counts towards paying for it.
  paid_until_ = std::max(paid_until_, now - std::max<Clock::duration>(kCpuSavings, used)) +
                std::chrono::duration_cast<Clock::duration>(used / *limits_.max_decode_cpu);
}

std::chrono::nanoseconds Budget::CpuDebt(Clock::time_point now) const {
  const std::lock_guard lock(mutex_);
  return std::max(paid_until_ - now, Clock::duration{});
}

std::chrono::nanoseconds Budget::cpu_used() const {
  const std::lock_guard lock(mutex_);
  return cpu_used_;
}

}  // namespace auxreel
