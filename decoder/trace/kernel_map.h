// The kernel's side of every address space, over time: its image and modules, the BPF programs and
// trampolines that come and go, and its changes to its own code. Owned by a TaskTable.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "decoder/trace/memory_map.h"
#include "decoder/trace/pinned_pages.h"
#include "decoder/trace/text_pokes.h"

namespace auxreel {

class KernelMap {
 public:
  explicit KernelMap(ImageStore& images) : images_(images) {}

  // Returns whether anything changed.
  bool Map(MmapRecord record, PerfTime time);
  void Apply(const KsymbolRecord& record, PerfTime time);
  void Apply(const TextPokeRecord& record, PerfTime time);
  void Forget(PerfTime before);

  [[nodiscard]] std::optional<Mapping> MappingAt(std::uint64_t address, PerfTime time) const;
  [[nodiscard]] CodeVersion VersionAt(PerfTime time) const { return map_.VersionAt(time); }

  // Makes of `bytes`, which a copy of the kernel has at `address`, those that were there at `time`.
  [[nodiscard]] ByteSpan WithPokes(ByteSpan bytes, const Mapping& mapping, std::uint64_t address,
                                   PerfTime time, PinnedPages& pinned) const;

  // As TaskTable's.
  [[nodiscard]] std::vector<Sideband> Preamble(PerfTime time) const;
  [[nodiscard]] std::size_t CountEntries() const { return map_.CountEntries() + pokes_.size(); }

 private:
  struct Freed {
    PerfTime time;
    std::uint64_t start;
    std::uint64_t end;
  };

  ImageStore& images_;
  MemoryMap map_;
  std::shared_ptr<const Image> image_;
  TextPokes pokes_;
  std::deque<Freed> freed_;
};

}  // namespace auxreel
