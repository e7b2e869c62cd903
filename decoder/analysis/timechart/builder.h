// The view behind `timechart`: follows every task and CPU through a recording. The chart's lanes
// are coarsened as it goes, so memory grows with the number of tasks and not with the recording's
// length.
//
// It reads the same SchedEvents as ThreadStates, but closes its intervals itself, by other rules: a
// wait starts at sched_wakeup, a task runs until its last switch, and an interval across lost
// records does not count. Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "decoder/analysis/analysis.h"
#include "decoder/analysis/timechart/chart.h"
#include "decoder/trace/tracepoints.h"

namespace auxreel::timechart {

// What a power or I/O tracepoint means to the chart, and the fields that say it, if it has them.
struct EventRole {
  enum class Kind { kNone, kIdle, kIdleEnd, kFrequency, kCall, kReturn };

  Kind kind = Kind::kNone;
  Paint call_class = Paint::kRead;
  bool returns_messages = false;  // Their number, and not that of their bytes.

  const TracepointField* cpu = nullptr;

  // The C-state or the frequency; the descriptor or the return value.
  const TracepointField* value = nullptr;
};

// Its fields are those of `tracepoint`.
EventRole RoleOf(const Tracepoint& tracepoint);

class Builder final : public AnalysisListener {
 public:
  Builder(Analysis& analysis, Options options);

  void OnSession(const Session& session) override;
  void OnSideband(const SidebandEvent& event) override;
  void OnSample(const SampleEvent& event) override;
  void OnGap(const Gap& gap) override;
  Result<> Finish(const LossLedger& ledger) override;

  [[nodiscard]] Chart& chart() { return chart_; }

 private:
  // Something that has begun. Its `to` is not yet known.
  using Open = std::optional<Segment>;

  struct TaskState {
    Open state;
    Open call;
    bool named_by_kernel = false;
    bool exited = false;
  };

  struct CpuState {
    Open task;
    Open c_state;
    Open frequency;
    PerfTime latest_loss;
  };

  void OnSwitch(const SchedSwitch& change, const Sample& sample);
  void OnWoken(const SchedWakeup& wakeup, const Sample& sample);
  void OnPower(const EventRole& role, const Sample& sample);
  void OnReturn(const EventRole& role, const Sample& sample);

  void SwitchOut(std::int32_t tid, std::int32_t cpu, PerfTime time, std::optional<Paint> next,
                 std::uint32_t stack);
  void SwitchIn(std::int32_t tid, std::int32_t cpu, PerfTime time);
  [[nodiscard]] bool IsRunning(std::int32_t tid, std::int32_t cpu);

  // These draw what was open. If it `ends` here, rather than with the recording, it counts too.
  void CloseState(std::int32_t tid, PerfTime time, bool ends);
  void CloseRun(std::int32_t cpu, PerfTime time, bool ends);
  void CloseCState(std::int32_t cpu, PerfTime time, bool ends);
  void CloseFrequency(std::int32_t cpu, PerfTime time, bool ends);

  // Ends `open` at `time`. Nothing if it lies outside --from and --to, or if records were lost.
  Open Close(Open& open, PerfTime time, PerfTime latest_loss);
  [[nodiscard]] PerfTime LatestLoss(std::int32_t cpu);
  [[nodiscard]] bool Highlights(std::int32_t tid, const Segment& run);

  Task& Meet(std::int32_t tid, std::optional<std::string_view> name = std::nullopt);
  std::uint32_t StackOf(const Sample& sample);
  void Saw(PerfTime time);
  void KeepSmall();
  void AddNotes();

  Analysis& analysis_;
  const Options options_;
  Chart chart_;
  TimeRange range_;

  std::vector<EventRole> roles_;  // By event.
  bool has_sched_switch_ = false;
  std::unordered_map<std::int32_t, TaskState> task_states_;
  std::unordered_map<std::int32_t, CpuState> cpu_states_;
  std::unordered_map<std::string, std::uint32_t> stack_numbers_;
  std::uint64_t unwoken_ = 0;  // Sleeps that ended with no wake-up in the recording.
  std::uint64_t reused_ids_ = 0;
  std::uint64_t message_calls_ = 0;  // Transfers whose size is not known.
  bool only_some_tasks_ = false;     // Others are named in events, but their own were not recorded.
  PerfTime latest_loss_;
  PerfTime latest_loss_of_unknown_cpu_;

  std::size_t events_until_coarsening_;
  std::uint64_t columns_;
};

}  // namespace auxreel::timechart
