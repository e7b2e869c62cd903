#include "proto/perfdata/file_layout.h"

#include <algorithm>
#include <bit>

#include "base/byte_cursor.h"
#include "base/units.h"
#include "proto/event/source.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kMaxSection = 256 << 20;

FileSection ReadPlace(ByteCursor& in) {
  return {in.Read<std::uint64_t>(), in.Read<std::uint64_t>()};
}

Failure CutInHeader(std::size_t size) {
  return Fail(ErrorKind::kDamaged,
              "it is cut short at offset {}, inside its header.\nCopy or record it again.", size);
}

Failure Refuse(std::string_view start) {
  if (start.empty()) {
    return Fail("it is empty, not a perf.data file.\nCheck that the recording was started.");
  }
  if (std::string_view("PERFILE2").starts_with(start) ||
      std::string_view("2ELIFREP").starts_with(start)) {
    return CutInHeader(start.size());
  }
  if (start.starts_with("PERFFILE") || start.starts_with("ELIFFREP")) {
    return Fail(
        "it is in the PERFFILE format from before 2012, which is not supported.\n"
        "Convert it with `perf inject -i OLD -o NEW`.");
  }
  using Packer = std::pair<std::string_view, std::string_view>;
  for (const auto& [magic, tool] : {Packer{"\x1f\x8b", "gzip"},
                                    {"\xfd"
                                     "7zXZ",
                                     "xz"},
                                    {"BZh", "bzip2"}}) {
    if (!start.starts_with(magic)) continue;
    return Fail(
        "it is compressed with {0}, and is not a perf.data file as it stands.\n"
        "Pipe it in: {0} -dc FILE | auxreel decode -",
        tool);
  }
  return Fail(
      "it is not a perf.data file.\n"
      "Give one from `auxreel capture` or `perf record`; a bare PT buffer needs --raw.");
}

// The map is made of the writer's longs, whose size the file does not give. Every perf sets
// HOSTNAME.
void FixFeatureMap(FileHeader& header) {
  if (header.Has(feature::kHostname)) return;
  FileHeader narrow = header;
  for (std::uint64_t& word : narrow.features) word = std::rotl(word, 32);
  if (narrow.Has(feature::kHostname)) header = narrow;
}

}  // namespace

Result<FileLayout> ReadFileHeader(ByteInput& input) {
  AUXREEL_ASSIGN(ByteSpan bytes, input.Peek(kPipeHeaderSize));
  if (bytes.size() < kPipeHeaderSize && !input.damage().empty()) {
    return Fail(ErrorKind::kDamaged, "it is cut short or damaged at offset {}: {}", bytes.size(),
                input.damage());
  }
  const auto magic = ByteCursor(bytes).Read<std::uint64_t>();
  if (magic != kPerfMagic && magic != ByteSwap(kPerfMagic)) return Refuse(AsText(bytes));
  if (bytes.size() < kPipeHeaderSize) return CutInHeader(bytes.size());

  FileLayout layout{.swapped = magic != kPerfMagic};
  FileHeader& header = layout.header;
  header.size = ByteCursor(bytes.subspan(sizeof magic), layout.swapped).Read<std::uint64_t>();
  if (header.is_pipe()) {
    input.Consume(kPipeHeaderSize);
    return layout;
  }
  if (header.size < offsetof(FileHeader, features)) {
    return Fail(ErrorKind::kDamaged, "the header's size at offset 8 is {}, which is impossible",
                header.size);
  }
  AUXREEL_TRY(input.Spool());
  AUXREEL_ASSIGN(bytes, input.Peek(sizeof header));
  ByteCursor in(bytes.subspan(std::min(bytes.size(), kPipeHeaderSize)), layout.swapped);
  header.attr_entry_size = in.Read<std::uint64_t>();
  header.attrs = ReadPlace(in);
  header.data = ReadPlace(in);
  header.obsolete = ReadPlace(in);
  if (header.size >= sizeof header) {
    for (std::uint64_t& word : header.features) word = in.Read<std::uint64_t>();
  }
  if (!in.ok()) return CutInHeader(bytes.size());
  if (!header.data.EndsWithin(INT64_MAX)) {
    return Fail(ErrorKind::kDamaged, "the place of the data, at offset 40, is impossible");
  }
  if (layout.swapped) FixFeatureMap(header);
  return layout;
}

Result<Bytes> ReadSection(const ByteInput& input, const FileSection& section,
                          std::string_view what) {
  if (section.size == 0) return {};
  if (!section.EndsWithin(input.size())) {
    return Fail(ErrorKind::kDamaged,
                "it is cut short at offset {}: {} should take {} bytes from offset {}",
                input.size(), what, section.size, section.offset);
  }
  if (section.size > kMaxSection) {
    return Fail(ErrorKind::kDamaged, "{} at offset {} is larger than the limit of {}", what,
                section.offset, FormatSize(kMaxSection));
  }
  return TraceBytes(input.file(), section.offset, section.size).ReadAll();
}

Result<> ReadAttrTable(const ByteInput& input, const FileLayout& layout, SessionBuilder& session) {
  const FileHeader& header = layout.header;
  if (header.attr_entry_size < PERF_ATTR_SIZE_VER0 + sizeof(FileSection) ||
      header.attrs.size % header.attr_entry_size != 0) {
    return Fail(ErrorKind::kDamaged, "the attr size at offset 16 is {}, which is impossible",
                header.attr_entry_size);
  }
  AUXREEL_ASSIGN(const Bytes table, ReadSection(input, header.attrs, "the list of events"));
  std::uint64_t id_bytes = 0;
  for (ByteCursor in(table, layout.swapped); !in.rest().empty();) {
    const std::uint64_t offset = header.attrs.offset + table.size() - in.rest().size();
    const ByteSpan attr = in.Take(header.attr_entry_size - sizeof(FileSection));
    AUXREEL_ASSIGN(const Bytes ids, ReadSection(input, ReadPlace(in), "the ids of an event"));
    id_bytes += ids.size();
    if (id_bytes > std::min(input.size(), kMaxSection) || !session.AddEvent(attr, ids)) {
      return Fail(ErrorKind::kDamaged, "the event at offset {} is past the limit on events or ids",
                  offset);
    }
  }
  return {};
}

Result<> ReadFeatureSections(const ByteInput& input, FileLayout& layout, SessionBuilder& session) {
  const FileHeader& header = layout.header;
  FileSection table_place{.offset = header.data.offset + header.data.size};
  for (const std::uint64_t word : header.features) {
    table_place.size += static_cast<unsigned>(std::popcount(word)) * sizeof(FileSection);
  }
  AUXREEL_ASSIGN(const Bytes table, ReadSection(input, table_place, "the list of features"));

  Result<> first_fault;
  ByteCursor in(table, layout.swapped);
  for (unsigned bit = 0; bit < feature::kEnd; ++bit) {
    if (!header.Has(bit)) continue;
    const FileSection place = ReadPlace(in);
    const bool inside = place.EndsWithin(input.size());
    if (inside) layout.features[bit] = place;
    if (inside && bit >= feature::kPortableEnd) continue;

    const std::string what = feature::NameOf(bit).empty()
                                 ? fmt::format("feature {}", bit)
                                 : fmt::format("the {} feature", feature::NameOf(bit));
    const Result<> read = ReadSection(input, place, what).and_then([&](const Bytes& section) {
      return session.AddFeature(bit, section)
                 ? Result<>()
                 : Fail(ErrorKind::kDamaged, "{} at offset {} is damaged", what, place.offset);
    });
    if (first_fault) first_fault = read;
  }
  return first_fault;
}

}  // namespace auxreel
