// Which threads and maps there were at any recent time.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "decoder/program/image.h"
#include "proto/record/sideband.h"
#include "proto/record/time.h"

namespace auxreel {

class ImageStore;
class JitDump;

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
// Records of virtual machines are left out, since their pids and addresses are not the host's.
class TaskTable {
 public:
  static constexpr std::int32_t kKernel = -1;  // As a pid.

  explicit TaskTable(ImageStore& images);
  ~TaskTable();

  // Records must come in time order.
  void Apply(const Sideband& record);

  // No question will be about an earlier time. A task outlives its EXIT by a little, because its
  // last samples do.
  void Forget(PerfTime before);

  [[nodiscard]] std::optional<std::int32_t> PidOf(std::int32_t tid,
                                                  PerfTime time = kEndOfTime) const;

  // Empty if it is unknown. Valid until the next Apply() or Forget().
  [[nodiscard]] std::string_view CommOf(std::int32_t tid, PerfTime time = kEndOfTime) const;

  // The code from an address on: empty if there is none, and valid until the next Apply() or
  // Forget(). At least the 15 bytes of the longest instruction come back, where that many are
  // mapped. Kernel addresses are looked up in the kernel, whatever `pid` is.
  [[nodiscard]] ByteSpan CodeAt(std::int32_t pid, std::uint64_t address,
                                PerfTime time = kEndOfTime) const;

  // Of a process's own code, or with kKernel of the kernel's. It says nothing of addresses that
  // have no code: those may gain some at any time.
  [[nodiscard]] CodeVersion VersionOf(std::int32_t pid, PerfTime time) const;

  [[nodiscard]] std::optional<Mapping> MappingAt(std::int32_t pid, std::uint64_t address,
                                                 PerfTime time = kEndOfTime) const;

  // A process's own, at present, by address.
  [[nodiscard]] std::vector<Mapping> MappingsOf(std::int32_t pid) const;

  [[nodiscard]] const JitDump* JitDumpOf(std::int32_t pid, PerfTime time = kEndOfTime) const;

  // Records without a time that bring an empty table to this one's state at `time`: what a late
  // subscriber or a snapshot starts with. Those that hold kernel addresses have the kernel's
  // cpu_mode. Their text is valid until the next Apply() or Forget().
  [[nodiscard]] std::vector<Sideband> Preamble(PerfTime time = kEndOfTime) const;

  // Grows whenever MappingAt() may answer differently about the present. Never 0.
  [[nodiscard]] std::uint64_t map_changes() const { return map_changes_; }

  // For tests: how many names, address spaces and mapped ranges are kept, past ones included.
  [[nodiscard]] std::size_t CountEntries() const;

  [[nodiscard]] ImageStore& images() const { return images_; }

  [[nodiscard]] std::optional<std::uint64_t> KernelSymbolAddress(std::string_view name) const;

 private:
  class State;

  ImageStore& images_;
  std::unique_ptr<State> state_;
  std::uint64_t map_changes_ = 1;
};

}  // namespace auxreel
