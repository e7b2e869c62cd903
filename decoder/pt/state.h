// The decoder's state between two packets. It belongs to the job that is decoding the stream.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "decoder/program/block_shape.h"
#include "decoder/pt/clock.h"
#include "decoder/pt/config.h"
#include "decoder/pt/decoded.h"
#include "decoder/pt/packet.h"

namespace auxreel::pt {

// Decides which instructions --itrace=i samples. Between timing packets, a time period takes each
// instruction for one tick.
class SamplePeriod {
 public:
  static constexpr std::uint64_t kNever = UINT64_MAX;

  // Which instruction from here, counting from 1, is the next to be sampled. `retired` is the
  // stream's count so far, and `ticks` the time with the instructions since it was told.
  std::uint64_t Countdown(const Config& config, std::uint64_t retired, std::uint64_t ticks);

  // With a time period: how many instructions can run without a sample and without a call to
  // Countdown().
  [[nodiscard]] std::uint64_t Quiet(const Config& config, std::uint64_t ticks) const {
    const std::uint64_t end = last_ + config.tick_period;
    return ticks + 2 >= end ? 0 : std::min(end - ticks, config.tick_period) - 2;
  }

  void OnSample(const Config& config, std::uint64_t retired, std::uint64_t ticks);

  // Time that passes while tracing is off earns no sample.
  void OnTracingOff() { continuous_ = false; }

 private:
  std::uint64_t last_ = 0;  // The count at the last sample, or the start of its time period.
  bool continuous_ = false;
};

// Counts the core's cycles while tracing is on: from CYC packets, or else from time and frequency.
class CycleCounter {
 public:
  void OnCyc(std::uint64_t cycles, bool tracing);
  void OnCrystal(const Config& config, const Clock& clock, bool tracing);

  // Time counts from here: tracing has begun, or the frequency has changed.
  void Rebase(const Clock& clock);

  // An instruction has gone by unreported, so the count no longer belongs to the next event.
  void MarkStale() { fresh_ = false; }

  // At an event whose time is known. Returns whether the event is a sound place to take IPC at.
  bool Settle();

  // In place of the packets, which a copy of this counter has taken.
  void Reach(std::uint64_t total) {
    total_ = total;
    fresh_ = true;
  }

  [[nodiscard]] std::uint64_t total() const { return total_; }
  [[nodiscard]] std::uint64_t settled() const { return settled_; }
  [[nodiscard]] bool has_cyc() const { return has_cyc_; }

 private:
  std::uint64_t total_ = 0;
  std::uint64_t settled_ = 0;
  std::uint64_t base_cycles_ = 0;
  Tsc base_time_;
  bool has_cyc_ = false;
  bool fresh_ = false;
};

// What it means if bytes have to be passed over on the way to the next PSB.
enum class PsbSearch : std::uint8_t {
  kUnannounced,  // A loss that nothing else tells of.
  kAfterGap,     // A gap has been reported, and they add to it.
  kIntended,     // Nobody asked for them.
};

// A thread for as long as it stays on one CPU, so that this stream holds all that it does.
struct ThreadOnCpu {
  std::int32_t tid = 0;
  std::uint32_t migrations = 0;
  bool operator==(const ThreadOnCpu&) const = default;
};

// Where a stream stands in its packets and in the code.
struct Position {
  enum class Phase : std::uint8_t {
    kSeekingPsb,
    kSeekingIp,  // After a fault: the next packet with an address takes us on.
    kFollowing,
    kOverflowed,   // The same as kSeekingIp, but what is met first says whether tracing is on.
    kInterrupted,  // After the FUP of an asynchronous event, before its TIP.
  };

  Phase phase = Phase::kSeekingPsb;
  PacketParser parser;
  bool after_cyc = false;
  std::uint64_t last_ip = 0;  // That compressed addresses build on.

  bool wants_whole_ip = false;  // To resume at, after missing code.
  bool calls_unseen = false;    // Missing code has cost the return stack since the last PSB.

  bool tracing = false;
  std::uint64_t ip = 0;  // Of the next instruction to run.
  Outcomes outcomes;
  bool outcomes_begun = false;  // Some of the packet's are used, so its time has come.
  bool tip_deferred = false;    // An indirect branch came up before the outcomes ran out.
  bool ptwrite_due = false;     // The next 64 outcomes are an emulated PTWRITE's value.

