#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "base/bytes.h"
#include "proto/record/sideband.h"
#include "proto/record/time.h"

namespace auxreel {

class ImageStore;

// Code bytes that run on from an address.
struct CodeBytes {
  ByteSpan bytes;  // Empty if there is no code. Valid until the next Apply() or Forget().

  // Names these bytes wherever they are mapped, so that processes and workers can share their
  // disassembly: equal image and offset mean equal bytes. Image 0 is never shared.
  std::uint64_t image = 0;
  std::uint64_t offset = 0;
};

// For how long what has been learnt of an address space's code holds.
struct CodeVersion {
  // Unique across address spaces and never 0. It changes only when bytes at a mapped address may
  // change (exec, a map over another, a poke, new JIT code in old space), not when a map is added.
  std::uint64_t id = 0;
  PerfTime until = kEndOfTime;  // When it next changes, as far as records have been applied.
};

// Threads, their names and their maps, built from side-band records. Trace arrives long after the
// records of the same moment, so everything is kept as of a time until Forget() lets it go.
// A record takes effect at its own time. One thread writes; while it does not, any number may read.
class TaskTable {
 public:
  static constexpr std::int32_t kKernel = -1;  // As a pid.

  explicit TaskTable(ImageStore& images);
  ~TaskTable();

  // Records must come in time order.
  void Apply(const Sideband& record);

  // No question will be about an earlier time.
  void Forget(PerfTime before);

  [[nodiscard]] std::optional<std::int32_t> PidOf(std::int32_t tid,
                                                  PerfTime time = kEndOfTime) const;
  [[nodiscard]] std::string_view CommOf(std::int32_t tid, PerfTime time = kEndOfTime) const;

  // Kernel addresses are looked up in the kernel, whatever `pid` is. At least the 15 bytes of the
  // longest instruction come back, where that many are mapped.
  [[nodiscard]] CodeBytes CodeAt(std::int32_t pid, std::uint64_t address,
                                 PerfTime time = kEndOfTime) const;
  [[nodiscard]] CodeVersion VersionOf(std::int32_t pid, PerfTime time) const;

  [[nodiscard]] std::optional<std::uint64_t> KernelSymbolAddress(std::string_view name) const;
};

}  // namespace auxreel
