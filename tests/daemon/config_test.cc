#include "daemon/config/config.h"

#include <gmock/gmock.h>

#include "daemon/server/requests.h"
#include "recorder/options/option_table.h"

namespace auxreel {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;
using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

std::string ErrorIn(std::string_view text) {
  const auto config = ParseConfig(text, "c.toml");
  return config ? "" : config.error().message;
}

TEST(Config, KeysAreTheLongFlags) {
  const auto config = ParseConfig(
      "\xef\xbb\xbf[daemon]\r\nmax_memory = '1 GiB'\r\nmax_decode_cpu = '50%'\r\n"
      "[recording.z]\r\npid = [1, '2,3']\r\naux_size = '4m'\r\nmmap_pages = 16\r\nduty = "
      "'10ms/1s'\r\n"
      "events = [{event = 'sched:sched_switch', filter = 'prev_pid == 1'}, 'cycles']\r\n"
      "[recording.a]\r\nreplay = 'old.data'\r\n",
      "/etc/c.toml");
  ASSERT_TRUE(config) << config.error().message;
  EXPECT_EQ(config->limits.max_memory, 1 << 30);
  EXPECT_EQ(config->limits.max_decode_cpu, 0.5);
  const RecordingSpec& options = config->recordings[0].spec;
  EXPECT_THAT(options.capture.pids, ElementsAre(1, 2, 3));
  EXPECT_EQ(options.capture.aux_size, 4 << 20);
  EXPECT_EQ(options.capture.ring_size, 16 * 4096);
  EXPECT_EQ(options.duty, (Duty{10ms, 1s}));
  using Event = CaptureSpec::Event;
  EXPECT_THAT(options.capture.events,
              ElementsAre(Event{"sched:sched_switch", "prev_pid == 1"}, Event{"cycles", ""}));
  EXPECT_EQ(config->recordings[1].replay, "/etc/old.data");
}

TEST(Config, ReadsTheSameHoweverItWasSaved) {
  const std::string plain =
      "# Größen\n[daemon]\nstate_dir = 'données'\nmax_memory = '512M'\nstall_timeout = '2min'\n"
      "[access]\nadmins = 'équipe'\n"
      "[recording.a]\ncgroup = '服务.slice'\nwhen = [\n  'größe > 5ms',\n]\ncooldown = '7us'\n"
      "[recording.b]\nemulate = ['echo', \'\'\'\nun\ndeux\'\'\']\nmax_disk = '1G'\n";
  const auto with = [&](std::string_view old, std::string_view now) {
    std::string text = plain;
    for (std::size_t at = 0; (at = text.find(old, at)) != text.npos; at += now.size()) {
      text.replace(at, old.size(), now);
    }
    EXPECT_NE(text, plain);
    return text;
  };
  for (const std::string& text :
       {plain, with("\n", "\r\n"), "\xef\xbb\xbf" + plain, plain.substr(0, plain.size() - 1),
        with("512M", "512m"), with("512M", "512 MiB"), with("512M", "0.5gb"), with("1G", "1GIB"),
        with("2min", "2MIN"), with("2min", "120 Seconds"), with("5ms", "5 MS"), with("7us", "7µs"),
        with(" = ", "\t=\t")}) {
    SCOPED_TRACE(text);
    const auto config = ParseConfig(text, "/é/c.toml");
    ASSERT_TRUE(config) << config.error().message;
    EXPECT_EQ(config->limits.max_memory, 512 << 20);
    EXPECT_EQ(config->limits.stall_timeout, 2min);
    EXPECT_THAT(config->admins, ElementsAre("équipe"));
    const RecordingSpec& watched = config->recordings.at(0).spec;
    EXPECT_EQ(watched.capture.cgroup, "服务.slice");
    EXPECT_EQ(watched.flight.folder, "/é/données/a");
    EXPECT_EQ(watched.flight.when.at(0).function, "größe");
    EXPECT_EQ(watched.flight.when.at(0).threshold, 5ms);
    EXPECT_EQ(watched.flight.cooldown, 7us);
    EXPECT_THAT(config->recordings.at(1).spec.capture.command, ElementsAre("echo", "un\ndeux"));
    EXPECT_EQ(config->recordings.at(1).rotation.value_or(Rotation()).total_bytes, 1 << 30);
  }
}

TEST(Config, AFaultIsNamedWithItsLineAndTheNearestSpelling) {
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"[deamon]", "1: the table 'deamon' is not known. Did you mean 'daemon'?"},
           {"[daemon]\n\nmax_memroy = 1",
            "3: unknown key 'max_memroy'. Did you mean 'max_memory'?"},
           {"[daemon]\nmax_memory = 512", "2: max_memory: 512 B is too small"},
           {"[daemon]\nstate_dir = 5", "2: state_dir: a number is the wrong type"},
           {"[daemon\n", "1: not valid TOML"},
           {"[[recording]]\npid = 1", "1: 'recording' must be a table"},
           {"[recording.a]\npid = 1\nsched = 'yes'", "3: sched: text is the wrong type"},
           {"[recording.a]\npid = 1\nstart = 'on_subscribe'",
            "3: start: 'on_subscribe' is not known. Did you mean 'on-subscribe'?"},
           {"[recording.a]\npid = [1,\n-2]", "3: pid: '-2' is not a whole number"},
           {"[recording.a]\npid = 1\nduty = '2s/1s'", "3: duty: '2s/1s' must be on"},
           {"[recording.a]\nitrace = 'c'", "1: recording 'a' has nothing to record"},
           {"[recording.a]\npid = 1\nreplay = 'x'", "1: recording 'a' has more than one"},
           {"[recording.'café']\npid = 1", "1: 'café' cannot name a recording. Use up to 64 ASCII"},
           {"\xff\xfe[", "1: the file is in UTF-16"},
           {"[daemon]\nstate_dir = 'caf\xe9'\n", "2: not valid TOML: Encountered invalid utf-8"},
           {"[daemon]\rmax_memory = '1G'\r", "1: its lines end in a carriage return alone"},
           {"[daemon]\nmax_memory = '1,5G'", "2: max_memory: '1,5G' is not a size"},
           {"[recording.'../a']\npid = 1", "1: '../a' cannot name a recording"},
       }) {
    EXPECT_THAT(ErrorIn(text), StartsWith("c.toml:" + message));
  }
}