  ExecMode mode = ExecMode::k64;
  bool interrupts_enabled = false;
  bool tells_interrupts = false;          // Without Event Trace, the flag always reads as disabled.
  std::optional<std::uint8_t> next_mode;  // A MODE.Exec payload, for the next address.
  bool in_transaction = false;
  std::optional<std::uint8_t> next_transaction;  // A MODE.TSX payload, for the next FUP.

  bool in_guest = false;       // In a virtual machine, whose code we do not have.
  bool next_in_guest = false;  // By a PIP, for the next address.

  std::uint32_t awaiting_fup = 0;  // Step kinds that happen where the next FUP says.
  bool fup_only_locates = false;   // No TIP will follow that FUP.

  // A uprobe traps, and the kernel then runs a copy of the instruction in a slot of its own page.
  // That page has no file, so the slot's addresses are read as those of the original.
  std::uint64_t trapped_at = 0;
  ThreadOnCpu trapped_in;
  std::uint64_t slot = 0;
  std::uint64_t slot_origin = 0;

  bool operator==(const Position&) const = default;
};

// Where compressed returns go (SDM, "Indirect Transfer Compression for Returns (RET)"). The CPU
// keeps 64; when ours is full, it drops its older half.
struct ReturnStack {
  // At each switch the kernel makes 32 calls that never return, to overwrite the CPU's predictions.
  static constexpr std::size_t kCapacity = 1024;
  std::vector<std::uint64_t> addresses;

  void Push(std::uint64_t address);
  std::optional<std::uint64_t> Pop();
  bool operator==(const ReturnStack&) const = default;
};

// Which thread a CPU's trace belongs to, beyond what the time says.
struct SwitchTracking {
  enum class Phase : std::uint8_t { kNotTracing, kJustBegun, kTracing };
  Phase phase = Phase::kNotTracing;
  PerfTime taken;         // Switches up to here have happened, whatever the trace's time.
  bool deferred = false;  // One is announced, and waits for the branch.
  bool lost = false;      // The kernel could not be decoded, so only the time tells.
};

// All that is carried from one packet of a stream to the next. It is plain data, so any worker can
// take a stream on.
struct State {
  std::uint64_t offset = 0;  // In the stream, of the next packet.
  Position position;
  ReturnStack returns;
  Payloads held;  // Of the steps that await a FUP, or the end of a block.
  std::uint8_t block_type = 0;
  PsbSearch search = PsbSearch::kUnannounced;
  std::uint64_t skipped = 0;  // Bytes, in that search so far.

  // Instructions are known only by what follows them, so a timing packet holds from the next branch
  // that sends a packet. `clock` is what was told; `settled` is what holds; `shown` is what events
  // are stamped with, which an estimate may have moved on.
  Clock clock;
  Tsc settled;
  Tsc shown;
  Tsc awaited;  // The clock that decoding last stopped at, to wait for side-band records.
  std::uint8_t shown_ratio = 0;

  std::uint64_t retired = 0;  // Instructions, and the count at each of these moments:
  std::uint64_t retired_at_clock = 0;
  std::uint64_t retired_at_settled = 0;
  std::uint64_t retired_at_branch = 0;
  std::uint64_t retired_at_sync = 0;   // The last PSB+ or OVF.
  std::uint64_t retired_at_count = 0;  // Those since then are in a row, from `uncounted_from`.
  std::uint64_t uncounted_from = 0;
  PerfTime branch_time;  // Of the last Branch since the PSB, where jumps are left out.

  SamplePeriod period;
  CycleCounter cycles;
  std::uint64_t cycles_at_settled = 0;
  std::uint64_t cycles_at_ipc = 0;  // At the last branch that had a Step.
  Thread thread;
  PerfTime looked_up_at;  // The time that the thread and its code were last looked up for.
  SwitchTracking switches;

  // Begins again at the next PSB, since what comes does not follow on from what was.
  void Restart(const Config& config, Tsc reference);

  // Whether the same packets will give both the same events, for a Config that Splittable() allows.
  // The first branch may differ in its count of instructions.
  [[nodiscard]] bool EquivalentTo(const State& other, const Config& config) const;
};

// Whether a PSB can tell all that matters: nothing is counted from the stream's start.
bool Splittable(const Config& config);

}  // namespace auxreel::pt
