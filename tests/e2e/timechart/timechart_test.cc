#include <cerrno>
#include <map>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "proto/perfdata/format.h"
#include "proto/perfdata/tracing_data.h"
#include "proto/perfdata/writer.h"
#include "tests/support/as_root.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

std::vector<std::string> Totals(const std::string& arguments, const std::string& query) {
  const Outcome totals =
      Shell("auxreel timechart --format json " + arguments + " | jq -rc '" + query + "'");
  EXPECT_EQ(totals.status, 0) << totals.err;
  return Lines(totals.out);
}

// Through an XML parser: "CLASS: TEXT" for each text, and "title: TEXT" for each tooltip.
std::string Words(const std::string& arguments) {
  const Outcome words = Shell("auxreel timechart " + arguments + R"( | python3 -c '
import sys, xml.etree.ElementTree as xml
for node in xml.parse(sys.stdin.buffer).iter():
    tag = node.tag.split("}")[1]
    assert tag in ("svg", "style", "g", "rect", "path", "text", "title"), tag
    if tag != "style" and (node.get("class") or tag == "title"):
        line = node.get("class", tag) + ": " + (node.text or "").strip() + "\n"
        sys.stdout.buffer.write(line.encode())')");
  EXPECT_EQ(words.status, 0) << words.err;
  return words.out;
}

std::vector<std::string> WordsOf(std::string_view css, const std::string& arguments) {
  std::vector<std::string> found;
  for (const std::string& line : Lines(Words(arguments))) {
    if (line.starts_with(std::string(css) + ": ")) found.push_back(line.substr(css.size() + 2));
  }
  return found;
}

class PerfsRecordings : public testing::Test {
 protected:
  void SetUp() override {
    if (!CorpusPath("")) GTEST_SKIP() << kNoCorpus;
  }
  static std::string Path(const std::string& name) { return *CorpusPath("timechart/" + name); }
};

TEST_F(PerfsRecordings, SchedulerTotalsAreThoseOfTheCorpus) {
  for (const std::string name : {"sched-a", "sched-a-callchain"}) {
    EXPECT_EQ(
        Totals(Path(name + ".data"),
               ".tasks[] | select(.switches > 0) | [.tid, .comm, .running_ns, .switches] | @tsv"),
        Lines(Shell("tail -n +2 " + Path(name + ".sched.tsv") + " | cut -f 1-4").out));
  }
}

TEST_F(PerfsRecordings, IoTotalsAreThoseOfTheCorpus) {
  EXPECT_THAT(
      Totals(Path("io-a.data"),
             ".tasks[] | [.tid, .comm] + (.io | to_entries[] | [.key, .value[]]) | @tsv"),
      testing::UnorderedElementsAreArray(Lines(Shell("tail -n +2 " + Path("io-a.io.tsv")).out)));
}

TEST_F(PerfsRecordings, EveryTaskThatPerfDrawsIsDrawn) {
  for (const std::string name : {"sched-a.data", "io-a.data"}) {
    const TempDir folder;
    const auto perfs = Lines(
        Shell(
            fmt::format(
                R"(perf timechart -f -i {0} -o {1} >&2 && sed -nE 's/.*>[^<]*:([0-9]+) \(.*/\1/p' {1})",
                Path(name), folder / "perf.svg"))
            .out);
    ASSERT_GE(perfs.size(), 4);
    const std::vector<std::string> ours = WordsOf("task", Path(name));
    for (const std::string& tid : perfs)
      EXPECT_THAT(ours, testing::Contains(testing::EndsWith(" " + tid)));
  }
}

TEST_F(PerfsRecordings, APipeGivesTheSameChart) {
  const std::string path = Path("sched-a-callchain.data");
  const std::string chart = Shell("auxreel timechart " + path).out;
  EXPECT_THAT(chart, AllOf(HasSubstr("left the CPU in:"), HasSubstr("woken by ping")));
  EXPECT_TRUE(Shell("auxreel decode --format perf " + path + " | auxreel timechart -").out ==
              chart);
}

TEST_F(PerfsRecordings, OptionsChooseTheRows) {
  const std::string path = Path("sched-a.data");
  EXPECT_THAT(WordsOf("task", path + " -p ping -p 146"), ElementsAre("ping 144", "disk 146"));
  EXPECT_EQ(WordsOf("task", path + " -n 1").size(), 9);  // Those that ran for 10 ms.
  EXPECT_THAT(Words(path + " -P"), AllOf(HasSubstr("cpu: CPU 1"), Not(HasSubstr("task: "))));
  EXPECT_THAT(Words(path + " -T"), AllOf(HasSubstr("task: "), Not(HasSubstr("cpu: "))));
  EXPECT_THAT(Shell("auxreel timechart -w 1600 " + path).out, HasSubstr("width=\"1600\""));
  EXPECT_EQ(Shell("auxreel timechart -P -T " + path).status, 2);
  EXPECT_THAT(Shell("auxreel timechart -p nobody " + path).err, HasSubstr("no task has the name"));
  EXPECT_THAT(Shell("auxreel timechart " + *CorpusPath("public/sleep.data")).err,
              HasSubstr("--sched --power --io"));
}

// Tracepoints whose fields are numbers of 8 bytes, or names if they end in "comm".
class Constructed : public testing::Test {
 protected:
  using Value = std::variant<std::int64_t, std::string>;
  static constexpr std::int64_t kMs = 1'000'000;
  static constexpr std::int64_t kPreempted = 256;

  Constructed() {
    Define("sched", "sched_switch",
           {"prev_comm", "prev_pid", "prev_state", "next_comm", "next_pid"});
    Define("sched", "sched_wakeup", {"common_flags", "comm", "pid"});
    Define("power", "cpu_frequency", {"state", "cpu_id"});
    Define("power", "power_start", {"type", "state", "cpu_id"});
    Define("power", "power_end", {"cpu_id"});
    Define("power", "power_frequency", {"type", "state", "cpu_id"});
    Define("syscalls", "sys_enter_read", {"fd"});
    Define("syscalls", "sys_exit_read", {"ret"});
  }

  void Define(const std::string& system, const std::string& name,
              const std::vector<std::string>& fields) {
    const std::size_t id = session.events.size() + 1;
    std::string text = fmt::format(
        "name: {}\nID: {}\nformat:\n"
        "\tfield:long common_type;\toffset:0;\tsize:8;\tsigned:1;\n\n",
        name, id);
    std::size_t offset = 8;
    for (const std::string& field : fields) {
      const bool is_name = field.ends_with("comm");
      text += fmt::format("\tfield:{};\toffset:{};\tsize:{};\tsigned:1;\n",
                          is_name ? "char " + field + "[16]" : "long " + field, offset,
                          is_name ? 16 : 8);
      offset += is_name ? 16 : 8;
    }
    formats.formats.push_back({system, text + "\nprint fmt: \"\"\n"});
    Attr attr;
    attr.type = PERF_TYPE_TRACEPOINT;
    attr.config = id;
    attr.sample_id_all = 1;
    attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                       PERF_SAMPLE_CPU | PERF_SAMPLE_RAW;
    events[name] = session.events.Add({attr, system + ":" + name, {{id}}});
  }

  [[nodiscard]] SampleId At(std::int64_t time) const {
    return {.pid = tid,
            .tid = tid,
            .time = {static_cast<std::uint64_t>(1000 * kMs + time)},
            .cpu = cpu};
  }

  void Hit(const std::string& name, std::int64_t time, const std::vector<Value>& values) {
    Bytes raw(8);
    for (const Value& value : values) {
      if (const auto* text = std::get_if<std::string>(&value)) {
        Append(raw, AsBytes(*text));
        raw.resize(raw.size() + 16 - text->size());
      } else {
        AppendValue(raw, std::get<std::int64_t>(value));
      }
    }
    Sample sample{At(time)};
    sample.id = events.at(name) + 1;
    sample.raw = raw;
    AppendSample(session.events[events.at(name)].attr, sample, records);
  }

  void Switch(std::int64_t time, std::int64_t state, std::int32_t next) {
    Hit("sched_switch", time, {names[tid], tid, state, names[next], next});
    tid = next;
  }

  void Read(std::int64_t from, std::int64_t to, std::int64_t result) {
    Hit("sys_enter_read", from, {3});
    Hit("sys_exit_read", to, {result});
  }

  void Add(const SidebandBody& body, std::int64_t time) {
    AppendSideband(session.events[0].attr, {body, At(time)}, records);
  }

  std::string Save() {
    session.tracing_data = WriteTracingData(formats);
    const auto writer = PerfDataWriter::Create(folder / "f").value();
    EXPECT_TRUE(writer->SetSession(session) && writer->WriteRecords(records) && writer->Finish({}));
    return folder / "f";
  }

  TempDir folder;
  Session session;
  TracingData formats;
  std::map<std::string, std::size_t> events;
  std::map<std::int32_t, std::string> names{{0, "swapper/0"}, {7, "api"}, {8, "db"}};
  Bytes records;
  std::int32_t cpu = 0;
  std::int32_t tid = 0;  // The one that runs.
};

constexpr const char* kStates =
    ".tasks[] | select(.tid == 7) | [.running_ns, .waiting_ns, .blocked_ns, .sleeping_ns, "
    ".switches]";

TEST_F(Constructed, EachStateIsCountedAndAPreemptedTaskWaits) {
  Switch(0, 0, 7);
  Switch(100, kPreempted, 8);
  Switch(130, 1, 7);
  Switch(200, 2, 0);
  Hit("sched_wakeup", 700, {0x08, "api", 7});
  Switch(704, 0, 7);
  Switch(710, 1, 8);
  Hit("sched_wakeup", 2710, {0, "api", 7});
  Switch(2720, 1, 7);
  Hit("sched_wakeup", 9000, {0, "db", 8});  // The run that is open at the end does not count.

  EXPECT_THAT(Totals(Save(), kStates), ElementsAre("[176,44,500,2000,4]"));
  EXPECT_THAT(Totals(Save(), ".cpus[] | [.running_ns, .idle_ns, .switches]"),
              ElementsAre("[2216,504,7]"));
  EXPECT_THAT(Totals(Save() + " --from 50ns --to 300ns", kStates), ElementsAre("[120,30,100,0,1]"));
  EXPECT_THAT(Words(Save()), AllOf(HasSubstr("woken by an interrupt"), HasSubstr("woken by db 8"),
                                   HasSubstr("legend: waiting for a CPU")));
}

TEST_F(Constructed, SwitchRecordsAddToTracepointsAndAreNotCountedTwice) {
  tid = 7;
  for (const std::int64_t start : {0, 1000}) {
    Add(SwitchRecord{}, start);
    Hit("sched_switch", start + 100, {"api", 7, 2, "stranger", 9});
    Add(SwitchRecord{.out = true}, start + 101);
  }
  EXPECT_THAT(Totals(Save(), kStates), ElementsAre("[200,0,900,0,2]"));
  EXPECT_THAT(Totals(Save(), "[.tasks[].tid]"), ElementsAre("[7]"));
}

TEST_F(Constructed, AStrangerNamedBeforeTheFirstSwitchRecordIsNotDrawn) {
  tid = 7;
  Hit("sched_switch", 0, {"api", 7, 1, "stranger", 9});
  Add(SwitchRecord{.out = true}, 1);
  Add(SwitchRecord{}, 1000);
  EXPECT_THAT(WordsOf("task", Save()), ElementsAre("api 7"));
}

TEST_F(Constructed, AnIntervalAcrossLostRecordsIsNotCounted) {
  Switch(0, 0, 7);
  Add(LostRecord{0, 12}, 500);
  Switch(600, 0, 8);
  Switch(610, 0, 7);
  Switch(650, 0, 8);
  EXPECT_THAT(Totals(Save(), kStates), ElementsAre("[40,10,0,0,2]"));
  EXPECT_THAT(WordsOf("title", Save()), testing::Contains(HasSubstr("12 records lost")));
}

TEST_F(Constructed, FrequencyAndTheLegacyPowerEvents) {
  Hit("cpu_frequency", 0, {800'000, 1});
  Hit("power_start", 10 * kMs, {1, 2, 0});
  Hit("power_frequency", 20 * kMs, {2, 1'200'000, 0});
  Hit("cpu_frequency", 30 * kMs, {2'400'000, 1});
  Hit("cpu_frequency", 35 * kMs, {9'000'000, 1});
  Hit("power_end", 40 * kMs, {0});
  Hit("power_start", 50 * kMs, {1, 6, 0});
  Hit("power_end", 55 * kMs, {0});
  Hit("power_frequency", 60 * kMs, {2, 600'000, 0});
  Hit("cpu_frequency", 100 * kMs, {800'000, 1});

  EXPECT_THAT(Totals(Save(), ".cpus[] | [.cpu, [.c_states[][]], [.frequencies[][]]]"),
              ElementsAre("[0,[2,30000000,6,5000000],[1200000,40000000]]",
                          "[1,[],[800000,30000000,2400000,70000000]]"));
  EXPECT_THAT(
      WordsOf("b m", Save()),
      testing::UnorderedElementsAre("C2", "C6", "1.20 GHz", "600 MHz", "800 MHz", "2.40 GHz"));
}

TEST_F(Constructed, IoSharesTheChartAndFollowsItsOptions) {
  Switch(0, 0, 7);
  Read(1000, 2000, 100);
  Read(2500, 3000, 28);
  Read(1 * kMs, 2 * kMs, -EAGAIN);
  Read(3 * kMs, 4 * kMs, -EIO);
  Hit("sys_exit_read", 5 * kMs, {999});
  Switch(100 * kMs, 1, 0);

  EXPECT_THAT(Totals(Save(), ".tasks[].io.read // empty | [.[]]"),
              ElementsAre("[4,128,2,1,2001500]"));
  EXPECT_THAT(Words(Save()),
              AllOf(HasSubstr("title: running 100 ms on CPU 0"), HasSubstr("2 calls: read"),
                    HasSubstr("EAGAIN, fd 3"), HasSubstr("EIO")));
  EXPECT_THAT(Words(Save() + " --io-skip-eagain --io-merge-dist 100"),
              AllOf(Not(HasSubstr("EAGAIN")), Not(HasSubstr("2 calls: read")), HasSubstr("EIO")));
  const auto width_of_eio = [&](const std::string& options) {
    return std::stod(Shell("auxreel timechart " + Save() + options +
                           R"sed( | sed -nE 's/.* width="([0-9.]+)".*EIO, fd.*/\1/p')sed")
                         .out);
  };
  EXPECT_NEAR(width_of_eio(" --io-min-time 10ms") / width_of_eio(""), 10, 0.1);
}

TEST_F(Constructed, HighlightsGoByLengthOrByName) {
  Switch(0, 0, 7);
  Switch(5 * kMs, 1, 8);
  Switch(6 * kMs, 1, 7);
  Switch(7 * kMs, 1, 0);
  const auto marked = [&](const std::string& what) {
    return WordsOf("hot", Save() + " -T --highlight " + what).size() - 1;  // One is the legend's.
  };
  EXPECT_EQ(marked("2ms"), 1);
  EXPECT_EQ(marked("500000"), 3);
  EXPECT_EQ(marked("ap"), 2);
  EXPECT_THAT(WordsOf("hot", Save()), IsEmpty());
}

TEST_F(Constructed, TopologyPutsTheThreadsOfACoreTogether) {
  Bytes& topology = session.other_features[feature::kCpuTopology];
  using Lists = std::vector<std::string_view>;
  for (const Lists& lists : {Lists{"0-3"}, Lists{"0,2", "1,3"}}) {
    AppendValue(topology, static_cast<std::uint32_t>(lists.size()));
    for (const std::string_view list : lists) {
      AppendValue(topology, std::uint32_t{4});
      Append(topology, AsBytes({list.data(), 4}));
    }
  }
  for (cpu = 0; cpu < 4; ++cpu) Switch(cpu, 0, 7 + cpu);
  EXPECT_THAT(WordsOf("cpu", Save() + " -t"), ElementsAre("CPU 0", "CPU 2", "CPU 1", "CPU 3"));
  EXPECT_THAT(WordsOf("cpu", Save()), ElementsAre("CPU 0", "CPU 1", "CPU 2", "CPU 3"));
}

TEST_F(Constructed, ATaskHasTheNameThatItTookAfterItsLastSwitch) {
  Switch(0, 0, 7);
  Switch(100, kPreempted, 8);
  Switch(200, 1, 7);
  Add(CommRecord{.pid = 7, .tid = 7, .name = "dd", .exec = true}, 300);
  Add(CommRecord{.pid = 9, .tid = 9, .name = "stranger"}, 300);
  Read(400, 500, 1000);
  EXPECT_THAT(Totals(Save(), ".tasks[] | select(.tid > 0) | .comm"), ElementsAre("dd", "db"));
  EXPECT_THAT(Totals(Save() + " -p dd", ".tasks[] | .io.read.bytes"), ElementsAre("1000"));
}

TEST_F(Constructed, NamesStayText) {
  names[7] = "</text><script>";
  names[8] = "\"';\x1b[2J\n\xff&";
  session.hostname = "<script>";
  Switch(0, 0, 7);
  Switch(100, 0, 8);
  Switch(200, 0, 0);
  EXPECT_THAT(WordsOf("task", Save()),
              ElementsAre("</text><script> 7", "\"';\uFFFD[2J\uFFFD\uFFFD& 8"));
  EXPECT_THAT(Totals(Save(), ".tasks[1].comm"), ElementsAre("</text><script>"));
}

TEST_F(Constructed, ALongRecordingStaysSmallAndExact) {
  constexpr std::int64_t kSwitches = 100'000;
  for (std::int64_t i = 0; i <= kSwitches; ++i)
    Switch(i * kMs, 0, static_cast<std::int32_t>(7 + i % 10));
  EXPECT_THAT(Totals(Save(), ".cpus[0].running_ns"), ElementsAre(std::to_string(kSwitches * kMs)));
  const std::string chart = Shell("auxreel timechart " + Save()).out;
  EXPECT_THAT(chart, HasSubstr(" intervals"));
  EXPECT_LT(chart.size(), 1'500'000);
}

TEST(Timechart, DrawsOurOwnCapture) {
  if (RanAgainAsRoot()) return;
  const TempDir folder;
  const Outcome captured =
      Shell(fmt::format("unshare --mount sh -c '[ -d /sys/kernel/tracing/events ] || mount -t "
                        "tracefs none /sys/kernel/tracing;"
                        "auxreel capture --sched --io -o {} -- sh -c \"sleep 0.05; dd if=/dev/zero "
                        "of=/dev/null bs=1000 count=25\"'",
                        folder / "f"));
  ASSERT_EQ(captured.status, 0) << captured.err;
  EXPECT_THAT(
      Totals(folder / "f", R"(.tasks[] | select(.comm == "dd") | .io.write.bytes >= 25000)"),
      ElementsAre("true"));
  EXPECT_THAT(Totals(folder / "f", R"(.tasks[] | select(.comm == "sleep")
                                     | .sleeping_ns + .waiting_ns > 40e6 and .running_ns > 0)"),
              ElementsAre("true"));
}

}  // namespace
}  // namespace auxreel::test
