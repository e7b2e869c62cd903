// What a worker can and cannot do, tried from inside the sandbox on this test's own files.
#include "daemon/worker/sandbox.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>
#include <system_error>
#include <thread>

#include <gmock/gmock.h>

#include "base/file.h"
#include "tests/support/paths.h"
#include "tests/support/sanitized.h"

namespace auxreel {
namespace {

// Whether `attempt` succeeds in a child: one in the sandbox if there is a `confinement`.
bool Succeeds(const std::optional<Confinement>& confinement, const std::function<bool()>& attempt) {
  const pid_t child = fork();
  if (child == 0) _exit(confinement && !EnterSandbox(*confinement, -1) ? 2 : attempt() ? 0 : 1);
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_THAT(status, testing::AnyOf(0, 1 << 8));
  return status == 0;
}

bool CanMap(std::size_t size, int protection, int flags) {
  return mmap(nullptr, size, protection, flags | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

bool CanStartThread() {
  try {
    std::thread([] {}).join();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

class Sandbox : public testing::Test {
 protected:
  void SetUp() override {
    if (test::kSanitized) GTEST_SKIP() << "a sanitizer needs files for its reports";
    chmod(dir_.path().c_str(), 0777);
    chmod(path_.c_str(), 0666);
  }

  test::TempDir dir_;
  const std::string path_ = dir_.Write("file", "content");
  const UniqueFd file_ = OpenFile(path_, O_RDONLY).value();
};

TEST_F(Sandbox, RefusesAllThatReachesBeyondTheProcess) {
  const pid_t daemon = getpid();
  const std::string other = dir_ / "other";
  struct stat status{};
  rlimit limit{};
  const std::vector<std::pair<const char*, std::function<bool()>>> attempts{
      {"open", [&] { return open(path_.c_str(), O_RDONLY) >= 0; }},
      {"create", [&] { return creat(other.c_str(), 0666) >= 0; }},
      {"stat", [&] { return stat(path_.c_str(), &status) == 0; }},
      {"stat with a flag",
       [&] { return fstatat(file_.get(), path_.c_str(), &status, AT_EMPTY_PATH) == 0; }},
      {"statx",
       [&] {
         struct statx more{};
         return statx(AT_FDCWD, path_.c_str(), 0, STATX_SIZE, &more) == 0;
       }},
      {"access", [&] { return access(path_.c_str(), R_OK) == 0; }},
      {"socket", [] { return socket(AF_UNIX, SOCK_STREAM, 0) >= 0; }},
      {"kill", [&] { return kill(daemon, 0) == 0; }},
      {"tgkill", [&] { return tgkill(daemon, daemon, 0) == 0; }},
      {"signals by descriptor", [&] { return fcntl(file_.get(), F_SETOWN, daemon) == 0; }},
      {"another's limits", [&] { return prlimit(daemon, RLIMIT_NOFILE, nullptr, &limit) == 0; }},
      {"fork",
       [] {
         const pid_t child = fork();
         if (child == 0) _exit(0);
         return child > 0;
       }},
      {"exec", [] { return execl("/bin/true", "true", nullptr) == 0; }},
      {"a thread", CanStartThread},
      {"new code", [] { return CanMap(4096, PROT_READ | PROT_EXEC, MAP_PRIVATE); }},
      {"memory that hides", [] { return CanMap(4096, PROT_READ, MAP_SHARED); }},
      {"a file in memory", [] { return memfd_create("x", 0) >= 0; }},
      {"too much memory", [] { return CanMap(1 << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE); }},
  };
  for (const auto& [name, attempt] : attempts) {
    EXPECT_FALSE(Succeeds(Confinement{.data_bytes = 512 << 20}, attempt)) << name;
    EXPECT_TRUE(Succeeds(std::nullopt, attempt)) << name << " must work outside";
  }
}

TEST_F(Sandbox, LeavesWhatDecodingNeeds) {
  EXPECT_TRUE(Succeeds(Confinement{.threads = true}, [&] {
    return FileSize(file_.get()) == 7 && AsText(ReadRange(file_.get(), 3, 4)) == "tent" &&
           CanMap(1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE) && CanStartThread();
  }));
}

}  // namespace
}  // namespace auxreel
