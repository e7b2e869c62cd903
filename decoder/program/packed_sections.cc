#include "decoder/program/packed_sections.h"

#include <lzma.h>
#include <zlib.h>

#include <memory>

#include "base/byte_cursor.h"
#include "base/file.h"
#include "base/zstd_stream.h"

namespace auxreel {
namespace {

struct SectionPacking {
  // The values of ch_type.
  enum class Method : std::uint32_t { kNone = 0, kZlib = 1, kZstd = 2 };

  Method method = Method::kNone;
  std::uint64_t header_size = 0;
  std::uint64_t size = 0;  // Zero if the header is damaged.
};

SectionPacking PackingOf(const ElfFile& elf, const ElfFile::Section& section) {
  using enum SectionPacking::Method;
  const GElf_Shdr& header = section.header;
  if (header.sh_type == SHT_NOBITS) return {};
  const bool flagged = (header.sh_flags & SHF_COMPRESSED) != 0;
  if (!flagged && !section.name.starts_with(".zdebug_")) return {kNone, 0, header.sh_size};

  const Bytes start =
      ReadRange(elf.fd(), header.sh_offset, std::min(header.sh_size, sizeof(Elf64_Chdr)));
  if (!flagged) {
    ByteCursor in(start, /*swapped=*/true);  // The size is big-endian in every file.
    if (AsText(in.Take(4)) != "ZLIB") return {kNone, 0, header.sh_size};
    return {kZlib, 12, in.Read<std::uint64_t>()};
  }
  ByteCursor in(start, elf.big_endian());
  const auto method = static_cast<SectionPacking::Method>(in.Read<std::uint32_t>());
  if (elf.is_64_bit()) in.Skip(4);
  const std::uint64_t size = elf.is_64_bit() ? in.Read<std::uint64_t>() : in.Read<std::uint32_t>();
  if (method != kZlib && method != kZstd) return {};
  return {method, elf.is_64_bit() ? sizeof(Elf64_Chdr) : sizeof(Elf32_Chdr), size};
}

bool Inflate(ByteSpan packed, std::span<std::byte> out) {
  uLongf size = out.size();
  return uncompress(reinterpret_cast<Bytef*>(out.data()), &size,
                    reinterpret_cast<const Bytef*>(packed.data()), packed.size()) == Z_OK &&
         size == out.size();
}

}  // namespace

std::uint64_t UnpackedSize(const ElfFile& elf, const ElfFile::Section& section) {
  return PackingOf(elf, section).size;
}

Bytes ReadSection(const ElfFile& elf, const ElfFile::Section& section,
                  dwarf::Allowance& allowance) {
  using enum SectionPacking::Method;
  const SectionPacking packing = PackingOf(elf, section);
  const GElf_Shdr& header = section.header;
  if (packing.size == 0 || header.sh_size < packing.header_size ||
      header.sh_size > FileSize(elf.fd()) ||
      !allowance.Spend(std::max(packing.size, header.sh_size))) {
    return {};
  }
  Bytes stored = ReadRange(elf.fd(), header.sh_offset + packing.header_size,
                           header.sh_size - packing.header_size);
  if (packing.method == kNone) return stored;
  Bytes bytes(packing.size);
  const bool whole =
      packing.method == kZlib ? Inflate(stored, bytes) : DecompressFrame(stored, bytes);
  return whole ? std::move(bytes) : Bytes();
}

Result<UniqueFd> UnpackMiniDebugInfo(const ElfFile& elf) {
  constexpr std::uint64_t kMaxDecoderBytes = 80 << 20;  // `xz -9` needs 65 MiB.
  const auto section = elf.FindSection(".gnu_debugdata");
  if (!section) return Fail("it has no .gnu_debugdata");
  dwarf::Allowance allowance(elf.MaxUnpackedSize());
  const Bytes packed = ReadSection(elf, *section, allowance);

  lzma_stream stream{};
  const std::unique_ptr<lzma_stream, void (*)(lzma_stream*)> owner(&stream, &lzma_end);
  lzma_ret status = lzma_stream_decoder(&stream, kMaxDecoderBytes, 0);
  stream.next_in = reinterpret_cast<const std::uint8_t*>(packed.data());
  stream.avail_in = packed.size();
  AUXREEL_ASSIGN(UniqueFd file, MakeMemoryFile());
  for (Bytes piece(256 << 10); status == LZMA_OK && allowance.Spend(piece.size());) {
    stream.next_out = reinterpret_cast<std::uint8_t*>(piece.data());
    stream.avail_out = piece.size();
    status = lzma_code(&stream, LZMA_FINISH);
    AUXREEL_TRY(WriteAll(file.get(), ByteSpan(piece).first(piece.size() - stream.avail_out)));
  }
  if (status != LZMA_STREAM_END) return Fail("its .gnu_debugdata is damaged or too large");
  return file;
}

}  // namespace auxreel
