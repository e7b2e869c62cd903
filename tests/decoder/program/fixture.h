#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "decoder/program/image_store.h"
#include "decoder/resolve/symbolizer.h"
#include "decoder/trace/task_table.h"
#include "tests/support/kcore.h"
#include "tests/support/paths.h"

namespace auxreel::test {

// Files that a test holds as text.
class FakeFiles final : public FileOpener {
 public:
  [[nodiscard]] bool live() const override { return is_live; }
  Result<UniqueFd> OpenMapped(const MmapRecord& mapping) override { return Open(mapping.path); }
  Result<UniqueFd> OpenAs(std::int32_t /*pid*/, const std::string& path) override {
    return Open(path);
  }
  Result<UniqueFd> OpenKernelFile(std::string_view name) override { return Open(name); }
  Result<Bytes> ReadBpfCode(std::uint64_t address) override;

  // These change the file under whoever has it open.
  void Write(const std::string& path, std::string_view content);
  void Append(const std::string& path, std::string_view content);

  void Remove(const std::string& path) { files_.erase(path); }

  bool is_live = false;
  int opened = 0;
  std::map<std::uint64_t, std::string> bpf_code;

 private:
  Result<UniqueFd> Open(std::string_view path);

  std::map<std::string, UniqueFd, std::less<>> files_;
};

// A base class, so that the files are there before the World that follows it.
struct FakeFilesHolder {
  FakeFiles files;
};

// A task table with all that goes with it, and short ways to tell it things.
struct World {
  explicit World(FileOpener& files, const ImageLimits& limits = {})
      : images(files, limits), tasks(images), symbols(tasks) {}

  void At(std::uint64_t time, const SidebandBody& body) { tasks.Apply({body, {.time = {time}}}); }

  // Up to `size` bytes.
  [[nodiscard]] std::string Code(std::int32_t pid, std::uint64_t address,
                                 std::uint64_t time = UINT64_MAX, std::size_t size = 1) const {
    return std::string(AsText(tasks.CodeAt(pid, address, {time})).substr(0, size));
  }

  std::string_view Name(std::int32_t pid, std::uint64_t address, std::uint64_t time = UINT64_MAX) {
    return symbols.Resolve(pid, address, {time}).function->name;
  }

  ImageStore images;
  TaskTable tasks;
  Symbolizer symbols;
};

inline MmapRecord Map(std::int32_t pid, std::uint64_t start, std::uint64_t size,
                      std::string_view path, std::uint64_t offset = 0) {
  return {.pid = pid,
          .tid = pid,
          .start = start,
          .size = size,
          .file_offset = offset,
          .prot = PROT_READ | PROT_EXEC,
          .path = path};
}

// Where tests map the whole of a library.
inline constexpr std::uint64_t kLibrary = 0x7f0000000000;
inline MmapRecord MapLibrary(std::int32_t pid, std::string_view path) {
  return Map(pid, kLibrary, 1 << 28, path);
}

inline ForkRecord Fork(std::int32_t parent, std::int32_t pid) {
  return {{pid, parent, pid, parent}};
}
inline ExitRecord Exit(std::int32_t pid, std::int32_t tid) { return {{pid, pid, tid, tid}}; }

// Compiles C++ to a shared library, and returns its path.
std::string BuildLibrary(const TempDir& folder, const std::string& name, std::string_view source,
                         std::string_view flags = "");

// As binutils sees them.
std::uint64_t AddressByNm(const std::string& path, std::string_view linkage_name);
BuildId BuildIdByReadelf(const std::string& path);

std::string JitHeader(std::uint64_t time, bool tsc);
std::string JitLoad(std::uint64_t time, std::uint64_t address, std::string_view name,
                    std::string_view code, std::uint64_t index = 0);
std::string JitMove(std::uint64_t time, std::uint64_t to, std::uint64_t index);

}  // namespace auxreel::test
