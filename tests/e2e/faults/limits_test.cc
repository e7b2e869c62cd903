// Input past a limit that the manual states is refused by name, with little memory, time or disk.
#include <elf.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/file.h"
#include "base/zstd_stream.h"
#include "proto/perfdata/format.h"
#include "proto/record/attr.h"
#include "proto/record/record_builder.h"
#include "proto/record/record_type.h"
#include "proto/record/sample.h"
#include "proto/record/sideband.h"
#include "proto/wire/unix_socket.h"
#include "tests/support/daemon.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/support/sanitized.h"

namespace auxreel::test {
namespace {

using testing::HasSubstr;

// 200 MiB of address space, 10 s of CPU and files of 100 MiB. Sanitizers need more of the first
// two.
constexpr const char* kConfine =
    kSanitized ? "ulimit -f 102400" : "ulimit -v 204800 -t 10 -f 102400";

std::string Repeated(std::string_view text, std::size_t count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

Bytes Compressed(ByteSpan bytes) {
  Bytes frame;
  ZstdCompressor(1).Compress(bytes, ZstdCompressor::Then::kEnd, frame);
  return frame;
}

class PastALimit : public testing::Test {
 protected:
  [[nodiscard]] Outcome Run(const std::string& command) const {
    return Shell(fmt::format("cd {}; {}; export TMPDIR=.; {}", dir_.path(), kConfine, command));
  }

  void ExpectRefusal(const std::string& command, int status, const std::string& message) const {
    const Outcome outcome = Run(command);
    EXPECT_EQ(outcome.status, status) << command.substr(0, 100) << '\n' << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr(message)) << command.substr(0, 100);
  }

  // The start of a stream with `count` events.
  static Bytes Header(std::size_t count = 1) {
    Bytes bytes;
    AppendValue(bytes, std::array{kPerfMagic, kPipeHeaderSize});
    Attr attr;
    attr.sample_type = PERF_SAMPLE_IDENTIFIER;
    for (std::uint64_t id = 1; id <= count; ++id) {
      RecordBuilder record(bytes, record_type::kAttr);
      record.PutBytes(std::as_bytes(std::span(&attr, 1)).first(attr.size));
      record.Put(id);
    }
    return bytes;
  }

  TempDir dir_;
};

TEST_F(PastALimit, Options) {
  for (const auto& [command, message] : std::vector<std::pair<std::string, std::string>>{
           {"capture -m 2G -- true", "to 1 GiB"},
           {"capture --aux-size 2G -- true", "to 1 GiB"},
           {"capture --emulate --aux-size 257M -- true", "at most 256 MiB"},
           {"capture -e cs --call-graph dwarf,65529 -- true", "65528 bytes"},
           {"capture -e cs" + Repeated(",cs", 4096) + " -- true", "at most 4096 events"},
           {"capture -e '" + Repeated("{", 50000) + "' -- true", "cannot read the event"},
           {"capture -C 0-8192 -- true", "not a list of CPUs"},
           {"capture --duty 999us/1s -- true", "at least 1ms"},
           {"watch -o out" + Repeated(" --when exit", 17) + " -- true", "at most 16 triggers"},
           {"watch -o out --when 'f > 61min' -- true", "at most an hour"},
           {"decode x -j 257", "from 1 to 256"},
           {"decode x --itrace=g1025", "1024"},
           {"decode x --itrace=l1025", "1024"},
           {"decode x --itrace=i17592186044416i", "too large"},
           {"timechart x --width 100001", "100000"},
       }) {
    ExpectRefusal("auxreel " + command, 2, message);
  }
}

TEST_F(PastALimit, Config) {
  std::string recordings;
  for (int i = 0; i < 65; ++i) recordings += fmt::format("[recording.r{}]\npid = 1\n", i);
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {Repeated("#\n", 1 << 19) + "\n", "larger than the limit"},
           {"a = " + Repeated("[", 400'000), "depth of 256"},
           {"a = " + Repeated("{a = ", 100'000), "depth of 256"},
           {Repeated("a.", 400'000) + "a = 1", "over 4096 dots"},
           {"[" + Repeated("a.", 4096) + "a]", "the table 'a' is not known"},
           {"[recording." + Repeated("n", 65) + "]", "up to 64 ASCII letters"},
           {recordings, "more than 64 recordings"},
           {"[recording.a]\ncpu = '" + Repeated("0-8191,", 100'000) +
                "0'\n[recording.b]\npid = 1\n"
                "events = 'cs/nonsense/'",
            "no term 'nonsense'"},
       }) {
    ExpectRefusal("auxreeld --check-config --config " + dir_.Write("c.toml", text), 1, message);
  }
  ExpectRefusal("auxreeld --check-config --config /dev/zero", 1, "larger than the limit");
}

TEST_F(PastALimit, Requests) {
  const Daemon daemon(dir_, "", kConfine);
  for (const auto& [request, message] : std::vector<std::pair<std::string, std::string>>{
           {Repeated("x", 10 << 20), "longer than 64 KiB"},
           {Repeated("[", 60'000) + "\n", "16"},
           {Repeated(R"({"a":)", 17) + "1" + Repeated("}", 17) + "\n", "16"},
       }) {
    const UniqueFd socket = ConnectTo(daemon.socket()).value();
    send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
    std::array<char, 1024> reply{};
    ASSERT_GT(recv(socket.get(), reply.data(), reply.size() - 1, 0), 0);
    EXPECT_THAT(reply.data(), testing::AllOf(HasSubstr("BadRequest"), HasSubstr(message)));
  }
  EXPECT_EQ(daemon.Run("auxreel status").status, 0);
}

TEST_F(PastALimit, Files) {
  dir_.Write("events", AsText(Header(65537)));
  ExpectRefusal("auxreel dump --stats events", 3, "offset");

  Bytes tracing = Header();
  RecordBuilder(tracing, record_type::kTracingData).Put(std::uint64_t{(256 << 20) + 8});
  dir_.Write("tracing", AsText(tracing));
  ExpectRefusal("(cat tracing; head -c 300M /dev/zero) | auxreel decode -; exit ${PIPESTATUS[1]}",
                3, "TRACING_DATA");

  dir_.Write("plain", AsText(Header()));
  ASSERT_EQ(Shell(fmt::format("cd {}; zstd --long=28 < plain > wide", dir_.path())).status, 0);
  ExpectRefusal("auxreel decode wide", 3, "too much memory");
}

TEST_F(PastALimit, ZstdBombs) {
  // Each unpacks to 16 GiB.
  const std::string zeros(AsText(Compressed(Bytes(16 << 20))));
  const std::string bomb = Repeated(zeros, 1024);
  const auto after = [&](const Bytes& start) {
    return std::string(AsText(Compressed(start))) + bomb;
  };
  Bytes file;
  AppendValue(file, FileHeader{.attr_entry_size = sizeof(Attr) + sizeof(FileSection)});
  Bytes records = Header();
  for (int i = 0; i < 1024; ++i)
    RecordBuilder(records, record_type::kCompressed).PutBytes(AsBytes(zeros));

  for (const auto& [bytes, status, message] :
       std::vector<std::tuple<std::string, int, std::string>>{
           {bomb, 1, "not a perf.data"},
           {after(file), 1, "over 1000 times its size"},
           {after(Header()), 3, "impossible size 0"},
           {std::string(AsText(records)), 3, "impossible size 0"},
       }) {
    dir_.Write("bomb", bytes);
    ExpectRefusal("auxreel decode bomb", status, message);
    ExpectRefusal("cat bomb | auxreel dump -; exit ${PIPESTATUS[1]}", status, message);
  }
}

TEST_F(PastALimit, FilesThatNamesComeFromAreNotHeldInMemory) {
  std::string program = ReadFile(BuildPath("tests/programs/ticker")).value();
  const auto header = Load<Elf64_Ehdr>(AsBytes(program).data());
  for (std::size_t i = 0; i < header.e_shnum; ++i) {
    Store(&program[header.e_shoff + i * sizeof(Elf64_Shdr) + offsetof(Elf64_Shdr, sh_size)],
          Elf64_Xword{3} << 29);
  }
  for (const auto& [name, start] : {std::pair<std::string, std::string>{"program", program},
                                    {"tmp/perf-7.map", "20000 1000 early\n"},
                                    {"jit-7.dump", ""}}) {
    std::filesystem::resize_file(dir_.Write(name, start), std::uint64_t{4} << 30);
  }

  Attr attr;
  attr.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID;
  Bytes stream;
  AppendValue(stream, std::array{kPerfMagic, kPipeHeaderSize});
  RecordBuilder(stream, record_type::kAttr)
      .PutBytes(std::as_bytes(std::span(&attr, 1)).first(attr.size));
  for (std::uint64_t start = 0; const char* path : {"/program", "//anon", "/jit-7.dump"}) {
    start += 0x10000;
    AppendSideband(
        attr,
        {MmapRecord{
            .pid = 7, .tid = 7, .start = start, .size = 0x1000, .prot = PROT_EXEC, .path = path}},
        stream);
  }
  for (const std::uint64_t ip : {0x10000U, 0x20000U}) {
    AppendSample(attr, {{.pid = 7, .tid = 7}, PERF_RECORD_MISC_USER, ip}, stream);
  }
  dir_.Write("stream", AsText(stream));

  const Outcome outcome = Run("auxreel decode stream --symfs .");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(Lines(outcome.out),
              testing::ElementsAre(HasSubstr("[unknown] (/program)"), HasSubstr("early")));
}

TEST_F(PastALimit, ABareTraceFromAPipeIsNotHeldInMemory) {
  ExpectRefusal("auxreel decode --raw - < /dev/zero", 1, "Set TMPDIR to a folder with room");
}

TEST_F(PastALimit, RunningOutOfMemoryIsNoCrash) {
  if (kSanitized) GTEST_SKIP() << "sanitizers do not run under ulimit -v";
  ASSERT_EQ(
      Shell(fmt::format("auxreel capture --emulate -o {} -- true", dir_ / "true.data")).status, 0);
  ExpectRefusal("auxreel decode -j 256 true.data", 1, "out of memory or threads");
}

}  // namespace
}  // namespace auxreel::test
