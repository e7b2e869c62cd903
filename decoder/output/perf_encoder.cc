#include "decoder/output/perf_encoder.h"

#include <sys/mman.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "base/avx2.h"
#include "decoder/archive/name_carrier.h"
#include "decoder/output/branch_stamp.h"
#include "decoder/output/chunk_writer.h"
#include "decoder/pipeline/sample_kind.h"
#include "decoder/program/image_store.h"
#include "decoder/trace/task_table.h"
#include "proto/perfdata/attrs.h"

namespace auxreel {
namespace {

// They are read twice, and so must fit the first-level cache.
constexpr std::size_t kBranchesAtOnce = 256;

Session WithoutTrace(Session session) {
  session.pt.reset();
  session.other_auxtrace_info.clear();
  return session;
}

// /proc and older kernels give a file's inode, which means nothing on another host or another day.
// A file that is only found on disk after the recording is no evidence of what ran.
std::optional<Sideband> WithBuildId(const TaskTable& tasks, const Sideband& sideband) {
  const auto* record = std::get_if<MmapRecord>(&sideband.body);
  if (record == nullptr || record->build_id.size != 0 || !tasks.images().opener().live() ||
      !(record->path.starts_with('/') || record->path.starts_with(kKernelName))) {
    return std::nullopt;
  }
  const auto mapping = tasks.MappingAt(record->pid, record->start);
  if (!mapping || !mapping->executable) return std::nullopt;
  MmapRecord identified = *record;
  identified.build_id = tasks.images().BuildIdOf(*mapping->image);
  if (identified.build_id.size == 0) return std::nullopt;
  return Sideband{identified, sideband.id, sideband.cpu_mode};
}

// A program may copy its text to other memory at the same address, as for huge pages. The task
// table then keeps the file there, and these records make every reader do the same.
std::vector<Sideband> FileTextUnder(const TaskTable& tasks, const Sideband& sideband) {
  std::vector<Sideband> records;
  const auto* memory = std::get_if<MmapRecord>(&sideband.body);
  if (memory == nullptr || memory->pid < 0 || IsGuestMode(sideband.cpu_mode)) return records;
  for (std::uint64_t at = memory->start; at - memory->start < memory->size;) {
    const auto mapping = tasks.MappingAt(memory->pid, at);
    if (!mapping || mapping->end <= at) break;
    at = mapping->end;
    MmapRecord text = mapping->image->record();
    if (mapping->image->kind() != Image::Kind::kFile || text.path == memory->path) continue;
    text.pid = memory->pid;
    text.tid = memory->tid;
    text.start = mapping->start;
    text.size = mapping->end - mapping->start;
    text.file_offset = mapping->file_offset;
    text.prot = PROT_READ | PROT_EXEC;
    records.push_back({text, sideband.id, sideband.cpu_mode});
  }
  return records;
}

// Turns events into kernel records, for `Base`, which is an EventSink. Its Write() takes the
// chunks.
template <typename Base>
class RecordEncoder : public Base, protected ByteSink {
 public:
  RecordEncoder(const TaskTable& tasks, Symbolizer* symbols)
      : tasks_(tasks),
        names_(symbols != nullptr ? std::make_unique<NameCarrier>(tasks, *symbols) : nullptr),
        records_(*this) {}

  void OnSideband(const SidebandEvent& event) override {
    const SidebandBody& body = event.sideband.body;
    if (std::holds_alternative<AuxRecord>(body) ||
        std::holds_alternative<ItraceStartRecord>(body) ||
        std::holds_alternative<AuxOutputHwIdRecord>(body)) {
      return;
    }
    const std::optional<Sideband> identified = WithBuildId(tasks_, event.sideband);
    if (event.record && !identified) {
      records_.buffer().Put(AsText(event.record.bytes()));
    } else {
      Bytes record;
      AppendMadeUp(identified.value_or(event.sideband), record);
      records_.buffer().Put(AsText(record));
    }
    for (const Sideband& text : FileTextUnder(tasks_, event.sideband)) {
      Bytes record;
      AppendMadeUp(WithBuildId(tasks_, text).value_or(text), record);
      records_.buffer().Put(AsText(record));
    }
    records_.AddedOther();
    round_open_ = true;
  }

  void OnSample(const SampleEvent& event) final {
    if (names_) names_->Note(event.sample);
    if (!event.shares_record) PutSample(event);
    records_.AddedSamples();
    round_open_ = true;
  }

