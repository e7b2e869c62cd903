#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "base/result.h"
#include "proto/event/gap.h"
#include "proto/event/loss_ledger.h"
#include "proto/event/session.h"
#include "proto/event/trigger.h"
#include "proto/record/record.h"
#include "proto/record/sample.h"
#include "proto/record/sideband.h"

// What the pipeline delivers.
namespace auxreel {

// In perf's bit order.
namespace branch_flag {
inline constexpr std::uint16_t kBranch = 1 << 0;
inline constexpr std::uint16_t kCall = 1 << 1;
inline constexpr std::uint16_t kReturn = 1 << 2;
inline constexpr std::uint16_t kConditional = 1 << 3;
inline constexpr std::uint16_t kSyscall = 1 << 4;
inline constexpr std::uint16_t kAsync = 1 << 5;
inline constexpr std::uint16_t kInterrupt = 1 << 6;
inline constexpr std::uint16_t kAbort = 1 << 7;
inline constexpr std::uint16_t kTraceBegin = 1 << 8;
inline constexpr std::uint16_t kTraceEnd = 1 << 9;
inline constexpr std::uint16_t kInTransaction = 1 << 10;
inline constexpr std::uint16_t kVmEntry = 1 << 11;
inline constexpr std::uint16_t kInterruptsDisabled = 1 << 13;
inline constexpr std::uint16_t kInterruptToggle = 1 << 14;
}  // namespace branch_flag

// The attr type of events that only a decoder makes, and their configs.
inline constexpr std::uint32_t kSynthType = 0x80000000;
enum class SynthConfig : std::uint64_t {
  kPtwrite,
  kMwait,
  kPwre,
  kExstop,
  kPwrx,
  kCbr,
  kPsb,
  kEvt,
  kIflag,
};

inline constexpr std::size_t kLongestInstruction = 15;

constexpr bool IsKernelAddress(std::uint64_t address) { return (address >> 63) != 0; }

// A taken branch.
struct Branch {
  std::uint64_t from = 0;  // Zero where tracing begins.
  std::uint64_t to = 0;    // Zero where it ends and the target is unknown.
  std::uint16_t flags = 0;
  std::uint16_t length = 0;  // Of the instruction at `from`; zero if none ran, as in interrupts.
  std::uint32_t instructions = 0;  // Run since the stream's previous Branch, with this one.
  PerfTime time;
  bool operator==(const Branch&) const = default;
};

// Branches that one thread took one after another, with no other event between them. As samples
// they have ip = from, addr = to, period 1, the flags as a 4-byte RAW, and the event's first id.
struct BranchRun {
  std::size_t event = 0;  // In the Session.
  std::int32_t cpu = -1;
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::span<const Branch> branches;
};

// A recorded sample, or a synthesized one that is not in a BranchRun.
struct SampleEvent {
  std::size_t event = 0;  // In the Session.
  Sample sample;

  // The record as it was recorded. Empty if the sample is ours, or if we added to it.
  Record record;

  // A group read gives a sample for each member that moved. All but the first are marked, since
  // they share one record.
  bool shares_record = false;

  // What a sample record cannot hold.
  std::uint16_t flags = 0;
  std::uint16_t instruction_length = 0;
  std::uint64_t ipc_instructions = 0;  // Since the event's previous sample with an IPC.
  std::uint64_t ipc_cycles = 0;        // Zero: no IPC here.

  // The call chain lacks its outer callers, or may: it ended at a limit, not at the stack's root.
  bool stack_cut = false;
};

struct SidebandEvent {
  Sideband sideband;
  Record record;
};

// Receives events in time order, on one thread. Arguments are valid only during the call. A sink
// that fails to write keeps the error for Flush() or Finish().
class EventSink {
 public:
  virtual ~EventSink() = default;

  // Comes first, and again when it has grown. It lists the synthesized events too, and stays valid
  // until the next call.
  virtual void OnSession(const Session& /*session*/) {}

  // After the task table has taken it in. A loss comes as a Gap instead.
  virtual void OnSideband(const SidebandEvent& /*event*/) {}

  virtual void OnSample(const SampleEvent& /*event*/) {}
  virtual void OnBranches(const BranchRun& /*run*/) {}
  virtual void OnGap(const Gap& /*gap*/) {}

  // Comes before the events of its window, which are older than it.
  virtual void OnTrigger(const Trigger& /*trigger*/) {}

  // All that can be delivered for now has been; also called now and then during a long batch.
  virtual Result<> Flush() { return {}; }

  virtual Result<> Finish(const LossLedger& /*summary*/) { return Flush(); }
};

// A stage in a chain of sinks. It passes on whatever it does not override.
class ForwardingSink : public EventSink {
 public:
  explicit ForwardingSink(EventSink& next) : next_(next) {}

  void OnSession(const Session& session) override { next_.OnSession(session); }
  void OnSideband(const SidebandEvent& event) override { next_.OnSideband(event); }
  void OnSample(const SampleEvent& event) override { next_.OnSample(event); }
  void OnBranches(const BranchRun& run) override { next_.OnBranches(run); }
  void OnGap(const Gap& gap) override { next_.OnGap(gap); }
  void OnTrigger(const Trigger& trigger) override { next_.OnTrigger(trigger); }
  Result<> Flush() override { return next_.Flush(); }
  Result<> Finish(const LossLedger& summary) override { return next_.Finish(summary); }

 protected:
  [[nodiscard]] EventSink& next() const { return next_; }

 private:
  EventSink& next_;
};

}  // namespace auxreel