TEST(Options, ARequestSaysWhatTheCommandLineSaid) {
  RecordingSpec typed;
  Value given = Value::Object();
  Arguments arguments("test", "");
  DeclareOptions(arguments, typed, option_set::kWhat | option_set::kItrace | option_set::kFilter,
                 &given);
  const std::vector<std::string> words{
      "-e",          "a:b",    "--filter", "x == 1",       "-ecycles", "-gp",          "7,8",
      "--user-regs", "-m,16M", "--itrace", "--aux-sample", "--symbol", "f(int, int),g"};
  ASSERT_EQ(arguments.Parse(words).value_or(false), true);
  EXPECT_EQ(typed.capture.user_regs, "all");
  EXPECT_EQ(typed.capture.aux_size, 16 << 20);
  EXPECT_EQ(typed.decode.itrace, "");
  EXPECT_THAT(typed.filter.symbols, ElementsAre("f(int, int)", "g"));

  const auto sent = ReadParameters(ParseJson(ToJson(given)).value(),
                                   parameter_set::kWhat | parameter_set::kStream);
  ASSERT_TRUE(sent) << sent.error().message;
  EXPECT_EQ(sent->config.spec.capture, typed.capture);
  EXPECT_EQ(sent->config.spec.decode.itrace, typed.decode.itrace);
  EXPECT_EQ(sent->stream.filter, typed.filter);
}

}  // namespace
}  // namespace auxreel
