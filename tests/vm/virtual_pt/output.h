#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "base/bytes.h"
#include "tests/vm/virtual_pt/pmu.h"

namespace auxreel::virtual_pt {

// Puts a CPU's trace into the guest's memory: through tables of physical addresses (ToPA), or into
// a single range. SDM vol. 3C, "Trace Output". Owned by QEMU's CPU thread.
class Output {
 public:
  // `on_full` is called when a region with the STOP bit has filled.
  Output(Pmu& pmu, std::function<void()> on_full) : pmu_(pmu), on_full_(std::move(on_full)) {}

  // IA32_RTIT_OUTPUT_BASE and IA32_RTIT_OUTPUT_MASK_PTRS.
  [[nodiscard]] std::uint64_t base() const { return base_; }
  void set_base(std::uint64_t value) { base_ = value; }
  [[nodiscard]] std::uint64_t mask_and_offset() const { return offset_ << 32 | mask_; }
  void set_mask_and_offset(std::uint64_t value);

  // The Stopped bit of IA32_RTIT_STATUS. While it is set nothing is written, not even the rest of a
  // packet.
  [[nodiscard]] bool stopped() const { return stopped_; }
  void set_stopped(bool stopped) { stopped_ = stopped; }

  void Start(bool topa);
  void Write(ByteSpan bytes);

  // Pads to 16 bytes, and makes all that was written visible.
  void Finish();

 private:
  void FindRegion();
  void LeaveRegion();
  void Flush();

  Pmu& pmu_;
  std::function<void()> on_full_;

  std::uint64_t base_ = 0;
  std::uint64_t mask_ = 0;  // With ToPA, the entry's index from bit 7 on.
  std::uint64_t offset_ = 0;
  bool topa_ = false;
  bool stopped_ = false;

  std::uint64_t entry_ = 0;
  std::uint64_t region_ = 0;
  std::uint64_t region_size_ = 0;

  // The bytes just before offset_. Like a CPU, we do not write each one at once.
  std::array<std::byte, 256> buffer_{};
  std::size_t buffered_ = 0;
};

}  // namespace auxreel::virtual_pt
