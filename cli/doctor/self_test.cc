#include "cli/doctor/self_test.h"

#include <sys/mman.h>

#include <algorithm>
#include <string>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/doctor/known_routine.h"
#include "kernel-iface/procfs/lines.h"
#include "recorder/run.h"

namespace auxreel {
namespace {

struct RoutinePlace {
  std::string program;
  std::uint64_t file_offset = 0;
};

Result<RoutinePlace> FindRoutine() {
  AUXREEL_ASSIGN(const std::string maps, ReadFile("/proc/self/maps"));
  for (const std::string_view line : Split(maps, '\n')) {
    if (const auto map = ParseMapsLine(line);
        map && KnownRoutineAddress() - map->start < map->size) {
      return RoutinePlace{std::string(map->path),
                          KnownRoutineAddress() - map->start + map->file_offset};
    }
  }
  return Fail("/proc/self/maps does not show this program's own code");
}

// Keeps the branches inside the routine.
class PathCollector final : public EventSink {
 public:
  explicit PathCollector(RoutinePlace place) : place_(std::move(place)) {}

  void OnSideband(const SidebandEvent& event) override {
    const auto* map = std::get_if<MmapRecord>(&event.sideband.body);
    if (map != nullptr && map->path == place_.program && (map->prot & PROT_EXEC) != 0 &&
        place_.file_offset - map->file_offset < map->size) {
      start_ = map->start + place_.file_offset - map->file_offset;
    }
  }

  void OnBranches(const BranchRun& run) override {
    // Interrupts come where they will.
    constexpr std::uint16_t kNotOurs =
        branch_flag::kAsync | branch_flag::kTraceBegin | branch_flag::kTraceEnd;
    for (const Branch& branch : run.branches) {
      const KnownBranch relative{branch.from - start_, branch.to - start_};
      if (std::max(relative.from, relative.to) >= KnownRoutineSize() ||
          (branch.flags & kNotOurs) != 0)
        continue;
      times_rise_ &= branch.time >= last_time_;
      last_time_ = branch.time;
      path_.push_back(relative);
    }
  }

  [[nodiscard]] const std::vector<KnownBranch>& path() const { return path_; }
  [[nodiscard]] bool times_rise() const { return times_rise_ && last_time_ != PerfTime(); }

 private:
  RoutinePlace place_;
  std::uint64_t start_ = 0;
  std::vector<KnownBranch> path_;
  PerfTime last_time_;
  bool times_rise_ = true;
};

Diagnosis CountGaps(const LossLedger& summary) {
  std::string text;
  for (std::size_t cause = 0; cause < summary.gaps.size(); ++cause) {
    if (summary.gaps[cause] == 0) continue;
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", summary.gaps[cause],
                        kGapCauseNames[cause]);
  }
  return {"Without gaps", text.empty(),
          text.empty() ? "from the program's start to its exit" : text};
}

Diagnosis Compare(const std::vector<KnownBranch>& decoded) {
  const std::vector<KnownBranch> known = KnownPath();
  const auto [got, wanted] = std::ranges::mismatch(decoded, known);
  if (decoded == known) {
    return {"Self-test passed", true,
            fmt::format("all {} branches of the routine match", known.size())};
  }
  const auto describe = [](auto branch, auto end) {
    return branch == end ? "nothing" : fmt::format("+{:#x} to +{:#x}", branch->from, branch->to);
  };
  return {"Self-test passed", false,
          fmt::format("branch {} of {} is {}, but was decoded as {}.\n"
                      "Report this with the output of 'auxreel doctor' and the file of 'auxreel "
                      "capture -- auxreel self-test-routine'.",
                      wanted - known.begin() + 1, known.size(), describe(wanted, known.end()),
                      describe(got, decoded.end()))};
}

}  // namespace

Result<std::vector<Diagnosis>> RunSelfTest(bool emulate) {
  AUXREEL_ASSIGN(const RoutinePlace place, FindRoutine());
  RecordingSpec options;
  options.emulate = emulate;
  options.capture.events = {{"intel_pt//u"}};
  options.capture.command = {place.program, "self-test-routine"};
  LiveSettings settings;
  settings.kernel.trace_flush_interval = {};
  auto input = OpenLiveInput(options, settings);
  if (!input) return WithContext(std::move(input).error(), "cannot run the self-test");
  AUXREEL_ASSIGN(Playback playback, Playback::Of(*std::move(input), options, "be"));

  PathCollector collector(place);
  AUXREEL_TRY(playback.Into(collector, Notice));
  const LossLedger& summary = playback.ledger();
  return std::vector<Diagnosis>{
      {"Traced", summary.trace_bytes > 0,
       fmt::format("{} of trace from {}, and {} branches in it", FormatSize(summary.trace_bytes),
                   emulate ? "the emulator" : "the intel_pt PMU", summary.samples)},
      CountGaps(summary),
      {"Timed", collector.times_rise(),
       collector.times_rise() ? "the routine's times never go back"
                              : "the routine's times are missing, or go back"},
      Compare(collector.path())};
}

}  // namespace auxreel
