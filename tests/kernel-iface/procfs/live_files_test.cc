#include "kernel-iface/procfs/live_files.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include <bpf/bpf.h>
#include <gmock/gmock.h>

#include "base/file.h"
#include "tests/support/as_root.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

constexpr uid_t kNobody = 65534;
constexpr std::string_view kAsNobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";

std::string ContentOf(const Result<UniqueFd>& file) {
  return file ? ReadAll(file->get(), 1 << 24).value() : "refused: " + file.error().message;
}

std::uint64_t InodeOf(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return status.st_ino;
}

// A process that has reached `sleep`, or a copy of it of that name.
struct Sleeper : Process {
  explicit Sleeper(const std::string& command) : Process("exec " + command + " 600") {
    EXPECT_TRUE(WaitUntil([&] {
      return ReadFile(fmt::format("/proc/{}/comm", pid())) == "sleep\n";
    })) << err();
  }

  void End() {
    Signal(SIGKILL);
    Wait();
  }
};

class LiveFiles : public ::testing::Test {
 protected:
  LiveFiles() { fs::permissions(folder.path(), fs::perms(0755)); }

  TempDir folder;
  const std::unique_ptr<FileOpener> files = MakeLiveFiles();
};

TEST_F(LiveFiles, AReplacedProgramGivesItsOldBytesUntilItEnds) {
  const std::string path = folder / "sleep";
  fs::copy_file("/bin/sleep", path);
  Sleeper sleeper(path);
  const MmapRecord record{.pid = sleeper.pid(), .inode = InodeOf(path), .path = path};
  fs::rename(folder.Write("new", "another program"), path);

  EXPECT_TRUE(ContentOf(files->OpenMapped(record)) == ReadFile("/bin/sleep"));
  sleeper.End();
  EXPECT_THAT(ContentOf(files->OpenMapped(record)), HasSubstr("replaced"));
}

TEST_F(LiveFiles, ADeletedLibraryIsFoundWhateverAddressTheRecordGives) {
  if (RanAgainAsRoot()) return;
  const std::string path = folder.Write("lib.so", "code");
  void* mapped = mmap(nullptr, 4, PROT_READ, MAP_PRIVATE, OpenRegularFile(path)->get(), 0);
  const std::uint64_t inode = InodeOf(path);
  fs::rename(folder.Write("new", "another library"), path);

  for (const std::uint64_t start : {reinterpret_cast<std::uint64_t>(mapped), std::uint64_t{4096}}) {
    MmapRecord record{.pid = getpid(), .start = start, .size = 4096, .path = path};
    EXPECT_EQ(ContentOf(files->OpenMapped(record)), "code");
    record.inode = inode;
    EXPECT_EQ(ContentOf(files->OpenMapped(record)), "code");
  }
  munmap(mapped, 4);
}

TEST_F(LiveFiles, AProgramThatHasEndedIsFoundByItsPath) {
  Sleeper sleeper("sleep");
  sleeper.End();
  const std::string path = folder.Write("program", "code");
  fs::create_symlink(path, folder / "link");
  EXPECT_EQ(
      ContentOf(files->OpenMapped({.pid = sleeper.pid(), .inode = InodeOf(path), .path = path})),
      "code");
  EXPECT_FALSE(files->OpenMapped({.pid = sleeper.pid(), .path = folder / "link"}));
}

TEST_F(LiveFiles, PathsAreThoseOfTheProcesssOwnMountsAndPids) {
  if (RanAgainAsRoot()) return;
  const std::string a = folder.Write("a", "program A");
  const std::string b = folder.Write("b", "program B");
  const Process container(fmt::format(
      "exec unshare -mpf --kill-child sh -c 'mount --bind {1} {0}; mount -t tmpfs none /tmp; "
      "echo names >/tmp/perf-1.map; exec sleep 600'",
      a, b));
  const Sleeper bound(fmt::format("unshare -m sh -c 'mount --bind {} {}; exec sleep $0'", b, a));
  EXPECT_EQ(ContentOf(files->OpenMapped({.pid = bound.pid(), .path = a})), "program B");

  std::int32_t pid = 0;
  ASSERT_TRUE(WaitUntil([&] {
    const std::string child = Shell(fmt::format("pgrep -x sleep -P {}", container.pid())).out;
    return !child.empty() && (pid = std::stoi(child)) != 0;
  }));
  EXPECT_EQ(ContentOf(files->OpenAs(pid, fmt::format("/tmp/perf-{}.map", pid))), "names\n");
}

