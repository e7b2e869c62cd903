#include "kernel-iface/capture/buffer_sizes.h"

#include <algorithm>
#include <bit>

#include "base/units.h"
#include "kernel-iface/capture/mapping.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kMaxSize = 1 << 30;

// What the defaults of all buffers together may take, however much could be locked.
constexpr std::uint64_t kMaxDefaultTotal = 1 << 30;

// A ring must hold a few of the plan's largest records.
BufferSizes Smallest(const Plan& plan) {
  std::uint64_t payload = 0;
  for (const EventConfig& event : plan.events) {
    payload =
        std::max<std::uint64_t>(payload, event.attr.sample_stack_user + event.attr.aux_sample_size);
  }
  const std::uint64_t size = std::bit_ceil(std::max(4 * kPageSize, 2 * payload));
  return {size, plan.has_aux() ? size : 0};
}

BufferSizes Usual(const Plan& plan) {
  const auto has = [&](std::uint64_t fields) {
    return std::ranges::any_of(plan.events,
                               [&](const EventConfig& event) { return event.attr.Has(fields); });
  };
  const bool heavy = has(PERF_SAMPLE_STACK_USER | PERF_SAMPLE_AUX | PERF_SAMPLE_RAW);
  const std::uint64_t aux = has(PERF_SAMPLE_AUX) ? 256 << 10 : 4 << 20;
  return {heavy ? 4U << 20 : 512U << 10, plan.has_aux() ? aux : 0};
}

// Halves the one that is further above its floor, so that trace keeps the larger share.
BufferSizes Shrink(BufferSizes sizes, BufferSizes floor, std::size_t count, std::uint64_t budget) {
  while (sizes.Total(count) > budget && (sizes.ring > floor.ring || sizes.aux > floor.aux)) {
    const bool aux =
        sizes.aux > floor.aux && (sizes.aux > 4 * sizes.ring || sizes.ring <= floor.ring);
    (aux ? sizes.aux : sizes.ring) /= 2;
  }
  return sizes;
}

std::string OptionText(std::uint64_t size) {
  return size >= 1 << 20 ? fmt::format("{}M", size >> 20) : fmt::format("{}K", size >> 10);
}

}  // namespace

std::uint64_t BufferSizes::Total(std::size_t count) const {
  return (kPageSize + ring + aux) * count;
}

Result<BufferSizes> ChooseBufferSizes(const CaptureSpec& spec, const Plan& plan, std::size_t count,
                                      std::uint64_t lockable) {
  for (const auto& size : {spec.ring_size, spec.aux_size}) {
    if (size && (*size == 0 || *size > kMaxSize)) {
      return Fail(ErrorKind::kUsage, "a buffer's size is from 4 KiB to {}, not {}.",
                  FormatSize(kMaxSize), FormatSize(*size));
    }
  }
  BufferSizes sizes = Usual(plan);
  BufferSizes floor = Smallest(plan);
  const auto rounded = [](std::uint64_t size) { return std::bit_ceil(std::max(size, kPageSize)); };
  if (spec.ring_size) sizes.ring = floor.ring = rounded(*spec.ring_size);
  if (spec.aux_size && plan.has_aux()) {
    // The driver stops only where a page ends, and cannot tell a whole lap from none.
    const std::uint64_t least = plan.overwrite_aux ? kPageSize : 4 * kPageSize;
    sizes.aux = floor.aux = rounded(std::max(*spec.aux_size, least));
  }
  return Shrink(sizes, floor, count, std::min(lockable, kMaxDefaultTotal));
}

Failure LockLimitFailure(const Plan& plan, BufferSizes sizes, std::size_t count,
                         const Rights& rights) {
  const std::uint64_t allowed = rights.lock_pool + rights.lock_limit;
  const bool shared = sizes.Total(count) <= allowed;
  const std::uint64_t budget = shared ? rights.lock_limit : allowed;
  const BufferSizes fitting = Shrink(sizes, Smallest(plan), count, budget);
  std::string smaller;
  if (fitting.aux != sizes.aux) smaller += " --aux-size " + OptionText(fitting.aux);
  if (fitting.ring != sizes.ring) smaller += " -m " + OptionText(fitting.ring);
  return Failure(Error{
      .message = fmt::format(
          "cannot map the buffers for {} {}{}: they need {} of locked memory and {} is allowed{}.\n"
          "{} the limit (ulimit -l; LimitMEMLOCK= in the unit).",
          count, plan.scope == Scope::kThreads ? "thread" : "CPU", count == 1 ? "" : "s",
          FormatSize(sizes.Total(count)), FormatSize(allowed),
          shared ? ", of which other recordings hold a part" : "",
          !smaller.empty() && fitting.Total(count) <= budget
              ? fmt::format("Use{}, or raise", smaller)
              : "Raise"),
      .errnum = ENOBUFS});
}

}  // namespace auxreel
