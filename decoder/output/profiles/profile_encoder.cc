#include "decoder/output/profiles/profile_encoder.h"

#include <algorithm>
#include <utility>

#include "decoder/output/views/formats.h"
#include "decoder/pipeline/sample_kind.h"
#include "decoder/profile/arrange.h"
#include "decoder/profile/coverage_sum.h"
#include "decoder/profile/interval_cutter.h"

namespace auxreel {
namespace {

constexpr std::chrono::seconds kDefaultStreamInterval{1};
constexpr auto kOverloadGaps = static_cast<std::size_t>(GapCause::kOverload);

Weight WeightOfStream(const OutputOptions& options) {
  return ParseWeight(options.cost).value_or(Weight::kCpu);
}

ViewOptions ViewOfStream(const OutputOptions& options, const EventFilter& filter) {
  return {.code = {.dsos = filter.dsos, .symbols = filter.symbols},
          .threads = {.pids = filter.pids, .tids = filter.tids, .comms = filter.comms},
          .instructions = WeightOfStream(options) == Weight::kInstructions};
}

class LineSink final : public ByteSink {
 public:
  Result<> Write(ByteSpan more) override {
    Append(bytes, more);
    return {};
  }

  Bytes bytes;
};

// The functions' costs in one interval. They can be looked at before it ends.
class IntervalCosts final : public AnalysisListener {
 public:
  IntervalCosts(Analysis& analysis, Weight weight)
      : analysis_(analysis),
        weight_(weight),
        profiler_(analysis.Add<Profiler>(weight)),
        before_(analysis.coverage()) {}

  std::vector<Profile> SoFar() {
    for (const Profile& more : profiler_.Take(weight_)) {
      auto table = std::ranges::find_if(
          tables_, [&](const auto& each) { return each.profile.event == more.event; });
      if (table == tables_.end()) table = tables_.emplace(more.traced ? tables_.begin() : table);
      table->Add(more, CostsByRoutine(more));
    }
    std::vector<Profile> profiles;
    for (const LiveProfile::Table& table : tables_) {
      Profile& profile = profiles.emplace_back(table.profile);
      profile.flat = true;
      for (const auto& [routine, cost] : table.costs) {
        profile.nodes.push_back({routine, 1, cost.self, cost.total, cost.count});
      }
    }
    return profiles;
  }

  [[nodiscard]] Coverage coverage() const { return CoverageSince(analysis_.coverage(), before_); }

  void StartNext() {
    tables_.clear();
    analysis_.ClearNotes();
    before_ = analysis_.coverage();
  }

 private:
  Analysis& analysis_;
  const Weight weight_;
  Profiler& profiler_;
  std::vector<LiveProfile::Table> tables_;  // By event.
  Coverage before_;
};

Bytes ProfileLine(std::string_view type, std::span<const Profile> profiles, Coverage coverage,
                  const DateSpan& dates, const std::function<void(JsonWriter&)>& add_members) {
  coverage.SetDates(dates);
  LineSink line;
  ChunkWriter out(line);
  ReportOptions options;
  options.first_members = [&](JsonWriter& json) {
    json.Word("type", type);
    WriteDates(json, dates);
    add_members(json);
  };
  WriteReportJson(profiles, coverage, options, out);
  std::ignore = out.Flush();
  return std::move(line.bytes);
}

class ProfileEncoder final : public Encoder {
 public:
  ProfileEncoder(const OutputOptions& options, const EventFilter& filter, Reader& reader,
                 ByteSink& sink)
      : sink_(sink),
        ledger_(reader.ledger()),
        overloads_(ledger_.gaps[kOverloadGaps]),
        analysis_(reader.tasks(), reader.symbols(), ledger_, ViewOfStream(options, filter)),
        costs_(analysis_.Add<IntervalCosts>(WeightOfStream(options))),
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

  // The Analysis fails only over options, which are checked at joining and must not end the
  // recording for everybody.
  Result<> Flush() override {
    std::ignore = cutter_.Flush();
    return written_;
  }
  void EndOfEvents() override { std::ignore = analysis_.Finish(ledger_); }

  [[nodiscard]] const EncodedChunk& chunk() const override { return chunk_; }
  [[nodiscard]] Bytes Preamble() const override { return {}; }
  [[nodiscard]] Bytes TaskState() const override { return {}; }

  [[nodiscard]] Bytes EncodeGap(const Gap& gap) const override {
    const Date now = cutter_.SoFar().start;
    Coverage coverage;
    coverage.losses.Count(gap);
    return ProfileLine("gap", {}, coverage, {now, now}, [&](JsonWriter& json) {
      json.Word("cause", NameOf(gap.cause));
      json.Number("count", gap.count);
    });
  }

  [[nodiscard]] EncodedChunk InEndMarker() const override {
    const Coverage coverage = costs_.coverage();
    return {coverage.samples + coverage.trace.branches, chunk_.gaps};
  }

  // The interval goes on for the other readers, so it is shown as it stands.
  [[nodiscard]] Bytes EncodeEnd(std::uint64_t samples, std::uint64_t gaps, std::string_view reason,
                                LossLedger /*losses*/) const override {
    return LineSoFar("end", cutter_.SoFar(), [&](JsonWriter& json) {
      json.Number("samples", samples);
      json.Number("gaps", gaps);
      if (!reason.empty()) json.Text("reason", reason);
    });
  }

 private:
  void EndInterval(const DateSpan& dates) {
    chunk_ = InEndMarker();
    const Bytes line = LineSoFar("profile", dates, [](JsonWriter&) {});
    if (written_) written_ = sink_.Write(line);
    costs_.StartNext();
    chunk_ = {};
    skipped_ = {};
  }

  Bytes LineSoFar(std::string_view type, const DateSpan& dates,
                  const std::function<void(JsonWriter&)>& add_members) const {
    const std::vector<Profile> profiles = costs_.SoFar();
    Coverage coverage = costs_.coverage();
    coverage.losses.gaps[kOverloadGaps] += skipped_.gaps[kOverloadGaps];
    coverage.losses.dropped_samples += skipped_.dropped_samples;
    return ProfileLine(type, profiles, std::move(coverage), dates, add_members);
  }

  ByteSink& sink_;
  const LossLedger& ledger_;
  std::uint64_t overloads_;
  LossLedger skipped_;  // In this interval.
  Analysis analysis_;
  IntervalCosts& costs_;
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
  const bool fits =
      weight == Weight::kInstructions ? traced && session.pt : traced || weight != Weight::kWall;
  if (fits) return {};
  return Fail(ErrorKind::kUsage,
              "--cost {} needs a{} trace, and this recording has none.\nLeave it out.",
              options.cost, traced ? " raw" : "");
}

std::unique_ptr<Encoder> MakeProfileEncoder(const OutputOptions& options, const EventFilter& filter,
                                            Reader& reader, ByteSink& sink) {
  return std::make_unique<ProfileEncoder>(options, filter, reader, sink);
}

}  // namespace auxreel
