#include "decoder/profile/coverage_sum.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <iterator>

#include "base/escape.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxSummedNotes = 32;

// Combines every count of `into` with that of `other`.
void CombineCounts(Coverage& into, const Coverage& other, auto combine) {
  const auto apply = [&](std::uint64_t& ours, std::uint64_t theirs) {
    ours = combine(ours, theirs);
  };
  apply(into.samples, other.samples);
  apply(into.trace.branches, other.trace.branches);
  apply(into.trace.instructions, other.trace.instructions);
  apply(into.trace.lost, other.trace.lost);
  apply(into.trace.idle, other.trace.idle);
  apply(into.trace.doubts.cut, other.trace.doubts.cut);
  apply(into.trace.doubts.goroutines, other.trace.doubts.goroutines);
  apply(into.trace.doubts.guesses, other.trace.doubts.guesses);
  apply(into.trace.doubts.tail_calls, other.trace.doubts.tail_calls);
  for (const Activity what : kActivities) apply(into.trace.spent[what], other.trace.spent[what]);
  apply(into.losses.samples, other.losses.samples);
  apply(into.losses.trace_bytes, other.losses.trace_bytes);
  for (const LossCount& count : kLossCounts) {
    apply(into.losses.*count.member, other.losses.*count.member);
  }
  std::ranges::transform(into.losses.gaps, other.losses.gaps, into.losses.gaps.begin(), combine);
}

PerfTime Earliest(PerfTime a, PerfTime b) {
  return a.ns == 0 || b.ns == 0 ? std::max(a, b) : std::min(a, b);
}

// Notes of one kind differ only in their numbers and plurals.
std::string KindOfNote(std::string note) {
  std::erase_if(note,
                [](unsigned char letter) { return std::isalpha(letter) == 0 || letter == 's'; });
  return note;
}

}  // namespace

Coverage CoverageSince(Coverage now, const Coverage& earlier) {
  CombineCounts(now, earlier, std::minus());
  now.first = std::max(now.first, earlier.last);
  for (const auto& [number, before] : earlier.trace.cpus) {
    TraceCoverage::Cpu& cpu = now.trace.cpus[number];
    cpu.first = before.last;
    cpu.traced -= before.traced;
  }
  return now;
}

Coverage ParseCoverage(const Value& json) {
  const auto date = [&](std::string_view key) {
    return Date(std::chrono::nanoseconds(std::min<std::uint64_t>(json[key].number(), INT64_MAX)));
  };
  Coverage coverage{.first = {json["first"].number()},
                    .last = {json["last"].number()},
                    .emulated = json["emulated"].flag(),
                    .samples = json["samples"].number()};
  if (!json["start"].null()) {
    coverage.dates = {date("start"), std::max(date("start"), date("end"))};
    coverage.recorded = json["recorded_ns"].number();
  }
  TraceCoverage& trace = coverage.trace;
  trace.branches = json["branches"].number();
  trace.timeless = json["timeless"].flag();
  trace.has_jumps = true;  // If it had none, a note says so.
  trace.lost = json["lost_ns"].number();
  trace.idle = json["idle_ns"].number();
  for (const Activity what : kActivities) {
    trace.spent[what] = json[fmt::format("{}_ns", NameOf(what))].number();
  }
  trace.instructions = json["instructions"].number();
  trace.times_ignored = trace.branches > 0 && json["running_ns"].null();
  if (trace.times_ignored) trace.spent[Activity::kRunning] = trace.instructions;
  for (const Value& cpu : json["cpus"].items) {
    trace.cpus[static_cast<std::int32_t>(cpu["cpu"].number())] = {
        {cpu["first"].number()}, {cpu["last"].number()}, cpu["traced_ns"].number()};
  }
  LossLedger& losses = coverage.losses;
  losses.trace_bytes = json["trace_bytes"].number();
  for (const auto& [key, member] : kLossCounts) losses.*member = json[key].number();
  for (std::size_t cause = 0; cause < losses.gaps.size(); ++cause) {
    losses.gaps[cause] = json["gaps"][kGapCauseNames[cause]].number();
  }
  for (const Value& note : json["notes"].items) coverage.notes.push_back(TerminalText(note.text));
  return coverage;
}

void CoverageSum::Add(const Coverage& part) {
  ++parts_;
  if (part.trace.branches > 0) {
    const bool first = sum_.trace.branches == 0;
    sum_.trace.has_jumps = part.trace.has_jumps && (first || sum_.trace.has_jumps);
    sum_.trace.timeless |= part.trace.timeless;
    sum_.trace.times_ignored |= part.trace.times_ignored;
  }
  CombineCounts(sum_, part, std::plus());
  sum_.first = Earliest(sum_.first, part.first);
  sum_.last = std::max(sum_.last, part.last);
  sum_.emulated |= part.emulated;
  sum_.snapshot = part.snapshot && parts_ == 1;
  sum_.tree_limit |= part.tree_limit;
  sum_.losses.stacks_unchecked |= part.losses.stacks_unchecked;
  for (const auto& [number, more] : part.trace.cpus) {
    TraceCoverage::Cpu& cpu = sum_.trace.cpus[number];
    cpu = {Earliest(cpu.first, more.first), std::max(cpu.last, more.last),
           cpu.traced + more.traced};
  }
  for (const std::string& note : part.notes) {
    if (notes_.size() < kMaxSummedNotes) notes_.try_emplace(KindOfNote(note), note);
  }
  if (!part.dates) return;
  sum_.recorded += part.recorded;
  const DateSpan so_far = sum_.dates.value_or(*part.dates);
  sum_.dates = {std::min(so_far.start, part.dates->start), std::max(so_far.end, part.dates->end)};
  Cover(*part.dates);
}

void CoverageSum::Cover(DateSpan span) {
  auto next = covered_.upper_bound(span.start);
  if (next != covered_.begin() && std::prev(next)->second >= span.start) --next;
  for (; next != covered_.end() && next->first <= span.end; next = covered_.erase(next)) {
    span = {std::min(span.start, next->first), std::max(span.end, next->second)};
  }
  covered_[span.start] = span.end;
}

Coverage CoverageSum::Total(const DateSpan& asked) const {
  Coverage total = sum_;
  for (const auto& [kind, note] : notes_) {
    const bool counts = parts_ > 1 && note.find_first_of("0123456789") != std::string::npos;
    total.notes.push_back(counts ? "In at least one part: " + note : note);
  }
  const bool open_start = asked.start == kAllTime.start && !covered_.empty();
  Date reached = open_start ? covered_.begin()->first : asked.start;
  const auto miss_until = [&](Date end) {
    end = std::min(end, asked.end);
    if (reached < end) total.missing.push_back({reached, end});
  };
  for (const auto& [start, end] : covered_) {
    miss_until(start);
    reached = std::max(reached, end);
  }
  if (asked.end != kAllTime.end) miss_until(asked.end);
  return total;
}

}  // namespace auxreel
