#include "decoder/pipeline/trace_stream.h"

#include <algorithm>
#include <utility>

namespace auxreel {
namespace {

using Stop = pt::Decoder::Stop;

// One worker decodes a little at a time, so that events are still in its cache when they are
// encoded. Jobs for several workers are larger, to be worth handing over.
constexpr std::size_t kWeightAlone = 4096;
constexpr std::size_t kWeightShared = 256 << 10;
constexpr std::size_t kFirstSplitBytes = 16 << 10;  // They grow, so a short stream is split too.
constexpr std::size_t kMostSplitBytes = 96 << 10;
constexpr std::size_t kLongestPsbPeriod = 33 << 10;  // That a stream is split at.
constexpr std::size_t kJobsPerWorker = 3;

// What is followed ahead: up to eight segments at perf's default PSB period.
constexpr std::size_t kLeastAhead = 16 << 10;
constexpr std::size_t kMostAhead = 128 << 10;

// What all streams may hold together, when there are many.
constexpr std::size_t kWeightOfAll = 1 << 18;
constexpr std::size_t kInputOfAll = 4 << 20;
constexpr std::size_t kAheadOfAll = 2 << 20;

std::optional<std::size_t> FindPsbFrom(ByteSpan bytes, std::size_t from) {
  const auto found = pt::FindPsb(bytes.subspan(std::min(from, bytes.size())));
  return found ? std::optional(from + *found) : std::nullopt;
}

}  // namespace

void SharedStreamState::Recycle(pt::Decoded buffer) {
  buffer.Clear();
  if (spare.size() <= kJobsPerWorker * workers.count()) spare.push_back(std::move(buffer));
}

Result<TraceStream::Outcome> TraceStream::Next(pt::Decoded& out) {
  out.Clear();
  buffer_.DropBefore(jobs_.empty() ? state_.offset : jobs_.front()->input_offset);
  if (blocked_at_ == shared_.known_until) return Outcome::kNeedsRecords;
  if (starved_at_ == buffer_.version()) return Outcome::kNeedsBytes;
  if (at_break_) {
    const auto next = buffer_.TakeBreak();
    if (!next) return Outcome::kNeedsBytes;
    at_break_ = false;
    owner_ = next->owner.tid != -1 ? next->owner : owner_;
    state_.offset = next->offset;
    state_.Restart(shared_.config, next->reference);
    state_.search = next->search;
    if (next->offset != 0) return Outcome::kBreak;
  }
  if (jobs_.empty()) AUXREEL_TRY(AddJob(state_.offset, std::nullopt));
  AUXREEL_TRY(RunAhead());

  Job& job = *jobs_.front();
  if (blocked_at_) Prepare(job);
  blocked_at_.reset();
  shared_.workers.Finish(job);
  if (std::exchange(job.join_offset, std::nullopt) && !Join(job)) {
    job.out.Clear();
    job.state = state_;
    Prepare(job);
    shared_.workers.Finish(job);
  }
  state_ = job.state;
  std::swap(out, job.out);

  if (job.stop == Stop::kNeedsRecords) blocked_at_ = job.context.known_until;
  if (job.stop == Stop::kFull) {
    Prepare(job);
    shared_.workers.Start(job);
  } else if (job.stop == Stop::kAfterPsb) {
    shared_.Recycle(std::move(job.out));
    jobs_.pop_front();
  } else if (job.stop == Stop::kNeedsBytes) {
    OnInputUsedUp(job);
  }
  return Outcome::kDecoded;
}

PerfTime TraceStream::earliest() const {
  const bool follows = state_.position.tracing && state_.shown.ticks != 0;
  return shared_.config.PerfTimeOf(follows ? state_.shown : state_.awaited);
}

Result<> TraceStream::AddJob(std::uint64_t from, std::optional<std::uint64_t> join_offset) {
  const std::size_t lead_in = join_offset.value_or(from) - from;
  const std::size_t split = std::clamp<std::size_t>(from / 8, kFirstSplitBytes, kMostSplitBytes);
  const std::size_t size =
      Splits() ? lead_in + split + kLongestPsbPeriod
               : std::clamp<std::size_t>(kInputOfAll / shared_.active, 4 << 10, 4 * kMostAhead);
  auto job = std::make_unique<Job>();
  AUXREEL_ASSIGN(job->input, buffer_.Read(from, std::max(size, least_input_)));
  job->input_offset = from;
  job->limits.input_id = ++shared_.jobs_made;
  job->join_offset = join_offset;
  if (join_offset) {
    job->state.offset = from;
    job->state.Restart(shared_.config, std::max(state_.clock.now(), job->input.reference));
  } else {
    job->state = state_;
  }
  if (const auto psb = Splits() ? FindPsbFrom(job->input.bytes, lead_in + split) : std::nullopt) {
    job->limits.stop_offset = from + *psb;
  }
  if (!shared_.spare.empty()) {
    job->out = std::move(shared_.spare.back());
    shared_.spare.pop_back();
  }
  Prepare(*job);
  shared_.workers.Start(*job);
  jobs_.push_back(std::move(job));
  return {};
}

Result<> TraceStream::RunAhead() {
  const std::size_t share = kJobsPerWorker * shared_.workers.count() / shared_.active;
  while (jobs_.size() < share && jobs_.back()->limits.stop_offset != UINT64_MAX) {
    const Job& last = *jobs_.back();
    const std::uint64_t join_offset = last.limits.stop_offset;
    std::size_t from = join_offset - last.input_offset;
    if (shared_.config.has_cyc) {
      // PSB+ does not tell the rate of cycles: start a PSB earlier, and learn it on the way.
      const std::size_t join = from;
      for (auto psb = FindPsbFrom(last.input.bytes, 0); psb && *psb < join;
           psb = FindPsbFrom(last.input.bytes, *psb + pt::kPsbSize)) {
        from = *psb;
      }
    }
    AUXREEL_TRY(AddJob(last.input_offset + from, join_offset));
  }
  return {};
}

void TraceStream::Prepare(Job& job) {
  job.context = {.tasks = &shared_.tasks,
                 .timeline = timeline_,
                 .owner = owner_,
                 .reference = job.input.reference,
                 .live = shared_.live,
                 .known_until = shared_.known_until};
  const std::size_t most = shared_.workers.count() > 1 ? kWeightShared : kWeightAlone;
  job.limits.weight = std::clamp<std::size_t>(kWeightOfAll / shared_.active, 256, most);
  const std::size_t ahead = std::min(kAheadOfAll / shared_.active, kMostAhead);
  job.limits.ahead = ahead < kLeastAhead ? 0 : ahead;
}

bool TraceStream::Join(Job& job) {
  if (!job.at_join || !state_.EquivalentTo(*job.at_join, shared_.config)) return false;
  const std::uint64_t uncounted = (state_.retired - state_.retired_at_branch) -
                                  (job.at_join->retired - job.at_join->retired_at_branch);
  if (job.out.branches().empty()) {
    job.state.retired_at_branch -= uncounted;
  } else {
    job.out.AddToFirstBranch(uncounted);
  }
  return true;
}

void TraceStream::OnInputUsedUp(const Job& job) {
  at_break_ = job.input.ends_here;
  if (job.input.is_all && !at_break_) starved_at_ = job.input.version;
  const bool stuck = state_.offset == job.input_offset;
  least_input_ = stuck && !job.input.is_all ? 2 * job.input.bytes.size() : 0;
  DropJobs();
}

void TraceStream::DropJobs() {
  for (const auto& job : jobs_) {
    shared_.workers.Withdraw(*job);
    shared_.Recycle(std::move(job->out));
  }
  jobs_.clear();
}

bool TraceStream::Splits() const {
  return shared_.workers.count() > 1 && pt::Splittable(shared_.config) &&
         shared_.active < kJobsPerWorker * shared_.workers.count();
}

}  // namespace auxreel
