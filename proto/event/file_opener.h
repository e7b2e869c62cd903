#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/record/sideband.h"

namespace auxreel {

class Attachment;
struct CarriedName;
struct KernelCopy;
struct Session;

// Has programs and their debug files by build id. Thread-safe.
class DebugServer {
 public:
  enum class Kind { kProgram, kDebugFile };

  virtual ~DebugServer() = default;

  // May take seconds. `path` is the program's, for messages. The caller checks the build id.
  virtual Result<UniqueFd> Fetch(Kind kind, const BuildId& id, std::string_view path) = 0;
};

// How the decoder gets at code and names: through /proc for a live recording; in the capture
// itself, a --symfs folder or the file system for a file. Paths come from the traced program, so
// only regular files are ever opened. Thread-safe.
class FileOpener {
 public:
  virtual ~FileOpener() = default;

  // Whether files may vanish, so that each must be opened as soon as its mapping is seen.
  [[nodiscard]] virtual bool live() const = 0;

  // Tells which host and kernel made the recording.
  virtual void OnSession(const Session& /*session*/) {}

  // The file behind a mapping; for "[vdso]", a copy of it. The caller checks the build id.
  virtual Result<UniqueFd> OpenMapped(const MmapRecord& mapping) = 0;

  // A perf map, jitdump or debug file, as process `pid` would see it and with its rights.
  virtual Result<UniqueFd> OpenAs(std::int32_t pid, const std::string& path) = 0;

  // "kcore", "kallsyms", "modules" or "notes" of the recorded kernel.
  virtual Result<UniqueFd> OpenKernelFile(std::string_view name) = 0;

  // All of one of those but "kcore". Empty if it cannot be read.
  std::string ReadKernelFile(std::string_view name);

  // The machine code of the BPF function that a KSYMBOL record placed at `address`.
  virtual Result<Bytes> ReadBpfCode(std::uint64_t address) = 0;

  // The rest is about what a recording carries in itself.

  // Comes for each of a recording's attachments, before the events that need it.
  virtual void OnAttachment(const Attachment& /*attachment*/) {}

  // The function at `offset` of what `mapping` maps. It lives as long as the opener.
  virtual const CarriedName* NameAt(const MmapRecord& /*mapping*/, std::uint64_t /*offset*/,
                                    PerfTime /*time*/) {
    return nullptr;
  }

  // For a file that OpenMapped() cannot give: one that has its frame information and nothing else.
  virtual Result<UniqueFd> OpenFrames(const MmapRecord& /*mapping*/) {
    return Fail("the recording does not have it");
  }

  // The inlined calls of a mapped file, for where its DWARF is not to be had.
  virtual Result<UniqueFd> OpenInlineTable(const MmapRecord& /*mapping*/) {
    return Fail("the recording does not have it");
  }

  // ReadBpfCode(), where programs that had the address in turn are told apart by their names.
  virtual Result<Bytes> ReadNamedBpfCode(std::uint64_t address, std::string_view /*name*/) {
    return ReadBpfCode(address);
  }

  // A reading of CLOCK_MONOTONIC on the clock of the records, if the recording relates the two.
  virtual std::optional<PerfTime> FromMonotonic(std::uint64_t /*ns*/) { return std::nullopt; }

  // The kernel's code from just before a live trace began, or null. Set before the opener is
  // shared.
  [[nodiscard]] const std::shared_ptr<const KernelCopy>& kernel_copy() const {
    return kernel_copy_;
  }
  void set_kernel_copy(std::shared_ptr<const KernelCopy> copy) { kernel_copy_ = std::move(copy); }

  // The last place to look for a file, or null. Set before the opener is shared.
  [[nodiscard]] DebugServer* debug_server() const { return debug_server_.get(); }
  void set_debug_server(std::shared_ptr<DebugServer> server) { debug_server_ = std::move(server); }

 private:
  std::shared_ptr<const KernelCopy> kernel_copy_;
  std::shared_ptr<DebugServer> debug_server_;
};

// Whether an open file has the inode that `mapping` names. True if it names none.
bool HasRecordedInode(int fd, const MmapRecord& mapping);

// Without the " (deleted)" that the kernel appends.
std::string_view WithoutDeleted(std::string_view path);

// The vdso that this host's kernel gives to 64-bit processes.
Result<UniqueFd> CopyOwnVdso();

}  // namespace auxreel
