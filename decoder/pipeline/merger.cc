#include "decoder/pipeline/merger.h"

#include <algorithm>

namespace auxreel {
namespace {

// Notes that are no events have no time, and go as soon as they are reached.
std::optional<PerfTime> TimeOf(const pt::Decoded::Note& note) {
  if (const auto* step = std::get_if<pt::Step>(&note.what)) return step->at.time;
  if (const auto* fault = std::get_if<pt::Fault>(&note.what)) return fault->time;
  if (const auto* mark = std::get_if<pt::CountMark>(&note.what)) return mark->time;
  const auto* skip = std::get_if<pt::Skip>(&note.what);
  if (skip != nullptr && skip->is_gap) return skip->time;
  return std::nullopt;
}

}  // namespace

void Merger::Activate(Lane& lane) {
  if (std::exchange(lane.active, true)) return;
  shared_.active = ++active_;
  woken_.push_back(&lane);
}

Result<> Merger::Resume() {
  const PerfTime known = shared_.known_until;
  for (; !waiting_.empty() && (waiting_.top().first < known || known == kEndOfTime);
       waiting_.pop()) {
    woken_.push_back(waiting_.top().second);
  }
  for (Lane* lane : std::exchange(woken_, {})) AUXREEL_TRY(Run(*lane, PerfTime{}));
  return {};
}

PerfTime Merger::WaitingFrom() const {
  return waiting_.empty() ? kEndOfTime : std::min(waiting_.top().first, shared_.known_until);
}

Result<bool> Merger::DeliverBefore(PerfTime time) {
  while (!turns_.empty() && turns_.top().first < std::min(time, WaitingFrom()) &&
         !dispatcher_.done()) {
    Lane& lane = *turns_.top().second;
    turns_.pop();
    PerfTime limit = std::min(time, WaitingFrom());
    if (!turns_.empty() && turns_.top().first < limit) {
      const auto [rival_time, rival] = turns_.top();
      limit.ns = rival_time.ns + (lane.number < rival->number ? 1 : 0);
    }
    AUXREEL_TRY(Run(lane, limit));
  }
  return time <= WaitingFrom();
}

Result<> Merger::Drain(Lane& lane) {
  shared_.active = ++active_;
  return Run(lane, kEndOfTime);
}

Result<> Merger::Run(Lane& lane, PerfTime limit) {
  ++turn_count_;
  while (!dispatcher_.done()) {
    if (const auto next = DeliverDecoded(lane, limit)) {
      turns_.emplace(*next, &lane);
      return {};
    }
    lane.next_branch = lane.next_note = 0;
    AUXREEL_ASSIGN(const auto outcome, lane.stream.Next(lane.decoded));
    if (outcome == TraceStream::Outcome::kBreak) OnBreak(lane);
    if (outcome == TraceStream::Outcome::kNeedsRecords) {
      waiting_.emplace(lane.stream.earliest(), &lane);
      return {};
    }
    if (outcome == TraceStream::Outcome::kNeedsBytes) break;
  }
  lane.active = false;
  shared_.active = std::max<std::size_t>(--active_, 1);
  shared_.Recycle(std::exchange(lane.decoded, {}));
  return {};
}

// Returns the time of the first event that is not before `limit`, if there is one.
std::optional<PerfTime> Merger::DeliverDecoded(Lane& lane, PerfTime limit) {
  const auto branches = lane.decoded.branches();
  const auto& notes = lane.decoded.notes();
  const auto is_due = [&](PerfTime time) { return time < limit || limit == kEndOfTime; };
  for (;; ++lane.next_note) {
    const bool has_note = lane.next_note < notes.size();
    const std::size_t end = has_note ? notes[lane.next_note].position : branches.size();
    auto run = branches.subspan(lane.next_branch, end - lane.next_branch);
    if (!run.empty() && !is_due(run.back().time)) {
      // Not a binary search: few are due, and those are about to be read anyway.
      run = {run.begin(), std::ranges::find_if_not(run, is_due, &Branch::time)};
    }
    if (!run.empty()) {
      synthesizer_.OnBranches(lane, run);
      lane.next_branch += run.size();
      lane.latest = run.back().time;
    }
    if (lane.next_branch != end) return branches[lane.next_branch].time;
    if (!has_note) return std::nullopt;

    const pt::Decoded::Note& note = notes[lane.next_note];
    const auto time = TimeOf(note);
    if (time && !is_due(*time)) return time;
    lane.latest = time.value_or(lane.latest);
    OnNote(lane, note);
  }
}

void Merger::OnNote(Lane& lane, const pt::Decoded::Note& note) {
  const auto* what = &note.what;
  if (const auto* thread = std::get_if<pt::Thread>(what)) lane.thread = *thread;
  if (const auto* step = std::get_if<pt::Step>(what)) OnStep(lane, *step);
  if (const auto* fault = std::get_if<pt::Fault>(what)) synthesizer_.OnFault(lane, *fault);
  if (const auto* skip = std::get_if<pt::Skip>(what)) OnSkip(lane, *skip);
  if (const auto* line = std::get_if<pt::LogLine>(what)) synthesizer_.OnLog(lane, line->text);
  if (const auto* mark = std::get_if<pt::CountMark>(what)) {
    lane.counting = counts_->OnMark(lane.thread, mark->time);
  }
  if (const auto* counted = std::get_if<pt::Counted>(what)) {
    counts_->Add(lane.counting, *counted,
                 lane.decoded.runs().subspan(counted->first_run, counted->runs));
  }
}

void Merger::OnStep(Lane& lane, const pt::Step& step) {
  if ((step.kinds & pt::step_kind::kPsb) == 0) return synthesizer_.OnStep(lane, step);
  pt::Step psb = step;
  psb.payloads.psb_offset = lane.stream.buffer().WithPadding(step.payloads.psb_offset);
  synthesizer_.OnStep(lane, psb);
}

void Merger::OnSkip(const Lane& lane, const pt::Skip& skip) {
  if (!skip.is_gap) {
    dispatcher_.ledger().undecoded_trace_bytes += skip.bytes;
    return;
  }
  const pt::Thread thread = lane.cpu == -1 ? lane.thread : pt::Thread{};
  dispatcher_.OnGap({.cause = GapCause::kNoPsb,
                     .error = TraceError::kLost,
                     .time = skip.time,
                     .cpu = lane.cpu,
                     .pid = thread.pid,
                     .tid = thread.tid,
                     .bytes = skip.bytes});
}

void Merger::OnBreak(Lane& lane) {
  synthesizer_.OnBreak(lane);
  if (!reports_breaks_) return;
  dispatcher_.OnGap({.cause = GapCause::kAuxFull,
                     .time = lane.latest,
                     .cpu = lane.cpu,
                     .pid = lane.thread.pid,
                     .tid = lane.thread.tid});
}

}  // namespace auxreel
