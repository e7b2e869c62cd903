#include "decoder/pipeline/trace_decoding.h"

#include <algorithm>

namespace auxreel {
namespace {

// How far back the trace in a snapshot or an AUX sample may reach and still find its task state.
constexpr std::uint64_t kLookBackNs = 10'000'000'000;

pt::Config MakeConfig(const TraceRecording& recording, const DecodeOptions& options) {
  pt::Config config = MakeDecoderConfig(recording, options.itrace, options.ipc);
  config.resume_early = options.resume_early;
  config.bare = options.bare;
  config.engine = options.engine;
  config.function_extent = options.function_extent;
  config.time_marks = options.function_extent && options.time_marks && config.time;
  config.counts = options.counts != nullptr;
  config.counts_indirect_jumps = config.counts && options.counts->WantsIndirectJumps();
  return config;
}

}  // namespace

TraceDecoding::TraceDecoding(const TraceRecording& recording, const DecodeOptions& options,
                             ImageStore& images, const TaskTable& present,
                             EventDispatcher& dispatcher)
    : info_(*recording.session.pt),
      traces_kernel_(!recording.event.attr.exclude_kernel),
      dispatcher_(dispatcher),
      config_(MakeConfig(recording, options)),
      ahead_(images),
      workers_(std::max(options.jobs, 1U), config_, config_.time ? ahead_ : present,
               options.cache_bytes),
      shared_{config_, config_.time ? ahead_ : present, workers_},
      synthesizer_(recording, options.itrace, config_, dispatcher),
      counts_(config_.counts
                  ? std::make_unique<CountCollector>(present, *options.counts, workers_.count())
                  : nullptr),
      merger_(shared_, synthesizer_, dispatcher, counts_.get(), options.gaps_between_snapshots) {}

Result<> TraceDecoding::AddChunk(const AuxChunk& chunk, bool stored) {
  using enum TraceBuffer::Kind;
  shared_.live = !stored;
  if (info_.snapshot && !config_.time) snapshots_.insert(chunk.stream);
  const TraceBuffer::Kind whole = stored ? kStored : kLive;
  return Add(chunk,
             {.tid = chunk.cpu == -1 || info_.switches == SwitchSource::kNone ? chunk.tid : -1},
             info_.snapshot ? kOverlapping : whole);
}

void TraceDecoding::DropChunk(const AuxChunk& chunk, bool wanted) {
  Wake(chunk).Cut(wanted ? pt::PsbSearch::kAfterGap : pt::PsbSearch::kIntended);
}

Result<> TraceDecoding::Add(const AuxChunk& chunk, pt::Thread owner, TraceBuffer::Kind kind) {
  return Wake(chunk).Add(chunk, owner, kind);
}

// The buffer of the chunk's stream, which is about to change.
TraceBuffer& TraceDecoding::Wake(const AuxChunk& chunk) {
  Lane& lane = LaneOf(chunk.stream, chunk.cpu);
  if (chunk.cpu == -1) lanes_by_tid_.emplace(chunk.tid, chunk.stream);
  orphans_.erase(chunk.stream);
  if (config_.time) merger_.Activate(lane);
  return lane.stream.buffer();
}

TraceDecoding::Lane& TraceDecoding::LaneOf(std::uint32_t number, std::int32_t cpu) {
  const bool follows_switches = cpu != -1 && config_.time;
  Lane& lane =
      lanes_.try_emplace(number, number, shared_, follows_switches ? &timelines_[cpu] : nullptr)
          .first->second;
  lane.cpu = cpu;
  return lane;
}

TraceDecoding::Lane* TraceDecoding::LaneOfEvent(std::uint64_t id) {
  const EventInstance* instance = dispatcher_.session().events.FindInstance(id);
  if (instance == nullptr || instance->buffer < 0) return nullptr;
  return &LaneOf(static_cast<std::uint32_t>(instance->buffer), info_.per_cpu ? instance->cpu : -1);
}

Result<> TraceDecoding::LookAhead(const EventInfo& event, Record record) {
  if (!config_.time) return {};
  if (record.type() == PERF_RECORD_SAMPLE) {
    const bool may_switch =
        info_.switches == SwitchSource::kSchedSwitch && event.attr.type == PERF_TYPE_TRACEPOINT;
    if (!may_switch && !event.attr.Has(PERF_SAMPLE_AUX)) return {};
    const auto sample = ParseSample(event.attr, record);
    if (sample && may_switch) FollowSchedSwitch(event, *sample);
    return sample ? AddSampledTrace(*sample) : Result<>();
  }
  const auto sideband = ParseSideband(event.attr, record);
  if (!sideband) return {};
  ahead_.Apply(*sideband);
  FollowSwitches(*sideband);
  const auto* map = std::get_if<MmapRecord>(&sideband->body);
  const bool sees_every_switch =
      info_.switches == SwitchSource::kCpuWide || info_.switches == SwitchSource::kSchedSwitch;
  if (map != nullptr && map->path.starts_with("[kernel") && traces_kernel_ && info_.per_cpu &&
      sees_every_switch) {
    config_.switch_address = ahead_.KernelSymbolAddress("__switch_to").value_or(0);
  }
  return {};
}

Result<> TraceDecoding::AddSampledTrace(const Sample& sample) {
  if (sample.aux.empty()) return {};
  has_aux_samples_ = true;
  dispatcher_.ledger().trace_bytes += sample.aux.size();
  const Lane* lane = LaneOfEvent(sample.id);
  const std::int32_t cpu = info_.per_cpu ? sample.cpu : -1;
  const AuxChunk chunk{.stream = lane != nullptr
                                     ? lane->number
                                     : static_cast<std::uint32_t>(cpu != -1 ? cpu : sample.tid),
                       .cpu = lane != nullptr ? lane->cpu : cpu,
                       .tid = sample.tid,
                       .reference = info_.time ? info_.time->ToTsc(sample.time) : Tsc{},
                       .bytes = TraceBytes(Bytes(sample.aux.begin(), sample.aux.end()))};
  AUXREEL_TRY(Add(chunk, {sample.pid, sample.tid}, TraceBuffer::Kind::kOverlapping));
  if (config_.time) return {};
  Lane& sampled = LaneOf(chunk.stream, chunk.cpu);
  sampled.stream.set_owner({sample.pid, sample.tid});
  return DrainAll(sampled);
}

void TraceDecoding::FollowSwitches(const Sideband& sideband) {
  const SampleId& id = sideband.id;
  if (!info_.per_cpu || id.cpu < 0) return;
  if (const auto* start = std::get_if<ItraceStartRecord>(&sideband.body)) {
    AddSlice(id.cpu, {id.time, start->pid, start->tid});
  } else if (const auto* change = std::get_if<SwitchRecord>(&sideband.body)) {
    if (!change->out) {
      AddSlice(id.cpu, {id.time, id.pid, id.tid});
    } else if (change->cpu_wide) {
      AddSlice(id.cpu, {id.time, change->other_pid, change->other_tid, /*announced=*/true});
    }
  }
}

void TraceDecoding::FollowSchedSwitch(const EventInfo& event, const Sample& sample) {
  if (!tracepoints_) tracepoints_.emplace(dispatcher_.session().tracing_data);
  const Tracepoint* tracepoint = tracepoints_->Find(event.attr);
  if (tracepoint == nullptr || tracepoint->name() != "sched:sched_switch") return;
  const TracepointField* field = tracepoint->Field("next_pid");
  if (const auto next = field != nullptr ? field->Number(sample.raw) : std::nullopt) {
    AddSlice(sample.cpu, {sample.time, -1, static_cast<std::int32_t>(*next), /*announced=*/true});
  }
}

void TraceDecoding::AddSlice(std::int32_t cpu, CpuTimeline::TimeSlice slice) {
  LastCpu& last = last_cpus_[slice.tid];
  if (std::exchange(last.cpu, cpu) != cpu) ++last.migrations;
  slice.migrations = last.migrations;
  timelines_[cpu].Add(slice);
}

void TraceDecoding::NoteThreadOnCpu(const Sideband& sideband) {
  pt::Thread thread{sideband.id.pid, sideband.id.tid};
  if (const auto* start = std::get_if<ItraceStartRecord>(&sideband.body)) {
    thread = {start->pid, start->tid};
  } else if (!std::holds_alternative<SwitchRecord>(sideband.body)) {
    return;
  }
  // A thread that has exited has no ids, and the idle task has no user space.
  if (thread.tid <= 0 || sideband.id.cpu < 0) return;
  pt::Thread& common = common_threads_.try_emplace(sideband.id.cpu, thread).first->second;
  if (common.tid != thread.tid) common.tid = -1;
  if (common.pid != thread.pid) common.pid = -1;
}

Result<> TraceDecoding::OnDelivered(const Sideband& sideband, Record record) {
  synthesizer_.OnRecord(record, sideband.id);
  if (info_.snapshot && !config_.time) NoteThreadOnCpu(sideband);
  if (const auto* counter = std::get_if<AuxOutputHwIdRecord>(&sideband.body)) {
    if (Lane* lane = LaneOfEvent(sideband.id.id)) lane->pebs_ids[counter->hw_id] = sideband.id.id;
  }
  if (const auto* exit = std::get_if<ExitRecord>(&sideband.body)) {
    for (const std::uint32_t number : LanesOf(exit->tid)) {
      if (!config_.time) AUXREEL_TRY(DrainAll(lanes_.at(number)));
    }
    exits_.emplace_back(sideband.id.time, exit->tid);
  }
  if (counts_) counts_->BeforeRecord(sideband);
  // An AUX record says who wrote which bytes, and that they have all run by now.
  const auto* aux = std::get_if<AuxRecord>(&sideband.body);
  if (aux == nullptr || config_.time) return {};
  Lane* lane = LaneOfEvent(sideband.id.id);
  if (lane == nullptr || info_.snapshot) return {};
  if (info_.per_cpu) lane->stream.set_owner({sideband.id.pid, sideband.id.tid});
  lane->stream.buffer().ShowUpTo(aux->offset + aux->size);
  return merger_.Drain(*lane);
}

Result<> TraceDecoding::OnDelivered(const Attr& recorded, SampleEvent& event) {
  if (event.record) synthesizer_.OnRecord(event.record, event.sample);
  if (!config_.time && !event.shares_record) AUXREEL_TRY(AddSampledTrace(event.sample));
  if (recorded.type != info_.pmu_type) synthesizer_.AddHistory(recorded, event);
  return {};
}

Result<> TraceDecoding::DrainAll(Lane& lane) {
  const auto common = common_threads_.find(lane.cpu);
  if (snapshots_.erase(lane.number) > 0 && common != common_threads_.end()) {
    lane.stream.set_owner(common->second);
  }
  lane.stream.buffer().ShowAll();
  return merger_.Drain(lane);
}

Result<> TraceDecoding::DeliverLiveSnapshots() {
  while (shared_.live && !snapshots_.empty()) {
    AUXREEL_TRY(DrainAll(lanes_.at(*snapshots_.begin())));
  }
  return {};
}

Result<> TraceDecoding::Resume(PerfTime time) {
  shared_.known_until = config_.time ? time : kEndOfTime;
  // Only at its stream's end does a lane tell of trace that it was still seeking a PSB in.
  for (const std::uint32_t number : orphans_) {
    Lane& lane = lanes_.at(number);
    if (!lane.active && !lane.stream.buffer().is_cut()) End(lane);
    if (!config_.time) AUXREEL_TRY(DrainAll(lane));
  }
  return merger_.Resume();
}

void TraceDecoding::Pause(PerfTime delivered) {
  workers_.Quiesce();
  if (counts_) counts_->BeforeForgetting(delivered);
  if (info_.snapshot || has_aux_samples_) delivered.ns -= std::min(delivered.ns, kLookBackNs);
  ahead_.Forget(delivered);
  for (auto& [cpu, timeline] : timelines_) timeline.Forget(delivered);
  for (; !exits_.empty() && exits_.front().first <= delivered; exits_.pop_front()) {
    const std::int32_t tid = exits_.front().second;
    synthesizer_.OnExit(tid);
    last_cpus_.erase(tid);
    for (const std::uint32_t number : LanesOf(tid)) {
      orphans_.insert(number);
      lanes_by_tid_.erase({tid, number});
    }
  }
  std::erase_if(orphans_, [&](std::uint32_t number) {
    Lane& lane = lanes_.at(number);
    return !lane.active && lane.stream.buffer().is_cut() && !snapshots_.contains(number) &&
           lanes_.erase(number) > 0;
  });
}

std::vector<std::uint32_t> TraceDecoding::LanesOf(std::int32_t tid) const {
  std::vector<std::uint32_t> numbers;
  for (auto own = lanes_by_tid_.lower_bound({tid, 0});
       own != lanes_by_tid_.end() && own->first == tid; ++own) {
    if (lanes_.contains(own->second)) numbers.push_back(own->second);
  }
  return numbers;
}

void TraceDecoding::Close() {
  for (auto& [number, lane] : lanes_) End(lane);
}

void TraceDecoding::End(Lane& lane) {
  lane.stream.buffer().Cut(pt::PsbSearch::kUnannounced);
  if (config_.time) merger_.Activate(lane);
}

Result<> TraceDecoding::Finish() {
  for (auto& [number, lane] : lanes_) {
    if (!config_.time) AUXREEL_TRY(DrainAll(lane));
  }
  if (counts_) counts_->Flush();
  return {};
}

}  // namespace auxreel
