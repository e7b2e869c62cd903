// Names from elfutils' own server, on the loopback interface.
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>
#include <optional>

#include "tests/e2e/names/fixture.h"
#include "tests/support/as_root.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

class Debuginfod : public NamesTest {
 protected:
  void Prepare() {
    folder.Write("app.c", R"(
        volatile long sink;
        static inline __attribute__((always_inline)) void step(void) { ++sink; }
        static __attribute__((noinline)) void hidden_work(void) {
          for (int i = 0; i < 100000; ++i) step();
        }
        int main(void) { hidden_work(); })");
    Run("mkdir served; gcc -O1 -g app.c -o served/app; strip served/app -o app");

    // The server listens on every interface, so the test gets a network with only this one.
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    socket_ = UniqueFd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    ifreq loopback{};
    std::strcpy(loopback.ifr_name, "lo");
    loopback.ifr_flags = IFF_UP;
    ASSERT_EQ(ioctl(socket_.get(), SIOCSIFFLAGS, &loopback), 0);

    // The port is ours, and refuses connections until somebody listens.
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    ASSERT_EQ(bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    ASSERT_EQ(getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &size), 0);
    port_ = ntohs(address.sin_port);
  }

  void Serve() {
    socket_.reset();
    server_.emplace(
        fmt::format("unset DEBUGINFOD_URLS; exec debuginfod -p {} -d :memory: -c 1 -C 2 -F {}",
                    port_, folder / "served"));
    const std::string find =
        WithServer("DEBUGINFOD_CACHE_PATH=$(mktemp -d -p .) debuginfod-find debuginfo served/app");
    ASSERT_TRUE(WaitUntil([&] { return Shell("cd " + folder.path() + "; " + find).status == 0; }))
        << server_->err();
  }

  [[nodiscard]] std::string WithServer(std::string_view command) const {
    return fmt::format(
        "export no_proxy='*' DEBUGINFOD_URLS=http://127.0.0.1:{} DEBUGINFOD_CACHE_PATH={}; {}",
        port_, folder / "cache", command);
  }

  UniqueFd socket_;

 private:
  unsigned port_ = 0;
  std::optional<Process> server_;
};

TEST_F(Debuginfod, NamesAStrippedProgramAndOneThatIsGone) {
  if (RanAgainAsRoot()) return;
  ASSERT_NO_FATAL_FAILURE(Prepare());
  Run("auxreel capture --emulate -- ./app; auxreel capture --emulate --no-code -o bare.data -- "
      "./app");
  EXPECT_THAT(Run("auxreel report perf.data").out,
              AllOf(HasSubstr("app+0x"), Not(HasSubstr("hidden_work"))));
  Serve();

  const Outcome first = Run(WithServer("auxreel report perf.data"));
  EXPECT_THAT(first.out, HasSubstr("hidden_work"));
  EXPECT_THAT(first.err, HasSubstr("downloading the debug file of " + folder / "app"));

  const Outcome gone =
      Run(WithServer("rm app; auxreel decode bare.data --itrace=i10000i --srcline"));
  EXPECT_THAT(gone.out, AllOf(HasSubstr("hidden_work"), HasSubstr("app.c:5")));
  EXPECT_THAT(gone.err, Not(HasSubstr("the debug file"))) << "it is in the cache";
}

TEST_F(Debuginfod, AServerThatIsDownOrSilentIsToldOfOnceAndNamesLater) {
  if (RanAgainAsRoot()) return;
  ASSERT_NO_FATAL_FAILURE(Prepare());
  Run("auxreel capture --emulate -- ./app");
  const Outcome refused = Run(WithServer("auxreel report perf.data"));
  EXPECT_THAT(refused.out, HasSubstr("app+0x"));
  EXPECT_EQ(CountOf(refused.err, "debuginfod has failed: Connection refused"), 1U) << refused.err;

  ASSERT_EQ(listen(socket_.get(), 8), 0);
  const Outcome silent = Run(WithServer("DEBUGINFOD_TIMEOUT=1 auxreel report perf.data"));
  EXPECT_EQ(CountOf(silent.err, "no server has sent anything"), 1U) << silent.err;

  Serve();
  EXPECT_THAT(Run(WithServer("auxreel report perf.data")).out, HasSubstr("hidden_work"));
}

}  // namespace
}  // namespace auxreel::test
