#include "decoder/analysis/timechart/chart.h"

#include <algorithm>
#include <utility>

namespace auxreel::timechart {
namespace {

bool Alike(const Segment& a, const Segment& b) {
  return a.paint == b.paint && a.subject == b.subject && a.error == b.error;
}

void Join(Segment& into, const Segment& next) {
  into.to = std::max(into.to, next.to);
  into.amount += next.amount;
  into.count += next.count;
  into.mixed = into.mixed || next.mixed || !Alike(into, next);
  into.highlighted = into.highlighted || next.highlighted;
  if (into.stack != next.stack) into.stack = 0;
  for (std::size_t i = 0; i < kPaintCount; ++i) into.time_by_paint[i] += next.time_by_paint[i];
}

}  // namespace

void Lane::Add(Segment segment) {
  segment.time_by_paint[static_cast<std::size_t>(segment.paint)] =
      static_cast<float>(segment.duration());
  segments_.push_back(segment);
}

void Lane::AddOrJoin(const Segment& segment, std::uint64_t distance) {
  Add(segment);
  if (segments_.size() < 2) return;
  Segment& previous = segments_[segments_.size() - 2];
  if (previous.mixed || !Alike(previous, segment) || segment.from.ns - previous.to.ns > distance) {
    return;
  }
  Join(previous, segments_.back());
  segments_.pop_back();
}

void Lane::Coarsen(std::uint64_t resolution) {
  std::vector<Segment> coarse;
  for (const Segment& segment : segments_) {
    if (!coarse.empty() && segment.to.ns - coarse.back().from.ns <= resolution) {
      Join(coarse.back(), segment);
    } else {
      coarse.push_back(segment);
    }
  }
  coarse.shrink_to_fit();
  segments_ = std::move(coarse);
}

}  // namespace auxreel::timechart
