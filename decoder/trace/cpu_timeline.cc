#include "decoder/trace/cpu_timeline.h"

#include <algorithm>

namespace auxreel {

CpuTimeline::Neighbours CpuTimeline::Around(PerfTime time) const {
  const auto next = std::ranges::upper_bound(slices_, time, {}, &TimeSlice::from);
  const auto before = next - slices_.begin();
  return {.previous = before >= 2 ? &next[-2] : nullptr,
          .current = before >= 1 ? &next[-1] : nullptr,
          .next = next != slices_.end() ? &*next : nullptr};
}

void CpuTimeline::Forget(PerfTime before) {
  while (slices_.size() > 2 && slices_[2].from <= before) slices_.pop_front();
}

}  // namespace auxreel
