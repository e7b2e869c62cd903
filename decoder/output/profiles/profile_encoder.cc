#include "decoder/output/profiles/profile_encoder.h"

#include <algorithm>
#include <utility>

#include "decoder/output/views/formats.h"
#include "decoder/pipeline/sample_kind.h"
#include "decoder/profile/arrange.h"
#include "decoder/profile/interval_cutter.h"
#include "decoder/profile/stack_collector.h"

namespace auxreel {
namespace {

constexpr std::chrono::seconds kDefaultStreamInterval{1};
constexpr auto kOverloadGaps = static_cast<std::size_t>(GapCause::kOverload);

Weight WeightOfStream(const OutputOptions& options) {
  return ParseWeight(options.cost).value_or(Weight::kCpu);
}

ViewOptions ViewOfStream(const EventFilter& filter) {
  return {.code = {.dsos = filter.dsos, .symbols = filter.symbols},
          .threads = {.pids = filter.pids, .tids = filter.tids, .comms = filter.comms}};
}

class LineSink final : public ByteSink {
 public:
  Result<> Write(ByteSpan more) override {
    Append(bytes, more);
    return {};
  }

  Bytes bytes;
};

class ProfileEncoder final : public Encoder {
 public:
  ProfileEncoder(const OutputOptions& options, const EventFilter& filter, Reader& reader,
                 ByteSink& sink)
      : weight_(WeightOfStream(options)),
        sink_(sink),
        ledger_(reader.ledger()),
        overloads_(ledger_.gaps[kOverloadGaps]),
        analysis_(reader.tasks(), reader.symbols(), reader.ledger(), ViewOfStream(filter)),
        collector_(analysis_.Add<StackCollector>(FrameDetail::kNames)),
        events_(MakeFilter({.events = filter.events}, reader.tasks(), reader.symbols(), analysis_)),
        cutter_(reader, options.interval.value_or(kDefaultStreamInterval),
                IntervalCutter::Phase::kFromNow, *events_,
                [this](const DateSpan& dates) { EndInterval(dates); }) {}

  void OnSession(const Session& session) override { cutter_.OnSession(session); }
  void OnSideband(const SidebandEvent& event) override { cutter_.OnSideband(event); }
  void OnSample(const SampleEvent& event) override { cutter_.OnSample(event); }
  void OnBranches(const BranchRun& run) override { cutter_.OnBranches(run); }
  void OnGap(const Gap& gap) override {
    ++chunk_.gaps;
    // The recording's ledger has no entry for what only this stream went without.
    const std::uint64_t overloads = ledger_.gaps[kOverloadGaps];
    if (std::exchange(overloads_, overloads) == overloads && gap.cause == GapCause::kOverload) {
      skipped_.Count(gap);
    }
    cutter_.OnGap(gap);
  }
  Result<> Flush() override {
    return cutter_.Flush().and_then([&] { return written_; });
  }
  void EndOfEvents() override { std::ignore = analysis_.Finish(ledger_); }

  [[nodiscard]] const EncodedChunk& chunk() const override { return chunk_; }
  [[nodiscard]] Bytes Preamble() const override { return {}; }
  [[nodiscard]] Bytes TaskState() const override { return {}; }

  [[nodiscard]] Bytes EncodeGap(const Gap& gap) const override {
    const Date now = cutter_.SoFar().start;
    return Line("gap", {}, {now, now}, [&](JsonWriter& json) {
      json.Word("cause", NameOf(gap.cause));
      json.Number("count", gap.count);
    });
  }

  [[nodiscard]] EncodedChunk InEndMarker() const override {
    return {EventsIn(collector_.Peek()), chunk_.gaps};
  }

  // The interval goes on for the other readers, so it is shown as it stands.
  [[nodiscard]] Bytes EncodeEnd(std::uint64_t samples, std::uint64_t gaps, std::string_view reason,
                                LossLedger /*losses*/) const override {
    return Line("end", collector_.Peek(), cutter_.SoFar(), [&](JsonWriter& json) {
      json.Number("samples", samples);
      json.Number("gaps", gaps);
      if (!reason.empty()) json.Text("reason", reason);
    });
  }

 private:
  static std::uint64_t EventsIn(const StackProfile& stacks) {
    return stacks.coverage.samples + stacks.coverage.trace.branches;
  }

  void EndInterval(const DateSpan& dates) {
    const StackProfile stacks = collector_.Take();
    chunk_.samples = EventsIn(stacks);
    if (written_) written_ = sink_.Write(Line("profile", stacks, dates, [](JsonWriter&) {}));
    chunk_ = {};
    skipped_ = {};
  }

  Bytes Line(std::string_view type, const StackProfile& stacks, const DateSpan& dates,
             const std::function<void(JsonWriter&)>& add_members) const {
    Coverage coverage = stacks.coverage;
    coverage.SetDates(dates);
    coverage.losses.gaps[kOverloadGaps] += skipped_.gaps[kOverloadGaps];
    coverage.losses.dropped_samples += skipped_.dropped_samples;
    RoutineStore routines;
    LineSink line;
    ChunkWriter out(line);
    ReportOptions options;
    options.first_members = [&](JsonWriter& json) {
      json.Word("type", type);
      WriteDates(json, dates);
      add_members(json);
    };
    WriteReportJson(ArrangeProfiles(stacks, weight_, routines), coverage, options, out);
    std::ignore = out.Flush();
    return std::move(line.bytes);
  }

  const Weight weight_;
  ByteSink& sink_;
  const LossLedger& ledger_;
  std::uint64_t overloads_;
  LossLedger skipped_;  // In this interval.
  Analysis analysis_;
  StackCollector& collector_;
  std::unique_ptr<EventSink> events_;
  IntervalCutter cutter_;
  EncodedChunk chunk_;
  Result<> written_;
};

}  // namespace

Result<> CheckProfileOptions(const OutputOptions& options) {
  if (options.format != OutputFormat::kProfile) {
    if (!options.interval && options.cost.empty()) return {};
    return Fail(
        ErrorKind::kUsage,
        "`interval` and `cost` are for the format `profile`.\nAsk for that, or leave them out.");
  }
  if (options ==
      OutputOptions{.format = options.format, .interval = options.interval, .cost = options.cost})
    return {};
  return Fail(ErrorKind::kUsage,
              "a profile has no single events to show sideband, insn, disasm, ipc or srcline "
              "on.\nLeave them out.");
}

Result<> CheckProfileFits(const OutputOptions& options, const Session& session) {
  const bool traced = std::ranges::any_of(session.events, [](const EventInfo& event) {
    return KindOf(event.attr) == SampleKind::kBranch;
  });
  const Weight weight = WeightOfStream(options);
  if (traced || weight == Weight::kCpu || weight == Weight::kCount) return {};
  return Fail(ErrorKind::kUsage,
              "--cost {} needs a trace, and this recording has only samples.\nLeave it out.",
              options.cost);
}

std::unique_ptr<Encoder> MakeProfileEncoder(const OutputOptions& options, const EventFilter& filter,
                                            Reader& reader, ByteSink& sink) {
  return std::make_unique<ProfileEncoder>(options, filter, reader, sink);
}

}  // namespace auxreel
