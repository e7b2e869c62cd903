#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernel-iface/emulator/packet_encoder.h"
#include "tests/vm/virtual_pt/control.h"
#include "tests/vm/virtual_pt/output.h"
#include "tests/vm/virtual_pt/trace_control.h"

namespace auxreel::virtual_pt {

// Where a CPU goes on.
struct Place {
  std::uint64_t ip = 0;
  bool in_64_bit_code = true;
};

// Writes a CPU's packets in their order, with the timing packets that are due. libipt encodes them.
// SDM vol. 3C, "Packet Definitions". Owned by QEMU's CPU thread.
class Packets {
 public:
  Packets(const TraceControl& control, const Settings& settings, Output& output)
      : control_(control), settings_(settings), output_(output) {}

  // PacketByteCnt of IA32_RTIT_STATUS.
  [[nodiscard]] std::uint64_t bytes_since_psb() const { return bytes_since_psb_; }
  void set_bytes_since_psb(std::uint64_t count) { bytes_since_psb_ = count; }

  // Tracing is turned on. Unless a PSB+ follows, Resume() must.
  void Start();
  void Resume();

  // PSB+: with a PIP if `cr3` is given, and with the modes and a FUP if `place` is.
  void Synchronize(std::optional<std::uint64_t> cr3, std::optional<Place> place);

  void Outcome(bool taken);
  void IndirectBranch(std::uint64_t to);  // Its TIP may be deferred.
  void Transfer(Place to, std::optional<std::uint64_t> interrupted_ip = {});
  void Enable(Place to);
  void Disable(std::optional<std::uint64_t> to, std::optional<std::uint64_t> interrupted_ip);
  void TraceStop();
  void Paging(std::uint64_t cr3);
  void Ptwrite(std::uint64_t ip, std::uint64_t payload, unsigned size);

  // "Internal Buffer Overflow": every packet between the two is lost. `place` is given if branches
  // are traced at the end.
  void BeginOverflow();
  void EndOverflow(std::optional<Place> place);
  [[nodiscard]] bool overflowing() const { return overflowing_; }

 private:
  static constexpr std::uint64_t kNoOutcomes = 1;

  void Put(const pt_packet& packet);
  void PutIp(pt_packet_type type, std::uint64_t ip);
  void PutMode(Place place);
  void PutCyc(std::uint64_t now, std::uint64_t least);
  void PutTsc(std::uint64_t now);
  void PutTime();
  void PutPending();

  const TraceControl& control_;
  const Settings& settings_;
  Output& output_;
  emulator::PacketEncoder encoder_;

  std::uint64_t bytes_since_psb_ = 0;
  bool overflowing_ = false;

  std::uint64_t outcomes_ = kNoOutcomes;  // Oldest first, behind a leading 1.
  std::vector<std::uint64_t> deferred_tips_;
  std::optional<std::uint64_t> last_ip_;
  bool in_64_bit_code_ = true;

  // Readings of the TSC.
  std::uint64_t next_mtc_ = 0;
  std::uint64_t last_cyc_ = 0;
};

}  // namespace auxreel::virtual_pt