  void OnBranches(const BranchRun& run) final {
    std::optional<BranchStamp>& stamp = stamps_[run.event];
    if (!stamp) stamp.emplace(session_->events[run.event], CpuHasAvx2());
    stamp->SetThread(run);
    for (std::span<const Branch> rest = run.branches; !rest.empty();) {
      const std::size_t room = ChunkWriter::kChunkSize - records_.buffer().size();
      // A chunk, and so its names, must end at the same branch however -j has cut the runs.
      const std::size_t count =
          std::min({rest.size(), (room - 1) / stamp->record_size() + 1, kBranchesAtOnce});
      if (names_) names_->Note(run.pid, rest.first(count));
      stamp->Stamp(rest.first(count), records_.buffer());
      records_.AddedSamples(count);
      rest = rest.subspan(count);
    }
    round_open_ = true;
  }

 protected:
  void SetSession(const Session& session) {
    session_ = WithoutTrace(session);
    stamps_.assign(session.events.size(), std::nullopt);
  }

  // Id 0 makes it a record of the first event.
  void AppendMadeUp(Sideband sideband, Bytes& out) const {
    if (!session_ || session_->events.size() == 0) return;
    sideband.id.id = sideband.id.stream_id = 0;
    AppendSideband(session_->events[0].attr, sideband, out);
  }

  // Whether anything has been written since the last call.
  bool CloseRound() { return std::exchange(round_open_, false); }

  // What a reader of the output will find, beside the losses that only the source knows of.
  [[nodiscard]] LossLedger Totals(LossLedger summary) const {
    summary.samples = records_.samples();
    return summary;
  }

  [[nodiscard]] const TaskTable& tasks() const { return tasks_; }
  [[nodiscard]] NameCarrier* names() const { return names_.get(); }
  [[nodiscard]] const std::optional<Session>& session() const { return session_; }
  [[nodiscard]] ChunkWriter& records() { return records_; }
  [[nodiscard]] const ChunkWriter& records() const { return records_; }

 private:
  void PutSample(const SampleEvent& event) {
    OutputBuffer& out = records_.buffer();
    if (event.record) {
      const ByteSpan record = event.record.bytes();
      if (event.sample.branch_counters.empty()) return out.Put(AsText(record));
      return out.Put(AsText(WithoutBranchCounters(session_->events, record)));
    }
    const EventInfo& info = session_->events[event.event];
    Sample sample = event.sample;
    sample.branch_counters = {};
    if (sample.id == 0 && !info.instances.empty()) {
      sample.id = sample.stream_id = info.instances.front().id;
    }
    const std::uint32_t flags = event.flags;
    if (KindOf(info.attr) == SampleKind::kBranch) sample.raw = std::as_bytes(std::span(&flags, 1));
    const std::size_t size = SampleSize(info.attr, sample);
    WriteSample(info.attr, sample, std::as_writable_bytes(std::span(out.Reserve(size), size)));
    out.Commit(size);
  }

  const TaskTable& tasks_;
  const std::unique_ptr<NameCarrier> names_;
  ChunkWriter records_;
  std::optional<Session> session_;
  std::vector<std::optional<BranchStamp>> stamps_;  // By event.
  bool round_open_ = false;
};

class StreamEncoder final : public RecordEncoder<Encoder> {
 public:
  StreamEncoder(const TaskTable& tasks, Symbolizer& symbols, ByteSink& sink)
      : RecordEncoder(tasks, &symbols), sink_(sink) {}

  void OnSession(const Session& grown) override {
    // A Preamble() taken during that Write() must not yet hold the news, which follows it.
    static_cast<void>(records().Flush());
    const std::optional<Session> known = session();
    SetSession(grown);
    records().SendEssential(known ? PipeSessionUpdate(*known, *session())
                                  : PipePreamble(*session()));
  }

  void OnGap(const Gap& gap) override {
    records().buffer().Put(AsText(EncodeGap(gap)));
    records().AddedGap();
  }

  void OnTrigger(const Trigger& trigger) override {
    Bytes record;
    AppendOwnRecords(OwnKind::kTrigger, EncodeTrigger(trigger), record);
    records().buffer().Put(AsText(record));
    records().AddedOther();
  }

  Result<> Flush() override {
    if (CloseRound()) {
      Bytes marker;
      AppendEndOfRound(marker);
      records().buffer().Put(AsText(marker));
    }
    return records().Flush();
  }

