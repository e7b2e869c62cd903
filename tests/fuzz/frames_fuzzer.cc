// Call frame information, and the unwinding that it drives. An entry's rules are for its own code.

#include "base/file.h"
#include "decoder/program/frame_rules.h"
#include "tests/decoder/program/fixture.h"
#include "tests/fuzz/fuzzer.h"

namespace auxreel::test {

// The input's last byte says what kind of section the rest is.
std::vector<std::string> Seeds() {
  constexpr std::string_view kSource = R"(
      void Other(void*);
      int Branches(int x) { if (x) return Other(0), 1; Other(&x); return x; }
      void Realigns(int size) { alignas(64) char a[64]; char b[size]; Other(a), Other(b); }
      void Catches() { try { Other(0); } catch (...) { Other(0); } })";
  const TempDir folder;
  std::vector<std::string> seeds;
  for (const auto& [flags, name, kind] :
       {std::tuple("-O2", ".eh_frame", 0), std::tuple("-O2 -m32", ".eh_frame", 2),
        std::tuple("-O2 -g -fno-asynchronous-unwind-tables -fno-exceptions '-Dtry=if(1)' "
                   "'-Dcatch(...)=else'",
                   ".debug_frame", 1)}) {
    const UniqueFd file = OpenRegularFile(BuildLibrary(folder, "lib", kSource, flags)).value();
    const GElf_Shdr header = ElfFile::Open(file.get())->FindSection(name)->header;
    const Bytes section = ReadRange(file.get(), header.sh_offset, header.sh_size);
    seeds.push_back(std::string(AsText(section)) + static_cast<char>(kind));
  }
  return seeds;
}

void Fuzz(ByteSpan input) {
  using enum dwarf::CallFrames::Kind;
  if (input.empty()) return;
  const auto kind = std::to_integer<unsigned>(input.back());
  const SpecialRegisters& special = (kind & 2) != 0 ? kSpecial32 : kSpecial64;
  const dwarf::CallFrames frames((kind & 1) != 0 ? kDebugFrame : kEhFrame,
                                 Bytes(input.begin(), input.end() - 1), 0x2000,
                                 static_cast<std::uint8_t>(special.word_size));
  const StackCopy stack{0x7000, input, special.word_size};
  FrameRegisters frame;
  frame.values.fill(stack.start + 16);
  for (const dwarf::CallFrames::Entry& entry : frames.entries()) {
    for (const std::uint64_t offset : {0U, entry.size / 2, entry.size - 1, entry.size}) {
      const auto row = frames.RowAt(entry.start + offset);
      if (!row) continue;
      const dwarf::CallFrames::Entry* owner = frames.Find(entry.start + offset);
      AUXREEL_CHECK(owner != nullptr && entry.start + offset - owner->start < owner->size);
      std::ignore = FrameRule(*row, special).Apply(frame, stack);
    }
  }
}

}  // namespace auxreel::test
