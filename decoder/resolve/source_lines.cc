#include "decoder/resolve/source_lines.h"

#include <sys/stat.h>

#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "decoder/program/go_table.h"
#include "decoder/program/image_store.h"
#include "decoder/program/inline_table.h"
#include "decoder/program/read_source_info.h"
#include "proto/names/demangle.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxKnownAddresses = 1 << 17;

// Empty if the recording has none.
Bytes CarriedTableOf(FileOpener& opener, const Image& image) {
  const auto file = opener.OpenInlineTable(image.record());
  if (!file) return {};
  return ReadRange(file->get(), 0, std::min(FileSize(file->get()), kMaxInlineTableSize));
}

// Only if it is whole. That of a Go program is not if the DWARF of its C parts was missing.
ImageSource ReadCarriedSource(ImageStore& images, const Image& image) {
  if (image.kind() != Image::Kind::kFile) return {};
  Bytes table = CarriedTableOf(images.opener(), image);
  if (!IsMarkedAsWhole(table)) return {};
  const auto file = images.Open(image);
  const auto elf = file.and_then([](const SharedFd& fd) { return ElfFile::Open(fd->get()); });
  if (!elf || GoTable::Read(*elf)) return {};
  return {ReadInlineTable(std::move(table)), elf->Loads()};
}

bool IsUnpackedCopy(FileOpener& opener, int fd) {
  struct stat status{};
  return !opener.live() && fstat(fd, &status) == 0 && status.st_nlink == 0;
}

ImageSource ReadImageSource(ImageStore& images, const Image& image, bool nested) {
  if (image.kind() != Image::Kind::kFile) return {};
  const auto file = images.Open(image);
  const auto elf = file.and_then([](const SharedFd& fd) { return ElfFile::Open(fd->get()); });
  if (!elf) return {};
  FileOpener& opener = images.opener();
  const SourceOptions options{
      // A capture's copy of a small program has the start of its DWARF, in the last page of code.
      .own_dwarf = nested || !IsUnpackedCopy(opener, elf->fd()),
      .max_bytes = images.limits().dwarf_bytes,
      .notice = [&images, name = image.name()](const std::string& why) {
        images.AddNotice(fmt::format("lines or inlined calls of {} are missing: {}", name, why));
      }};
  auto info = ReadSourceInfo(elf->fd(), opener, image.record().pid, image.name(), options);
  if (!info && !nested) info = ReadInlineTable(CarriedTableOf(opener, image));
  return {std::move(info), elf->Loads()};
}

SourceFrame FrameAt(const SourcePlace& place) {
  return {"", place.file != nullptr ? place.file->path : "", place.line};
}

}  // namespace

class SourceLines::File {
 public:
  explicit File(ImageSource source) : source_(std::move(source)) {}

  std::span<const SourceFrame> At(std::uint64_t offset) {
    if (!source_.info) return {};
    if (known_.size() == kMaxKnownAddresses) known_.clear();
    const auto [known, added] = known_.try_emplace(offset);
    if (const auto address = added ? source_.segments.AddressOf(offset) : std::nullopt) {
      known->second = LookUp(*address);
    }
    return known->second;
  }

  [[nodiscard]] const ImageSource& source() const { return source_; }
  [[nodiscard]] std::size_t bytes() const { return source_.info ? source_.info->bytes() : 0; }

 private:
  [[nodiscard]] std::vector<SourceFrame> LookUp(std::uint64_t address) const {
    const auto line = source_.info->LineAt(address);
    if (!line) return {};
    std::vector frames{FrameAt(line->place)};
    for (const SourceScope* scope = source_.info->ScopeAt(address).scope;
         scope != nullptr && scope->caller != nullptr; scope = scope->caller) {
      frames.back().inlined_function = ShownNameOf(*scope);
      frames.push_back(FrameAt(scope->call));
    }
    return frames;
  }

  const ImageSource source_;
  std::unordered_map<std::uint64_t, std::vector<SourceFrame>> known_;
};

SourceLines::SourceLines(const TaskTable& tasks)
    : tasks_(tasks),
      files_(tasks.images().limits().dwarf_bytes / 2),
      carried_(tasks.images().limits().dwarf_bytes / 4) {}

SourceLines::~SourceLines() = default;

SourceLines::File& SourceLines::FileOf(const Image& image, bool nested) {
  return files_.Get(image, [&] {
    return std::make_unique<File>(ReadImageSource(tasks_.images(), image, nested));
  });
}

// A capture's table is read many times as fast as the DWARF that it was made from.
const ImageSource& SourceLines::ScopesOf(const Image& image, bool nested) {
  if (!nested) {
    const File& carried = carried_.Get(
        image, [&] { return std::make_unique<File>(ReadCarriedSource(tasks_.images(), image)); });
    if (carried.source().info) return carried.source();
  }
  return FileOf(image, nested).source();
}

const ImageSource& SourceLines::Of(const Image& image) { return FileOf(image, false).source(); }

std::span<const SourceFrame> SourceLines::At(const Image& image, std::uint64_t offset) {
  const auto [program, start] = tasks_.images().ProgramAt(image, offset);
  return FileOf(*program, start != 0).At(offset - start);
}

std::span<const SourceFrame> SourceLines::At(std::int32_t pid, std::uint64_t address) {
  const auto mapping = tasks_.MappingAt(pid, address);
  if (!mapping || !mapping->executable) return {};
  return At(*mapping->image, mapping->OffsetOf(address));
}

std::optional<ScopeRange> SourceLines::ScopeAt(std::int32_t pid, std::uint64_t address) {
  const auto mapping = tasks_.MappingAt(pid, address);
  if (!mapping || !mapping->executable) return std::nullopt;
  const std::uint64_t offset = mapping->OffsetOf(address);
  const auto [program, start] = tasks_.images().ProgramAt(*mapping->image, offset);
  const ImageSource& source = ScopesOf(*program, start != 0);
  const auto linked = source.segments.AddressOf(offset - start);
  if (!source.info || !linked) return std::nullopt;
  const ScopeRange range = source.info->ScopeAt(*linked);
  return ScopeRange{address - std::min(*linked - range.start, address - mapping->start),
                    address + std::min(range.end - *linked, mapping->end - address), range.scope};
}

std::string ShownNameOf(const SourceScope& scope) {
  return scope.linkage_name.empty() ? "[inlined]" : Demangle(scope.linkage_name).name;
}

}  // namespace auxreel