TEST_F(LiveFiles, APerfMapThatLinksToARootOnlyFileRevealsNothing) {
  if (RanAgainAsRoot()) return;
  const std::string secret = folder.Write("secret", "1000 10 secret\n");
  Sleeper sleeper(fmt::format("{} sleep", kAsNobody));
  const std::string map = fmt::format("/tmp/perf-{}.map", sleeper.pid());
  ASSERT_EQ(Shell(fmt::format("{} ln -s {} {}", kAsNobody, secret, map)).status, 0);

  fs::permissions(secret, fs::perms(0644));
  EXPECT_EQ(ContentOf(files->OpenAs(sleeper.pid(), map)), "1000 10 secret\n");
  fs::permissions(secret, fs::perms(0640));
  EXPECT_THAT(ContentOf(files->OpenAs(sleeper.pid(), map)), HasSubstr("Permission denied"));
  sleeper.End();
  EXPECT_FALSE(files->OpenAs(sleeper.pid(), map));
  EXPECT_FALSE(MakeLiveFiles()->OpenAs(sleeper.pid(), map)) << "a process that was never seen";

  // Nor does the link work for a process of root's that gets the same number.
  const std::string own_map = fmt::format("/tmp/perf-{}.map", getpid());
  fs::rename(map, own_map);
  EXPECT_FALSE(files->OpenAs(getpid(), own_map));
  fs::remove(own_map);
  EXPECT_TRUE(OpenRegularFile(secret)) << "our own rights are as they were";
}

TEST_F(LiveFiles, AClientsRecordingHasOnlyTheClientsRights) {
  if (RanAgainAsRoot()) return;
  const std::string secret = folder.Write("secret", "secret");
  fs::permissions(secret, fs::perms(0600));
  const auto for_client = MakeLiveFiles(FileRights{kNobody, kNobody});
  EXPECT_EQ(ContentOf(files->OpenAs(getpid(), secret)), "secret");
  EXPECT_FALSE(for_client->OpenAs(getpid(), secret));
  EXPECT_FALSE(for_client->OpenMapped({.pid = getpid(), .path = secret}));
  EXPECT_TRUE(files->OpenKernelFile("kallsyms"));
  EXPECT_FALSE(for_client->OpenKernelFile("kallsyms"));
}

TEST_F(LiveFiles, OnlyRegularFilesAreOpened) {
  const std::string fifo = folder / "fifo";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  EXPECT_THAT(ContentOf(files->OpenAs(getpid(), fifo)), HasSubstr("not a regular file"));
  EXPECT_FALSE(files->OpenAs(getpid(), "/proc/self/exe"));
}

TEST_F(LiveFiles, ABpfProgramHasItsMachineCode) {
  if (RanAgainAsRoot()) return;
  const std::array<bpf_insn, 2> returns_a_number{
      {{.code = BPF_ALU | BPF_MOV | BPF_K, .imm = 0x1234}, {.code = BPF_JMP | BPF_EXIT}}};
  const UniqueFd program(bpf_prog_load(BPF_PROG_TYPE_SOCKET_FILTER, "number", "",
                                       returns_a_number.data(), returns_a_number.size(), nullptr));
  std::uint64_t address = 0;
  bpf_prog_info info{};
  info.nr_jited_ksyms = 1;
  info.jited_ksyms = reinterpret_cast<std::uintptr_t>(&address);
  std::uint32_t size = sizeof info;
  ASSERT_EQ(bpf_obj_get_info_by_fd(program.get(), &info, &size), 0);
  if (address == 0) GTEST_SKIP() << "this kernel interprets BPF, or hides its addresses";

  EXPECT_THAT(AsText(files->ReadBpfCode(address).value()), HasSubstr("\xb8\x34\x12"));
  EXPECT_FALSE(files->ReadBpfCode(address + 1));
}

}  // namespace
}  // namespace auxreel::test
