#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/record/sideband.h"

namespace auxreel {

struct Session;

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

  // The machine code of the BPF function that a KSYMBOL record placed at `address`.
  virtual Result<Bytes> ReadBpfCode(std::uint64_t address) = 0;
};

// Whether an open file has the inode that `mapping` names. True if it names none.
bool HasRecordedInode(int fd, const MmapRecord& mapping);

// The vdso that this host's kernel gives to 64-bit processes.
Result<UniqueFd> CopyOwnVdso();

}  // namespace auxreel
