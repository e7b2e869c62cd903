#include "tests/traces/recording.h"

#include <sys/mman.h>
#include <sys/utsname.h>

#include "base/check.h"
#include "proto/perfdata/writer.h"

namespace auxreel::test {
namespace {

constexpr std::uint32_t kPmuType = 8;

}  // namespace

Recording::Recording(const Options& options) : id_field_(options.id_field) {
  // Its code has no build id, and so is looked for only on the host that it names.
  utsname host{};
  uname(&host);
  session_.hostname = host.nodename;
  session_.arch = "x86_64";
  session_.cpu_id = options.cpu_id;
  session_.cpus_available = session_.cpus_online = kStreams;
  session_.pmu_names[kPmuType] = "intel_pt";
  session_.pt = {.pmu_type = kPmuType,
                 .time = TimeConversion{.shift = 10, .mult = 512},
                 .switches = options.switches,
                 .snapshot = options.snapshot,
                 .per_cpu = options.switches != SwitchSource::kNone,
                 .tsc_ctc_numerator = Trace::kTicksPerCrystal,
                 .tsc_ctc_denominator = 1,
                 .max_non_turbo_ratio = Trace::kRatio,
                 .filter = options.filter,
                 .has_event_trace = (options.terms & pt_config::kEventTrace) != 0};
  Attr attr;
  attr.type = kPmuType;
  attr.config = (pt_config::kPassThrough | pt_config::kBranch | pt_config::kTsc | pt_config::kMtc |
                 Trace::kMtcShift << pt_config::kMtcPeriodShift | options.terms) &
                ~options.without_terms;
  attr.sample_period = 1;
  attr.exclude_kernel = !options.kernel;
  attr.context_switch = session_.pt->per_cpu;
  AddEvent(attr, "intel_pt//");
  Add(CommRecord{kPid, kPid, "program"});
}

Recording& Recording::Map(const Program& code, std::int32_t pid, std::uint64_t tsc) {
  const Bytes bytes = code.Assemble();
  const std::string path = folder_.Write(fmt::format("code{}", files_++), AsText(bytes));
  return Add(MmapRecord{.pid = pid,
                        .tid = pid,
                        .start = code.address(),
                        .size = AlignUp(bytes.size(), 4096),
                        .prot = PROT_READ | PROT_EXEC,
                        .flags = MAP_PRIVATE,
                        .path = path},
             tsc, pid);
}

Recording& Recording::Add(const SidebandBody& body, std::uint64_t tsc, std::int32_t tid,
                          std::int32_t cpu, std::size_t event) {
  const std::uint64_t id = IdOf(event, static_cast<std::size_t>(cpu));
  const auto* map = std::get_if<MmapRecord>(&body);
  const bool kernel = map != nullptr ? map->pid == -1
                                     : std::holds_alternative<TextPokeRecord>(body) ||
                                           std::holds_alternative<KsymbolRecord>(body);
  // A switch is between threads of the first process.
  const std::int32_t pid = std::holds_alternative<SwitchRecord>(body) ? kPid : tid;
  AppendSideband(
      session_.events[event].attr,
      {body,
       {pid, tid, TimeOf(tsc), id, id, cpu},
       static_cast<std::uint16_t>(kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER)},
      records_);
  return *this;
}

Recording& Recording::AddTrace(ByteSpan bytes, std::uint32_t stream) {
  const EventInstance& instance = session_.events[0].instances[stream];
  chunks_.push_back({.stream = stream,
                     .cpu = instance.cpu,
                     .tid = instance.tid,
                     .offset = offsets_[stream],
                     .reference = {2 * kStart},
                     .bytes = TraceBytes(Bytes(bytes.begin(), bytes.end()))});
  offsets_[stream] += bytes.size();
  return *this;
}

std::size_t Recording::AddEvent(Attr attr, const std::string& name) {
  const bool per_cpu = session_.pt->per_cpu;
  attr.sample_type |= PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | id_field_;
  if (per_cpu) attr.sample_type |= PERF_SAMPLE_CPU;
  attr.sample_id_all = 1;
  EventInfo event{attr, name};
  for (std::int32_t stream = 0; stream < std::int32_t{kStreams}; ++stream) {
    event.instances.push_back({.id = 100 * (session_.events.size() + 1) + event.instances.size(),
                               .buffer = stream,
                               .cpu = per_cpu ? stream : -1,
                               .tid = per_cpu ? -1 : kPid + stream});
  }
  return session_.events.Add(std::move(event));
}

Recording& Recording::AddSample(std::size_t event, Sample sample, std::uint64_t tsc) {
  if (sample.id == 0) sample.id = IdOf(event);
  if (sample.tid == -1) sample.pid = sample.tid = kPid;
  if (sample.misc == 0) sample.misc = PERF_RECORD_MISC_USER;
  sample.time = TimeOf(tsc);
  AppendSample(session_.events[event].attr, sample, records_);
  return *this;
}

Batch Recording::ToBatch() const {
  return {.session = std::make_shared<const Session>(session_),
          .records = records_,
          .trace = chunks_,
          .records_until = kEndOfTime,
          .trace_until = kEndOfTime};
}

std::string Recording::WriteFile() const {
  std::string path = folder_ / "perf.data";
  const auto writer = PerfDataWriter::Create(path).value();
  AUXREEL_CHECK(writer->WriteBatch(ToBatch()) && writer->Finish({}));
  return path;
}

}  // namespace auxreel::test
