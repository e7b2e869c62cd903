// Embedded code: the records that carry files in a capture, and the ELF files and kallsyms in them.
// The code that comes out of a capture must be the code that went in.

#include "base/byte_cursor.h"
#include "base/file.h"
#include "base/text.h"
#include "base/zstd_stream.h"
#include "decoder/archive/code_embedder.h"
#include "decoder/archive/embedded_files.h"
#include "decoder/functions/find_function.h"
#include "decoder/functions/function_exits.h"
#include "decoder/program/elf_symbols.h"
#include "decoder/resolve/source_lines.h"
#include "decoder/resolve/unwinder.h"
#include "proto/names/carried_names.h"
#include "proto/perfdata/writer.h"
#include "tests/decoder/program/fixture.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/proto/perfdata/recordings.h"
#include "tests/support/kcore.h"

namespace auxreel::test {
namespace {

using embedded::Role;

// The input's last byte says what the rest is.
enum Kind : std::uint8_t { kItems, kLibraryFile, kFileToEmbed, kKallsyms, kKcore, kKinds };

constexpr std::int32_t kPid = 7;
constexpr std::uint64_t kKernelText = 0xffffffff81000000;

// Payloads, each after a byte that gives its size.
void ExtractItems(ByteSpan input) {
  EmbeddedFiles files;
  CarriedNames names;
  for (ByteCursor in(input); !in.rest().empty();) {
    const ByteSpan payload = in.Take(in.Read<std::uint8_t>());
    Bytes records;
    AppendOwnRecords(OwnKind::kCode, payload, records);
    files.Add({OwnKind::kCode, payload.size(), TraceBytes(std::move(records))});
    names.Add(payload);
  }
  std::ignore = names.Find({.pid = kPid, .path = "/lib"}, input.size(), kEndOfTime);
  for (const EmbeddedFiles::File& file : files.Find(Role::kMapped, "/lib")) {
    if (const auto copy = EmbeddedFiles::Extract(file)) {
      AUXREEL_CHECK(FileSize(copy->get()) >= file.size);
      std::ignore = ReadBuildId(copy->get());
    }
  }
}

void ExamineLibrary(ByteSpan input) {
  FakeFiles files;
  files.Write("/lib", AsText(input));
  const UniqueFd file = files.OpenAs(kPid, "/lib").value();
  const auto symbols = ReadElfSymbols(file.get(), files, kPid, "/lib");
  if (!symbols) return;
  for (const ElfFunction& function :
       FindFunctions(*symbols, "/lib", "Inner").value_or(std::vector<ElfFunction>())) {
    // It reads as much as the symbol claims.
    if (function.size > input.size()) continue;
    ExitFinder finder(file.get(), *symbols, [](std::uint64_t offset) { return offset % 8 != 0; });
    std::ignore = finder.ExitsOf(function);
    std::ignore = finder.ReturnSitesOf(function);
    std::ignore = finder.IsReturnSite(function.file_offset + function.size / 2);
  }

  World world(files);
  world.At(1, MapLibrary(kPid, "/lib"));
  SourceLines lines(world.tasks);
  Unwinder unwinder(world.tasks);
  Attr attr;
  attr.sample_regs_user = 0x1c0;  // The frame pointer, the stack pointer and the address.
  for (const SymbolTable* table : {&symbols->table, &symbols->stubs}) {
    for (const SymbolTable::Entry& entry : table->entries()) {
      const std::uint64_t address = kLibrary + entry.start + entry.size / 2;
      const std::array<std::uint64_t, 6> words{0x7000, 0x7000, address, address, address, address};
      std::ignore = world.Name(kPid, address);
      std::ignore = lines.At(kPid, address);
      Sample sample{{.pid = kPid}};
      sample.user_regs = {PERF_SAMPLE_REGS_ABI_64, words};
      sample.user_stack = std::as_bytes(std::span(words));
      sample.user_stack_valid = sizeof words;
      std::vector<std::uint64_t> chain;
      unwinder.Unwind(attr, sample, chain);
    }
  }
}

void EmbedAndExtract(ByteSpan input) {
  constexpr std::uint64_t kMapped = 0x100;
  static const auto session = std::make_shared<const Session>(TracingSession());
  Batch batch{.session = session};
  AppendSideband(session->events[0].attr, {Map(kPid, kLibrary, kMapped, "/lib", kMapped)},
                 batch.records);
  FakeFiles files;
  files.is_live = true;
  files.Write("/lib", AsText(input));
  ImageStore images(files);
  MemorySink sink;
  const auto writer = PerfDataWriter::ToSink(sink);
  CodeEmbedder embedder(images, *writer, true);
  AUXREEL_CHECK(writer->WriteBatch(batch) && embedder.OnBatch(batch) && embedder.Finish() &&
                writer->Finish({}));

  EmbeddedFiles carried;
  for (const Attachment& attachment : ReplayBytes(sink.bytes).attachments) carried.Add(attachment);
  const UniqueFd copy = EmbeddedFiles::Extract(carried.Find(Role::kMapped, "/lib").at(0)).value();
  const UniqueFd original = files.OpenAs(kPid, "/lib").value();
  AUXREEL_CHECK(ReadRange(copy.get(), kMapped, kMapped) ==
                ReadRange(original.get(), kMapped, kMapped));
}

void ExamineKernel(const std::string& name, ByteSpan input) {
  FakeFiles files;
  files.Write(name, AsText(input));
  World world(files);
  world.At(1, Map(-1, kKernelText, 0x2000, "[kernel.kallsyms]_text", kKernelText));
  for (const std::uint64_t offset : {0, 0x18, 0xff8, 0x3000}) {
    std::ignore = world.Name(kPid, kKernelText + offset);
    std::ignore = world.Code(kPid, kKernelText + offset, UINT64_MAX, SIZE_MAX);
  }
}

}  // namespace

std::vector<std::string> Seeds() {
  std::string items;
  const auto add = [&](const embedded::Item& item, std::string_view content = {}) {
    Bytes payload = embedded::WriteItem(item);
    if (!content.empty()) AppendStoredZstdFrame(AsBytes(content), payload);
    items.append(1, static_cast<char>(payload.size())).append(AsText(payload));
  };
  add({1, embedded::EmbeddedHeader{.build_id = {{1, 2}, 2}, .path = "/lib"}});
  add({1, embedded::Piece{0, 4}}, "\177ELF");
  add({1, embedded::Piece{64, 4}}, "code");
  add({1, embedded::Seal{100}});
  std::vector<std::string> seeds{
      items + Packed(kItems), MakeKcore(kKernelText, "some code") + Packed(kKcore),
      "ffffffff81000000 T _text\nffffffff81000010 w weak\nffffffff81003000 t f\t[m]\n" +
          Packed(kKallsyms)};

  const TempDir folder;
  for (const char* flags :
       {"-g", "-g -gdwarf-4 -gz -fno-asynchronous-unwind-tables -fno-exceptions",
        "-s -m32 -fcf-protection"}) {
    const std::string path = BuildLibrary(
        folder, "lib",
        "int Other(int);\n inline int Twice(int x) { return 2 * Other(x); }\n"
        "[[gnu::noinline]] static int Inner(int x) { return Twice(x) + 1; }\n"
        "int Outer(int x) { return Inner(x) + 1; }\n",
        fmt::format("{} -Wl,--build-id,-z,noseparate-code,-z,norelro,-z,max-page-size=16", flags));
    for (const Kind kind : {kLibraryFile, kFileToEmbed}) {
      seeds.push_back(ReadFile(path).value() + Packed(kind));
    }
  }
  return seeds;
}

void Fuzz(ByteSpan input) {
  if (input.empty()) return;
  const auto kind = std::to_integer<unsigned>(input.back()) % kKinds;
  input = input.first(input.size() - 1);
  if (kind == kItems) return ExtractItems(input);
  if (kind == kLibraryFile) return ExamineLibrary(input);
  if (kind == kFileToEmbed) return EmbedAndExtract(input);
  ExamineKernel(kind == kKallsyms ? "kallsyms" : "kcore", input);
}

}  // namespace auxreel::test