  Result<> Finish(const LossLedger& summary) override {
    Bytes marker;
    AppendEndMarker(Totals(summary), marker);
    records().buffer().Put(AsText(marker));
    return records().Flush();
  }

  [[nodiscard]] const EncodedChunk& chunk() const override { return records().chunk(); }

  [[nodiscard]] Bytes Preamble() const override {
    if (!session()) return {};
    Bytes bytes = PipePreamble(*session());
    Append(bytes, TaskState());
    return bytes;
  }

  [[nodiscard]] Bytes TaskState() const override {
    Bytes bytes;
    for (const Sideband& sideband : tasks().Preamble()) {
      AppendMadeUp(WithBuildId(tasks(), sideband).value_or(sideband), bytes);
    }
    // That reader lacks the names too. It needs only those that are mentioned from here on.
    names()->Forget();
    return bytes;
  }

  [[nodiscard]] Bytes EncodeGap(const Gap& gap) const override {
    Bytes bytes;
    if (session()) AppendGap(*session(), gap, bytes);
    return bytes;
  }

  [[nodiscard]] Bytes EncodeEnd(std::uint64_t samples, std::uint64_t /*gaps*/,
                                std::string_view /*reason*/, LossLedger losses) const override {
    Bytes bytes;
    losses.samples = samples;
    AppendEndMarker(losses, bytes);
    return bytes;
  }

 private:
  // A chunk and its names are one Write(), so that a reader gets both or neither.
  Result<> Write(ByteSpan chunk) override {
    Bytes joined;
    AUXREEL_TRY(names()->Drain([&](OwnKind kind, ByteSpan payload) {
      AppendOwnRecords(kind, payload, joined);
      return Result<>();
    }));
    if (joined.empty()) return sink_.Write(chunk);
    Append(joined, chunk);
    return sink_.Write(joined);
  }

  ByteSink& sink_;
};

// The writer keeps its first error and gives it again, so only Flush() and Finish() look.
class FileEncoder final : public RecordEncoder<EventSink> {
 public:
  FileEncoder(PerfDataWriter& writer, const TaskTable& tasks, Symbolizer* symbols)
      : RecordEncoder(tasks, symbols), writer_(writer) {}

  void OnSideband(const SidebandEvent& event) override {
    RecordEncoder::OnSideband(event);
    if (!std::holds_alternative<MmapRecord>(event.sideband.body)) return;
    const Sideband sideband = WithBuildId(tasks(), event.sideband).value_or(event.sideband);
    const auto& record = std::get<MmapRecord>(sideband.body);
    if (record.build_id.size == 0) return;
    const std::string_view path = record.path.starts_with(kKernelName) ? kKernelName : record.path;
    writer_.AddBuildId({std::string(path), record.build_id, -1, sideband.cpu_mode});
  }

  void OnSession(const Session& grown) override {
    SetSession(grown);
    if (records().Flush()) static_cast<void>(writer_.SetSession(*session()));
  }

  void OnGap(const Gap& gap) override {
    if (records().Flush()) static_cast<void>(writer_.WriteGap(gap));
  }

  void OnTrigger(const Trigger& trigger) override {
    if (!records().Flush()) return;
    static_cast<void>(writer_.WriteAttachment(OwnKind::kTrigger, EncodeTrigger(trigger)));
  }

  Result<> Flush() override {
    AUXREEL_TRY(records().Flush());
    if (CloseRound()) AUXREEL_TRY(writer_.EndRound());
    return writer_.Flush();
  }

  Result<> Finish(const LossLedger& summary) override {
    AUXREEL_TRY(records().Flush());
    return writer_.Finish(Totals(summary));
  }

 private:
  Result<> Write(ByteSpan chunk) override {
    if (names() != nullptr) {
      AUXREEL_TRY(names()->Drain(
          [&](OwnKind kind, ByteSpan payload) { return writer_.WriteAttachment(kind, payload); }));
    }
    return writer_.WriteRecords(chunk);
  }

  PerfDataWriter& writer_;
};

}  // namespace

std::unique_ptr<Encoder> MakePerfEncoder(const TaskTable& tasks, Symbolizer& symbols,
                                         ByteSink& sink) {
  return std::make_unique<StreamEncoder>(tasks, symbols, sink);
}

std::unique_ptr<EventSink> MakePerfFileEncoder(PerfDataWriter& writer, const TaskTable& tasks,
                                               Symbolizer* symbols) {
  return std::make_unique<FileEncoder>(writer, tasks, symbols);
}

}  // namespace auxreel
