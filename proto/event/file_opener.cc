#include "proto/event/file_opener.h"

#include <elf.h>
#include <linux/fs.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/file.h"

namespace auxreel {

std::string FileOpener::ReadKernelFile(std::string_view name) {
  const auto file = OpenKernelFile(name);
  return file ? ReadAll(file->get(), std::size_t{256} << 20).value_or("") : "";
}

std::string_view WithoutDeleted(std::string_view path) {
  constexpr std::string_view kDeleted = " (deleted)";
  if (path.ends_with(kDeleted)) path.remove_suffix(kDeleted.size());
  return path;
}

bool HasRecordedInode(int fd, const MmapRecord& mapping) {
  if (mapping.inode == 0) return true;
  // btrfs and overlays show stat() another device than perf, and overlays use the number's top
  // bits.
  struct stat status{};
  if (fstat(fd, &status) != 0) return false;
  if (static_cast<std::uint32_t>(status.st_ino ^ mapping.inode) != 0) return false;

  // A file that replaces a deleted one often gets its number.
  std::uint64_t generation = 0;
  if (mapping.inode_generation == 0 || ioctl(fd, FS_IOC_GETVERSION, &generation) != 0) return true;
  return static_cast<std::uint32_t>(generation ^ mapping.inode_generation) == 0;
}

Result<UniqueFd> CopyOwnVdso() {
  const auto* start = reinterpret_cast<const std::byte*>(getauxval(AT_SYSINFO_EHDR));
  if (start == nullptr) return Fail("this kernel has no vdso");
  // The section headers come last.
  const auto header = Load<Elf64_Ehdr>(start);
  return MakeMemoryFile({start, header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr)});
}

}  // namespace auxreel
