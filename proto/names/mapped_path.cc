#include "proto/names/mapped_path.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>

namespace auxreel {

bool HasNoFile(std::string_view path) {
  constexpr std::array<std::string_view, 5> kPrefixes{"[", "//anon", "/dev/zero", "/anon_hugepage",
                                                      "/SYSV"};
  return path.empty() ||
         std::ranges::any_of(kPrefixes, [&](auto prefix) { return path.starts_with(prefix); });
}

bool IsAnonymousCode(const MmapRecord& record) {
  constexpr std::array<std::string_view, 5> kFromKernel{kVdsoName, "[vsyscall]", "[uprobes]",
                                                        "[vectors]", "[sigpage]"};
  return record.pid != -1 && (record.prot & PROT_EXEC) != 0 && HasNoFile(record.path) &&
         std::ranges::count(kFromKernel, record.path) == 0;
}

}  // namespace auxreel
