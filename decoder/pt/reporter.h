#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "decoder/pt/block_graph.h"
#include "decoder/pt/config.h"
#include "decoder/pt/decoded.h"
#include "decoder/pt/state.h"
#include "decoder/trace/cpu_timeline.h"
#include "decoder/trace/task_table.h"

namespace auxreel::pt {

// What a stream's packets do not say.
struct StreamContext {
  const TaskTable* tasks = nullptr;
  const CpuTimeline* timeline = nullptr;  // For a CPU's buffer.
  Thread owner;                           // Whose trace it is when there is no timeline to say.
  Tsc reference;                          // A TSC from after the packets.
  bool live = false;
  PerfTime known_until = kEndOfTime;  // Side-band records from here on may be missing yet.
};

// Whether an event comes after the packet that is being decoded took effect, or on the way there.
enum class When { kBeforePacket, kAtPacket };

// Gives events their time and their thread, and writes out those that are wanted. Since the thread
// decides whose code runs, it also says where to look code up. Lives for one Decoder::Decode().
class Reporter {
 public:
  Reporter(const Config& config, const StreamContext& context, BlockGraph& graph, State& state,
           Decoded& out);

  // The payloads are moved from.
  void Report(When when, std::uint32_t kinds, Branch at, Payloads* payloads = nullptr);
  void ReportFault(TraceError error, std::uint64_t ip);
  void ReportSkip(std::uint64_t bytes, bool is_gap, const Clock& clock);
  void Log(std::string text) { out_.AddNote(LogLine{std::move(text)}); }

  // Where jumps are left out: a mark for the instructions that no Branch has told of.
  void MarkInstructions();

  // For Config::counts. A block without a branch has no flags, and an edge alone no instructions.
  void Count(const Edge& edge);
  void Count(const CodeSpace& space, std::shared_ptr<const RunBook> book,
             std::span<const RunId> runs);

  // The latest timing packet holds from here on.
  void Settle();

  // The same at a TIP.PGE, before its event is reported: the thread may be another by now.
  void ArriveInUserSpace();

  [[nodiscard]] ThreadOnCpu thread_on_cpu() const { return {state_.thread.tid, migrations_}; }

  // Whether an event at this clock could need side-band records that have not come.
  bool MustWait(const Clock& clock);

  // A count of instructions up to which, until this clock, MustWait() stays false.
  [[nodiscard]] std::uint64_t RetiredBeforeWaiting(const Clock& clock) const {
    const std::uint64_t now = clock.now().ticks;
    if (now >= wait_from_.ticks) return 0;
    // No ratio makes an estimate grow faster than this.
    constexpr unsigned kSlowestShift = 9;
    const unsigned ratio = clock.ratio();
    const unsigned shift =
        ratio == 0 || 2 * ratio >= config_.max_non_turbo_ratio ? 2 : kSlowestShift;
    return state_.retired_at_clock + ((wait_from_.ticks - now - 1) >> shift);
  }

  // Events may be stamped without this class for as long as the clock is before this.
  [[nodiscard]] Tsc context_valid_until() const;

  const CodeSpace& SpaceAt(std::uint64_t address);
  [[nodiscard]] bool IsFilteredOut(std::uint64_t address) const;
  [[nodiscard]] bool IsUprobeSlot(std::uint64_t address) const;

 private:
  [[nodiscard]] std::optional<Mapping> MappingAt(std::uint64_t address) const;
  [[nodiscard]] Tsc Estimate(Tsc from, std::uint64_t retired_then) const;
  [[nodiscard]] Tsc ToTscBound(PerfTime time) const;
  void AddStep(std::uint32_t kinds, const Branch& at, bool cycles_are_sound, Payloads* payloads);
  void AddBranch(Branch branch, bool stays_in_function);
  void CountEdge(std::uint32_t kinds, const Branch& at);
  void MarkCounts();
  void TakeClock();
  void Show(Tsc time);
  void ChangeContext();
  void LookUpThreadAndCode();
  Thread FindThread(PerfTime time);
  void FollowSwitches(const Branch& branch);

  const Config& config_;
  const StreamContext& context_;
  BlockGraph& graph_;
  State& state_;
  Decoded& out_;

  Tsc wait_from_;
  PerfTime next_change_;  // Of the thread or of its code.
  Tsc next_change_tsc_;
  std::uint32_t migrations_ = 0;
  CodeVersion user_version_;
  CodeVersion kernel_version_;
  CodeSpace user_;  // With id 0 until it is needed.
  CodeSpace kernel_;
};

}  // namespace auxreel::pt
