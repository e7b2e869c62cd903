#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/address_range.h"
#include "decoder/program/image_store.h"
#include "decoder/program/jit_dump.h"
#include "decoder/program/range_history.h"
#include "decoder/trace/generated_code.h"
#include "decoder/trace/task_table.h"

namespace auxreel {

// When one value of `history` last gave way to another, up to and at `until`. Zero if none has.
template <typename T>
PerfTime LastChange(const History<T>& history, PerfTime until) {
  const auto& steps = history.steps();
  const auto next = std::ranges::upper_bound(steps, until, {}, &History<T>::Step::since);
  return next - steps.begin() > 1 ? next[-1].since : PerfTime{};
}

// The mappings of the kernel, or of a process from its fork or exec to the next, over time. Owned
// by a TaskTable.
class MemoryMap {
 public:
  MemoryMap();

  // What a child starts with. The mappings are shared until one of the two changes them.
  [[nodiscard]] MemoryMap Fork() const;

  // Returns whether anything changed.
  bool Map(ImageStore& images, const MmapRecord& record, PerfTime time);

  // Shows `image` at offsets that equal the addresses; without one, unmaps.
  void Replace(std::uint64_t start, std::uint64_t size, std::shared_ptr<const Image> image,
               PerfTime time);

  // Takes code that a process has generated. Returns whether it replaces other code.
  bool Poke(const TextPokeRecord& poke, PerfTime time);

  // Starts a new CodeVersion.
  void NoteCodeChange(PerfTime time);

  void Forget(PerfTime before);

  [[nodiscard]] std::optional<Mapping> MappingAt(std::uint64_t address, PerfTime time) const;
  [[nodiscard]] std::vector<Mapping> Mappings(PerfTime time) const;
  [[nodiscard]] CodeVersion VersionAt(PerfTime time) const;
  [[nodiscard]] PerfTime LastCodeChange(PerfTime until) const {
    return LastChange(versions_, until);
  }
  [[nodiscard]] const JitDump* jit_dump() const { return jit_dump_.get(); }
  [[nodiscard]] const GeneratedCode* generated_code() const { return generated_code_.get(); }
  [[nodiscard]] std::size_t size() const { return ranges_->size(); }
  [[nodiscard]] std::size_t CountEntries() const;

 private:
  struct Placement {
    std::shared_ptr<const Image> image;
    std::uint64_t bias = 0;  // An address less its offset in the image.
    bool executable = false;
    bool operator==(const Placement&) const = default;
  };
  using Ranges = RangeHistory<Placement>;

  static Mapping ToMapping(const Ranges::Range& range);
  Placement Place(ImageStore& images, const MmapRecord& record);
  [[nodiscard]] AddressRange CopiedTextIn(ImageStore& images, const AddressRange& range) const;
  bool Assign(ImageStore& images, const AddressRange& range, const Placement& placement,
              PerfTime time);
  Ranges& OwnRanges();

  std::shared_ptr<Ranges> ranges_;
  History<std::uint64_t> versions_;
  std::shared_ptr<const Image> program_;  // The first file with code, which is never unmapped.
  std::uint64_t program_start_ = 0;
  std::shared_ptr<const Image> anonymous_;
  std::shared_ptr<const JitDump> jit_dump_;
  std::shared_ptr<GeneratedCode> generated_code_;
};

}  // namespace auxreel
