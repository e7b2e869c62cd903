#include "decoder/archive/inline_tables.h"

#include <algorithm>

#include "decoder/program/elf_file.h"
#include "decoder/program/inline_table.h"
#include "decoder/program/read_source_info.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxKeptTableBytes = 16 << 20;
constexpr std::uint64_t kQuickDwarfBytes = 4 << 20;

}  // namespace

InlineTables::InlineTables(ImageStore& images, std::uint64_t max_dwarf_bytes)
    : images_(images),
      max_dwarf_bytes_(std::min(max_dwarf_bytes, images.limits().dwarf_bytes)),
      tables_(kMaxKeptTableBytes) {}

const InlineTables::Table& InlineTables::Of(const Image& image) {
  return tables_.Get(image, [&] { return Make(image, max_dwarf_bytes_); });
}

const InlineTables::Table* InlineTables::IfQuick(const Image& image) {
  if (tables_.Has(image)) return &Of(image);
  auto table = Make(image, kQuickDwarfBytes);
  if (!table->lack.empty()) return nullptr;
  return &tables_.Get(image, [&] { return std::move(table); });
}

std::unique_ptr<InlineTables::Table> InlineTables::Make(const Image& image,
                                                        std::uint64_t max_bytes) const {
  auto table = std::make_unique<Table>();
  const auto file = images_.OpenQuietly(image);
  if (!file || ReadBuildId((*file)->get()).bytes != images_.BuildIdOf(image).bytes) {
    table->lack = "it has changed since it ran.\nKeep the file that ran, for --symfs.";
    return table;
  }
  const SourceOptions options{.lines = false,
                              .max_bytes = max_bytes,
                              .notice = [&](const std::string& why) { table->lack = why; }};
  const auto source =
      ReadSourceInfo((*file)->get(), images_.opener(), image.record().pid, image.name(), options);
  Bytes bytes = source ? WriteInlineTable(*source) : Bytes();
  if (source && table->lack.empty()) MarkAsWhole(bytes);
  if (bytes.size() > kMaxInlineTableSize) {
    table->lack = "there are too many.\nKeep the file that ran, for --symfs.";
    return table;
  }
  table->size = bytes.size();
  for (std::size_t at = 0; at < bytes.size(); at += embedded::kMaxPieceSize) {
    const std::size_t size = std::min(embedded::kMaxPieceSize, bytes.size() - at);
    table->pieces.push_back(embedded::Pack(at, ByteSpan(bytes).subspan(at, size)));
  }
  return table;
}

}  // namespace auxreel
