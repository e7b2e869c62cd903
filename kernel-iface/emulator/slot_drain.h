#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "kernel-iface/emulator/shared_memory.h"
#include "kernel-iface/ring/ring_pair.h"
#include "proto/event/source.h"

namespace auxreel::emulator {

// Empties the slots of the shared memory into batches, and ends the traces of threads that have
// died. Owned by the thread that asks for batches.
class SlotDrain {
 public:
  struct Swept {
    Batch batch;
    Bytes true_path;
    std::vector<std::string> notices;
  };

  explicit SlotDrain(SharedMemory& shared) : shared_(shared) {}

  Swept Sweep();

  // As of the last sweep.
  [[nodiscard]] std::size_t live_threads() const { return readers_.size(); }

 private:
  struct Reader {
    std::uint32_t stream;
    RingPair rings;
    AuxRing truth;
  };

  std::uint64_t ReadWatermark();
  Reader& ReaderOf(Slot& slot);
  void Drain(Reader& reader, Swept& swept) const;
  void Reap(Slot& slot, Reader& reader, Swept& swept);
  void EndTraceInBlock(const Slot& slot, const Reader& reader, Swept& swept) const;
  void ReportUntraced(Swept& swept);

  SharedMemory& shared_;
  std::map<const Slot*, Reader> readers_;
  std::uint32_t next_stream_ = 0;
  std::uint64_t watermark_ = 0;  // A tick.
  bool told_of_untraced_ = false;
};

}  // namespace auxreel::emulator
