#include "decoder/program/image.h"

#include "base/text.h"

namespace auxreel {
namespace {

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
  return IsAnonymousCode(record) ? kAnonymous : kData;
}

}  // namespace auxreel
