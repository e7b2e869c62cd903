#include "decoder/program/image.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/text.h"

namespace auxreel {
namespace {

bool HasNoFile(std::string_view path) {
  constexpr std::array<std::string_view, 5> kPrefixes{"[", "//anon", "/dev/zero", "/anon_hugepage",
                                                      "/SYSV"};
  return path.empty() ||
         std::ranges::any_of(kPrefixes, [&](auto prefix) { return path.starts_with(prefix); });
}

bool IsJitDump(std::string_view path) {
  const std::string_view name = FileName(path);
  return name.starts_with("jit-") && name.ends_with(".dump");
}

}  // namespace

Image::Kind KindOf(const MmapRecord& record) {
  using enum Image::Kind;
  if (record.pid == -1) return kKernel;
  if (record.path == kVdsoName) return kFile;
  if (!HasNoFile(record.path)) return IsJitDump(record.path) ? kJitDump : kFile;
  const bool from_kernel = record.path == "[vsyscall]" || record.path == "[uprobes]" ||
                           record.path == "[vectors]" || record.path == "[sigpage]";
  return (record.prot & PROT_EXEC) != 0 && !from_kernel ? kAnonymous : kData;
}

}  // namespace auxreel
