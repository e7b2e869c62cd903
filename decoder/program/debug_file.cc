#include "decoder/program/debug_file.h"

#include <zlib.h>

#include <algorithm>

#include "base/file.h"
#include "decoder/dwarf/cursor.h"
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

// Up to `size` bytes, as they are stored.
Bytes StartOfSection(const ElfFile& elf, std::string_view name, std::uint64_t size = 8192) {
  const auto section = elf.FindSection(name);
  if (!section) return {};
  return ReadRange(elf.fd(), section->header.sh_offset, std::min(section->header.sh_size, size));
}

std::string FolderOfFile(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

struct CommonFileLink {
  std::string path;
  BuildId id;
};

// .gnu_debugaltlink, or what DWARF 5 has made of it (7.3.6). The common file has a .debug_sup too,
// with the same id and no path.
CommonFileLink CommonFileLinkOf(const ElfFile& elf) {
  if (const Bytes link = StartOfSection(elf, ".gnu_debugaltlink"); !link.empty()) {
    ByteCursor in(link);
    return {std::string(in.TakeCString()), MakeBuildId(in.rest())};
  }
  const Bytes link = StartOfSection(elf, ".debug_sup");
  dwarf::Cursor in(link, false, 3);
  return {std::string(in.TakeCString()), MakeBuildId(in.Take(in.Unsigned()))};
}

Result<UniqueFd> Download(FileOpener& opener, const BuildId& id, const std::string& path) {
  if (opener.debug_server() == nullptr || id.size == 0) return Fail("there is no server to ask");
  return opener.debug_server()->Fetch(DebugServer::Kind::kDebugFile, id, path);
}

}  // namespace

std::string DebugPathOf(const BuildId& id) {
  return fmt::format("{}{}.debug", kDebugByBuildId, ToHex(id).insert(2, "/"));
}

bool HasDwarf(const ElfFile& elf) {
  return std::ranges::any_of(std::array{".debug_info", ".zdebug_info"}, [&](const char* name) {
    return std::ranges::any_of(StartOfSection(elf, name, 8),
                               [](std::byte byte) { return byte != std::byte{0}; });
  });
}

std::optional<DebugFile> FindDebugFile(FileOpener& opener, std::int32_t pid,
                                       const std::string& path, const ElfFile& elf,
                                       DebugContent wanted) {
  std::vector<std::string> candidates;
  const BuildId id = elf.ReadBuildId();
  if (id.size != 0) candidates.push_back(DebugPathOf(id));

  // A name, padding to four bytes, and the file's CRC.
  const Bytes link = StartOfSection(elf, ".gnu_debuglink");
  const std::string name(ByteCursor(link).TakeCString());
  const auto checksum =
      dwarf::Cursor(link, elf.big_endian(), AlignUp(name.size() + 1, 4)).Read<std::uint32_t>();
  if (!name.empty() && name.find('/') == std::string::npos) {
    const std::string folder = FolderOfFile(path);
    for (const std::string& place : {folder, folder + ".debug/", "/usr/lib/debug" + folder}) {
      if (place + name != path) candidates.push_back(place + name);
    }
  }

  const auto fits = [&](const Result<UniqueFd>& file) {
    const auto debug = file.and_then([](const UniqueFd& fd) { return ElfFile::Open(fd.get()); });
    return debug && (wanted == DebugContent::kSymbols || HasDwarf(*debug)) &&
           (id.size != 0 ? SameBuild(id, debug->ReadBuildId())
                         : HasChecksum(debug->fd(), checksum));
  };
  for (std::string& candidate : candidates) {
    auto file = opener.OpenAs(pid, candidate);
    if (fits(file)) return DebugFile{std::move(candidate), *std::move(file)};
  }
  auto file = Download(opener, id, path);
  if (!fits(file)) return std::nullopt;
  return DebugFile{DebugPathOf(id), *std::move(file)};
}

Result<std::optional<UniqueFd>> FindCommonDebugFile(FileOpener& opener, std::int32_t pid,
                                                    const std::string& path, const ElfFile& elf) {
  const CommonFileLink link = CommonFileLinkOf(elf);
  if (link.path.empty() || link.id.size == 0) return std::nullopt;
  const auto fits = [&](const Result<UniqueFd>& file) {
    const auto common = file.and_then([](const UniqueFd& fd) { return ElfFile::Open(fd.get()); });
    return common && (SameBuild(link.id, common->ReadBuildId()) ||
                      SameBuild(link.id, CommonFileLinkOf(*common).id));
  };
  const std::string named = link.path.starts_with('/') ? link.path : FolderOfFile(path) + link.path;
  for (const std::string& candidate : {DebugPathOf(link.id), named}) {
    if (auto file = opener.OpenAs(pid, candidate); fits(file)) return *std::move(file);
  }
  if (auto file = Download(opener, link.id, named); fits(file)) return *std::move(file);
  return Fail("{} is missing, or of another build", named);
}

}  // namespace auxreel
