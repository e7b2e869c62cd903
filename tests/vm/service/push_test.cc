// auxreel-push@.service, from inside its sandbox to a store on loopback.

#include <string>

#include "tests/vm/service/service.h"

namespace auxreel::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

TEST_F(Service, PushSendsOverTlsWithRootsSecretsAndGoesOnAfterARestart) {
  Must(
      "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost "
      "-keyout key -out /etc/auxreel/push/ca.pem && cat key /etc/auxreel/push/ca.pem >both");
  const Process store(fmt::format("exec python3 -B {} port log --tls both",
                                  SourcePath("tests/e2e/history/store.py")));
  const Process web("exec /vm/bin/workload until=/never work=3000 sleep=20");
  WriteConfig(
      fmt::format("[recording.web]\npid = {}\nevents = ['cpu-clock']\nfreq = 99\nprofile = '1s'\n"
                  "allow = ['auxreel-push']",
                  web.pid()));
  ASSERT_TRUE(Eventually([&] { return CountOf(store.err(), "listening") > 0; })) << store.err();
  const auto journal = [] { return Shell("journalctl -u auxreel-push@web --no-pager").out; };

  // At first there is no file of headers. Both files have the line ends of Windows.
  Must(
      R"(printf 'URL=https://localhost:%s\r\nPROTOCOL=otlp\r\nOPTIONS=--label env=prod --label "rack=a 1")"
      R"( --ca-file /etc/auxreel/push/ca.pem\r\n' $(cat port) >/etc/auxreel/push/web.env && )"
      "systemctl start auxreel-push@web");
  ASSERT_TRUE(Eventually("test -s log")) << journal();
  Must(R"(umask 077; printf 'Authorization: Bearer s3cret\r\n' >/etc/auxreel/push/web.headers && )"
       "systemctl restart auxreel-push@web");
  ASSERT_TRUE(Eventually("grep -q 'Bearer s3cret' log")) << journal();
  EXPECT_THAT(Must("cd /proc/$(systemctl show -P MainPID auxreel-push@web) && stat -c %U . && cat "
                   "status cmdline environ")
                  .out,
              AllOf(HasSubstr("auxreel-push\n"), HasSubstr("CapBnd:\t0000000000000000"),
                    HasSubstr("Seccomp:\t2"), Not(HasSubstr("s3cret"))));
  Must("systemctl stop auxreel-push@web");
  WriteConfig("");

  EXPECT_EQ(
      Must("jq -sc '[all(.totals.cpu > 0), (map(.start) | . == unique), .[0].labels.rack]' log")
          .out,
      "[true,true,\"a 1\"]\n");
  EXPECT_THAT(journal(), AllOf(HasSubstr("0 rejected, 0 missed"), Not(HasSubstr("s3cret")),
                               Not(HasSubstr("Failed"))));
}

}  // namespace
}  // namespace auxreel::test
