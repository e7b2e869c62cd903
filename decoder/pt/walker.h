#pragma once

#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "decoder/pt/config.h"
#include "decoder/pt/flow.h"
#include "decoder/pt/packet.h"
#include "decoder/pt/reporter.h"
#include "decoder/pt/state.h"

namespace auxreel::pt {

// Bytes of a stream, from State::offset on.
struct Input {
  ByteSpan bytes;
  bool ends_here = false;  // Nothing will follow on from them.
};

// The plain and complete decoder: what each packet means. A packet whose meaning depends on later
// ones is taken only when they are there, which is what lets a stream be cut at any byte. Lives for
// one Decoder::Decode().
class Walker {
 public:
  enum class Progress { kPacket, kPsb, kNeedsBytes, kNeedsRecords };

  Walker(const Config& config, const StreamContext& context, State& state, Flow& flow,
         Reporter& reporter)
      : config_(config),
        context_(context),
        state_(state),
        at_(state.position),
        flow_(flow),
        reporter_(reporter) {}

  // Takes one packet, or a whole PSB+, and moves State::offset past it.
  Progress Advance(const Input& input);

 private:
  // walker.cc: reading, time and PSB+.
  Progress SeekPsb(const Input& input);
  Progress WaitForBytes(const Input& input);
  void ReportSkipped(const Clock& clock);
  Progress TakePsb(const Input& input);
  Progress TakeEmulatedPtwrite(const Input& input);
  void TakeStatus(const Packet& packet, bool& has_ip);
  bool TakeTime(const Packet& packet, bool in_psb);
  bool TakeAnchoringMtc(const Packet& packet, const Input& input);
  std::optional<bool> IsStrayFup(const Packet& fup, const Input& input) const;
  [[nodiscard]] bool IsFromTheFuture(const Packet& packet) const;
  Progress SkipToNextPsb(const Packet& packet);
  void Pass(const Packet& packet);
  void OnOverflow();

  // walker_flow.cc: packets that steer the code, and those that mark a place in it.
  void Dispatch(const Packet& packet);
  void Follow(const Packet& packet);
  void FollowQuickly(const Packet& packet);
  void SeekIp(const Packet& packet);
  [[nodiscard]] bool ContradictsTracing(const Packet& packet) const;
  [[nodiscard]] bool HasRunSinceSync() const { return state_.retired != state_.retired_at_sync; }
  void Interrupt();
  void FinishInterrupt(const Packet& packet);
  void OnTip(const Packet& packet);
  void OnDisable(const Packet& packet);
  void OnEnable(const Packet& packet);
  void OnFup(const Packet& packet);
  void OnMarker(const Packet& packet);
  void Mark(std::uint32_t kind, bool at_next_fup);
  void ReportMarks(std::uint32_t kinds);
  std::uint32_t TakeMarks(Branch& branch);
  void ReportBegin(std::uint16_t flags = 0);
  void ReportQuickInstruction();
  std::uint32_t SwitchMode(Branch& branch, bool even_unchanged = false);
  void SetTransaction(std::uint64_t payload);
  void SetTracing(bool on);
  std::optional<std::uint64_t> TakeIp(const Packet& packet);
  void EnterUserSpace(std::uint64_t address);
  [[nodiscard]] std::uint64_t OutOfSlot(std::uint64_t address) const;
  [[nodiscard]] Branch Here() const;

  const Config& config_;
  const StreamContext& context_;
  State& state_;
  Position& at_;
  Flow& flow_;
  Reporter& reporter_;
};

}  // namespace auxreel::pt
