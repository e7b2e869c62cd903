#include "decoder/trace/cpu_timeline.h"

#include <algorithm>

namespace auxreel {

CpuTimeline::Neighbours CpuTimeline::Around(PerfTime time) const {
  const auto next = std::ranges::upper_bound(turns_, time, {}, &Turn::from);
  const auto before = next - turns_.begin();
  return {.previous = before >= 2 ? &next[-2] : nullptr,
          .current = before >= 1 ? &next[-1] : nullptr,
          .next = next != turns_.end() ? &*next : nullptr};
}

void CpuTimeline::Forget(PerfTime before) {
  while (turns_.size() > 2 && turns_[2].from <= before) turns_.pop_front();
}

}  // namespace auxreel
