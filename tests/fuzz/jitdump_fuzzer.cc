// What a JIT writes: a jitdump or a perf map. One that is read while it grows must end up as one
// that is read whole.

#include "base/file.h"
#include "decoder/program/jit_dump.h"
#include "decoder/program/perf_map.h"
#include "proto/event/session.h"
#include "proto/names/demangle.h"
#include "tests/decoder/program/fixture.h"
#include "tests/fuzz/fuzzer.h"

namespace auxreel::test {
namespace {

constexpr std::int32_t kPid = 7;
constexpr std::uint64_t kArea = 0x1000;
constexpr std::uint64_t kAreaSize = 0x100;

// The input starts with this, and the file follows.
struct Choices {
  std::uint8_t perf_map = 0;
  std::uint8_t clock = 0;
  std::uint16_t cut = 0;  // What is there at the first look.
};

// The names and the code of the whole area.
std::string Survey(const TaskTable& tasks, PerfTime time) {
  std::string all;
  for (std::uint64_t address = kArea; address < kArea + kAreaSize; address += 0x20) {
    if (const auto placed = tasks.JitDumpOf(kPid)->Find(address, time)) {
      all += Demangle(placed->function->name).signature;
    }
    all += AsText(tasks.CodeAt(kPid, address, time));
  }
  AUXREEL_CHECK(tasks.VersionOf(kPid, time).until >= time);
  return all;
}

std::string ReadDump(const Choices& choices, std::string_view file, std::size_t cut) {
  FakeFiles files;
  files.is_live = true;
  files.Write("/jit-7.dump", file.substr(0, cut));
  Session session;
  if ((choices.clock & 1) != 0) session.pt = {.time = TimeConversion{}};
  Attr attr;
  attr.use_clockid = choices.clock >> 1 & 1;
  attr.clockid = CLOCK_MONOTONIC;
  session.events.Add({attr});
  ImageStore images(files);
  images.OnSession(session);
  TaskTable tasks(images);
  tasks.Apply({Map(kPid, 0x9000, 0x1000, "/jit-7.dump"), {.time = {1}}});
  tasks.Apply({Map(kPid, kArea, kAreaSize, "//anon"), {.time = {2}}});
  if (cut < file.size()) {
    Survey(tasks, {25});
    files.Append("/jit-7.dump", file.substr(cut));
  }
  const std::string last = Survey(tasks, kEndOfTime);
  return last + Survey(tasks, {25});
}

std::string ReadMap(const Choices& /*choices*/, std::string_view file, std::size_t cut) {
  PerfMap map;
  for (const std::string_view so_far : {file.substr(0, cut), file}) {
    map.Update(MakeMemoryFile(AsBytes(so_far)).value().get(), /*growing=*/true);
  }
  std::string all;
  for (std::uint64_t address = kArea; address < kArea + kAreaSize; address += 0x20) {
    if (const PerfMap::Line* line = map.Find(address)) all += Demangle(line->name).signature;
  }
  return all;
}

}  // namespace

std::vector<std::string> Seeds() {
  const std::string code(0x30, 'c');
  const std::string functions = JitLoad(10, kArea, "first", code, 1) +
                                JitLoad(20, kArea + 0x20, "_ZN2ns5ParseIiEEvPKcT_", code, 2) +
                                JitMove(30, kArea + 0x40, 1);
  return {Packed(Choices{0, 2, 100}) + JitHeader(1, false) + functions,
          Packed(Choices{0, 1, 30}) + JitHeader(1, true) + functions,
          Packed(Choices{0, 0, 200}) + JitHeader(5, false) + functions,
          Packed(Choices{1, 0, 20}) +
              "\xef\xbb\xbf"
              "1000 40 a name\r\n0x1020 0x10 _RNvCs1234_7mycrate3foo\n1080\t20 _Z1fi@plt\n"};
}

void Fuzz(ByteSpan input) {
  if (input.size() < sizeof(Choices)) return;
  const auto choices = Load<Choices>(input.data());
  const std::string_view file = AsText(input.subspan(sizeof choices));
  const auto read = (choices.perf_map & 1) != 0 ? ReadMap : ReadDump;
  AUXREEL_CHECK(read(choices, file, choices.cut) == read(choices, file, file.size()));
}

}  // namespace auxreel::test
