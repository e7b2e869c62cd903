#include "decoder/program/debug_file.h"

#include <zlib.h>

#include <elfutils/libdwelf.h>

#include "base/file.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kMaxChecksummedSize = std::uint64_t{1} << 30;

bool HasChecksum(int fd, std::uint32_t expected) {
  constexpr std::size_t kStep = 1 << 20;
  const std::uint64_t size = FileSize(fd);
  if (size > kMaxChecksummedSize) return false;
  uLong sum = 0;
  for (std::uint64_t offset = 0; offset < size; offset += kStep) {
    const Bytes bytes = ReadRange(fd, offset, kStep);
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }
  return sum == expected;
}

}  // namespace

std::string DebugPathOf(const BuildId& id) {
  return fmt::format("{}{}.debug", kDebugByBuildId, ToHex(id).insert(2, "/"));
}

std::optional<DebugFile> FindDebugFile(FileOpener& opener, std::int32_t pid,
                                       const std::string& path, const ElfFile& elf) {
  std::vector<std::string> candidates;
  const BuildId id = elf.ReadBuildId();
  if (id.size != 0) candidates.push_back(DebugPathOf(id));
  GElf_Word checksum = 0;
  const char* link = dwelf_elf_gnu_debuglink(elf.handle(), &checksum);
  if (link != nullptr && std::strchr(link, '/') == nullptr) {
    const std::string folder = path.substr(0, path.rfind('/') + 1);
    for (const std::string& place : {folder, folder + ".debug/", "/usr/lib/debug" + folder}) {
      if (place + link != path) candidates.push_back(place + link);
    }
  }

  for (std::string& candidate : candidates) {
    auto file = opener.OpenAs(pid, candidate);
    if (!file) continue;
    if (id.size != 0 ? SameBuild(id, ReadBuildId(file->get()))
                     : HasChecksum(file->get(), checksum)) {
      return DebugFile{std::move(candidate), *std::move(file)};
    }
  }
  return std::nullopt;
}

}  // namespace auxreel
