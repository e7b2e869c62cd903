// Recordings from other machines and other versions of perf.
#include <algorithm>
#include <filesystem>
#include <map>
#include <random>
#include <set>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/file.h"
#include "base/text.h"
#include "tests/e2e/files/samples.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

using testing::HasSubstr;

// perf's own messages follow its last record.
constexpr std::string_view kFileWithText = "public/sleep.compressed2.pipe.data";

const std::set<std::string_view> kRefusedByPerf{"public/sleep.data", "public/sleep.compressed.data",
                                                "public/sleep.compressed2.data", kFileWithText,
                                                "public/tracepoints.data"};

std::vector<std::string> CorpusFiles() {
  const auto root = CorpusPath("");
  if (!root) return {"no corpus"};
  std::vector<std::string> names;
  for (const char* folder : {"public", "pt", "big-endian", "directory", "timechart"}) {
    for (const auto& file : std::filesystem::directory_iterator(*root + "/" + folder)) {
      if (file.path().extension() != ".data") continue;
      names.push_back(folder + ("/" + file.path().filename().string()));
    }
  }
  std::ranges::sort(names);
  return names;
}

// By time and address: a file that has lost its end has lost the names of its events.
std::multiset<std::string> SampleKeys(std::string_view jsonl) {
  std::multiset<std::string> keys;
  for (const std::string& line : Lines(jsonl)) {
    if (!line.starts_with(R"({"type":"sample")")) continue;
    std::string key;
    for (const char* name : {"\"time\":", "\"tid\":", "\"ip\":", "\"period\":"}) {
      const std::size_t at = line.find(name);
      if (at != std::string::npos) key += line.substr(at, line.find_first_of(",}", at) - at);
    }
    keys.insert(key);
  }
  return keys;
}

class Corpus : public testing::Test {
 protected:
  void SetUp() override {
    if (!CorpusPath("")) GTEST_SKIP() << kNoCorpus;
  }

  static std::string Content(std::string_view name) { return ReadFile(*CorpusPath(name)).value(); }

  // Without what is decoded from trace.
  static Outcome Decode(const std::string& path, std::string_view options = "") {
    return Shell(fmt::format("auxreel decode {} --itrace=e --format jsonl {}", path, options));
  }

  static std::string Jsonl(std::string_view name, std::string_view options = "") {
    const Outcome decoded = Decode(*CorpusPath(name), options);
    EXPECT_EQ(decoded.status, name == kFileWithText ? 3 : 0) << decoded.err;
    return decoded.out;
  }

  TempDir folder;
};

class EveryFile : public Corpus, public testing::WithParamInterface<std::string> {
 protected:
  [[nodiscard]] static std::string path() { return *CorpusPath(GetParam()); }
  [[nodiscard]] static bool foreign() { return GetParam().starts_with("big-endian"); }
  [[nodiscard]] static bool has_trace() {
    return GetParam().starts_with("pt/") || GetParam().ends_with("etm.data");
  }
};

INSTANTIATE_TEST_SUITE_P(Corpus, EveryFile, testing::ValuesIn(CorpusFiles()), [](const auto& file) {
  std::string name = file.param;
  std::ranges::replace_if(name, [](char c) { return std::isalnum(c) == 0; }, '_');
  return name;
});

TEST_P(EveryFile, GivesTheSamplesThatPerfOrTheCorpusDoes) {
  const std::string jsonl = Jsonl(GetParam());
  const std::vector<std::string> ours = OurSamples(jsonl);
  if (foreign()) {
    const std::string stem = GetParam().substr(0, GetParam().rfind('.'));
    std::vector<std::string> expected = Squeezed(Content(stem + ".script.txt"));
    for (std::string& line : expected) {  // Tracepoint fields have a test of their own.
      line =
          line.substr(0, line.find(": ", line.find(": ") + 1) + 1) + line.substr(line.rfind(' '));
    }
    const bool has_cpu = expected.front().find('[') != std::string::npos;
    const std::string line = fmt::format(R"jq("\(.tid) {} \(time) \(event) \(.ip | hex)")jq",
                                         has_cpu ? R"(\(cpu))" : "");
    EXPECT_EQ(Difference(FromJsonl(jsonl, line), expected), "");
  } else if (kRefusedByPerf.contains(GetParam()) || GetParam().ends_with("etm.data")) {
    EXPECT_THAT(Content("SOURCES.tsv"),
                HasSubstr(fmt::format("\n{}\t{}\t", GetParam(), ours.size())));
  } else {
    EXPECT_EQ(Difference(ours, PerfsSamples(path())), "");
    EXPECT_EQ(Difference(OurStacks(jsonl), PerfsStacks(path())), "");
  }
}

TEST_P(EveryFile, ReadsTheSameFromAPipeAndFromZstd) {
  const auto [status, whole, errors] = Shell("auxreel decode " + path());
  ASSERT_EQ(status, GetParam() == kFileWithText ? 3 : 0) << errors;
  if (std::filesystem::is_directory(path())) {  // It cannot be piped, but has a second name.
    EXPECT_TRUE(Shell("auxreel decode " + path() + "/data").out == whole);
    return;
  }
  const std::string packed = folder / "packed.zst";
  EXPECT_TRUE(Shell("cat " + path() + " | auxreel decode -").out == whole);
  EXPECT_TRUE(Shell(fmt::format("zstd -q {0} -o {1} && auxreel decode {1}", path(), packed)).out ==
              whole);
}

TEST_P(EveryFile, ConvertsToAFileFromWhichPerfReadsTheSameSamples) {
  const std::string jsonl = Jsonl(GetParam());
  const std::vector<std::string> samples = OurSamples(jsonl);
  const std::vector<std::string> stacks = OurStacks(jsonl);
  for (const char* output : {"-o {}", "-z -o {}", "> {}"}) {
    SCOPED_TRACE(output);
    const std::string converted = folder / "converted";
    const Outcome conversion =
        Shell(fmt::format("auxreel decode {} --itrace=e --format perf {}", path(),
                          fmt::format(fmt::runtime(output), converted)));
    EXPECT_EQ(conversion.status, GetParam() == kFileWithText ? 3 : 0) << conversion.err;
    const Outcome again = Decode(converted);
    EXPECT_EQ(again.status, 0) << again.err;
    EXPECT_TRUE(SampleKeys(again.out) == SampleKeys(jsonl));
    if (has_trace()) continue;

    EXPECT_EQ(Difference(samples, PerfsSamples(converted)), "");
    if (output[1] != 'o') continue;
    if (!stacks.empty()) {
      EXPECT_EQ(Difference(stacks, PerfsStacks(converted)), "");
    }
    const Outcome report = Shell(PerfOn(converted, "report --stdio --header -g none"));
    EXPECT_EQ(report.status, 0) << report.err;
  }
}

TEST_P(EveryFile, CutAnywhereGivesTheSamplesBeforeTheCutAndSaysSo) {
  const bool is_folder = std::filesystem::is_directory(path());
  const std::string whole = ReadFile(is_folder ? path() + "/data.1" : path()).value();
  const std::multiset<std::string> all = SampleKeys(Jsonl(GetParam()));

  // For the end of each record that lies in this file, the samples up to there.
  std::map<std::uint64_t, std::size_t> samples_by_end{{0, 0}};
  std::size_t samples = 0;
  std::uint64_t end = 0;
  for (const std::string& line : Lines(Shell("auxreel dump " + path() + " | cut -c-60").out)) {
    if (line == "records" || line.starts_with("records of")) samples_by_end = {{0, samples}};
    const std::vector<std::string_view> words = Split(line, ' ');
    if (words.size() < 3 || !words[0].starts_with("0x")) continue;
    if (words[2].starts_with("size="))
      end = *ParseUnsigned(words[0]) + *ParseUnsigned(words[2].substr(5));
    if (words[1] == "SAMPLE" || words[2] == "SAMPLE") ++samples;
    samples_by_end[end] = samples;
  }

  if (is_folder) std::filesystem::copy(path(), folder.path());
  std::mt19937_64 random(whole.size());
  for (const std::size_t limit : {600UL, whole.size(), whole.size(), whole.size(), whole.size()}) {
    const std::size_t size = 1 + random() % (limit - 1);
    SCOPED_TRACE(size);
    std::filesystem::remove(folder / "data.1");
    const std::string cut = folder.Write("data.1", whole.substr(0, size));
    const Outcome decoded = Decode(is_folder ? folder.path() : cut);
    const std::multiset<std::string> found = SampleKeys(decoded.out);
    EXPECT_TRUE(std::ranges::includes(all, found));
    EXPECT_GE(found.size(), std::prev(samples_by_end.upper_bound(size))->second);

    // Nothing tells that one of perf's streams was cut between two records.
    if (decoded.status == 0 && samples_by_end.contains(size)) continue;
    EXPECT_EQ(decoded.status, 3);
    EXPECT_THAT(decoded.err, HasSubstr("offset"));
  }
}

TEST_F(Corpus, TextAfterTheLastRecordIsNamedWithItsOffset) {
  EXPECT_THAT(Decode(*CorpusPath(kFileWithText)).err, HasSubstr("offset 31808"));
}

TEST_F(Corpus, ADirectoryIsMergedByTime) {
  EXPECT_EQ(Difference(FromJsonl(Jsonl("directory/threads.data"),
                                 R"jq("\(.tid) \(cpu) \(time) \(event) \(.ip | hex)")jq"),
                       Squeezed(Content("directory/threads.script.txt"))),
            "");
}

TEST_F(Corpus, CoreSightTraceIsKeptAndSaidNotToBeDecoded) {
  const std::string path = *CorpusPath("public/simpleperf-etm.data");
  const Outcome converted =
      Shell(fmt::format("auxreel decode {} --format perf -o {}", path, folder / "f"));
  EXPECT_THAT(converted.err, HasSubstr("CoreSight trace, which is kept but not decoded"));
  const auto chunks = [](const std::string& file) {
    return Shell("auxreel dump " + file + " | grep -o 'AUXTRACE .*stream.*'").out;
  };
  EXPECT_THAT(chunks(path), HasSubstr("bytes="));
  EXPECT_EQ(chunks(folder / "f"), chunks(path));
}

TEST_F(Corpus, LossesAreCountedAndShown) {
  EXPECT_THAT(Decode(*CorpusPath("public/quipper-lost_samples-4.4.data")).err,
              HasSubstr("2 records lost"));
  EXPECT_THAT(Decode(*CorpusPath("public/quipper-piped.target.throttled-3.4.data")).err,
              HasSubstr("throttled 1 time"));
}

TEST_F(Corpus, BigEndianCallChainsAndGroupPeriods) {
  EXPECT_EQ(Difference(OurStacks(Jsonl("big-endian/cpu-clock.data")),
                       StacksInPerfDump(Content("big-endian/cpu-clock.chains.txt"))),
            "");
  EXPECT_EQ(Difference(FromJsonl(Jsonl("big-endian/group.data"),
                                 R"jq("\(.tid) \(time) \(.period) \(event)")jq"),
                       Squeezed(Content("big-endian/group.period.txt"))),
            "");
}

TEST_F(Corpus, BigEndianRegisters) {
  const std::string values = " | grep -oE '[A-Z0-9]+:0x[0-9a-f]+' | cut -d: -f2";
  const auto expected = Lines(Shell("cat " + *CorpusPath("big-endian/regs.regs.txt") + values).out);
  ASSERT_GT(expected.size(), 5000);
  EXPECT_EQ(Difference(
                FromJsonl(Jsonl("big-endian/regs.data"),
                          R"jq((.intr_regs, .user_regs)[] | strings | select(startswith("0x")))jq"),
                expected),
            "");
}

TEST_F(Corpus, BigEndianSwitchPidsAndMapProtections) {
  const std::string dump = "auxreel dump " + *CorpusPath("big-endian/cpu-clock.data");
  const std::string full = "cat " + *CorpusPath("big-endian/cpu-clock.full.txt");
  const auto sorted = [](const std::string& command) {
    return Squeezed(Shell(command + " | sort").out);
  };

  const auto switches = sorted(full + R"( | awk '/RECORD_SWITCH/ {
      sub(/\./, "", $4); sub(/:/, "", $4); print $4, $2, tolower($NF) }' | sed 's/preempt$/&ed/')");
  ASSERT_EQ(switches.size(), 120);
  EXPECT_EQ(Difference(sorted(dump + R"( | sed -nE \
      's/.* SWITCH .*direction=(\w+) .*time=(\w+) .* pid=(\S+) tid=(\S+) .*/\2 \3\/\4 \1/p')"),
                       switches),
            "");

  const auto maps =
      sorted(full + R"( | sed -nE 's/.*RECORD_MMAP2.*\[(0x\w+)\(.*\]: (...). (.*)/\1 \2 \3/p')");
  ASSERT_EQ(maps.size(), 78);
  EXPECT_EQ(Difference(sorted(dump + R"( | sed -nE \
      's/.* MMAP2 .* start=(\w+) .* prot=(...) path=(\S+) .*/\1 \2 \3/p')"),
                       maps),
            "");
}

TEST_F(Corpus, BigEndianTracepointFieldsAlsoAfterConversion) {
  const std::string path = *CorpusPath("big-endian/tracepoints.data");
  const std::string fields = R"( | sed -E 's/.*\.[0-9]{9}: +([0-9]+ +)?//')";
  const std::string without_ip = R"( | sed -E 's/ +[0-9a-f]+( \S+ \(\S+\))?$//')";
  const auto expected = Squeezed(
      Shell("cat " + *CorpusPath("big-endian/tracepoints.script.txt") + fields + without_ip).out);
  EXPECT_EQ(
      Difference(Squeezed(Shell("auxreel decode " + path + fields + without_ip).out), expected),
      "");
  const Outcome perf = Shell(
      fmt::format("auxreel decode {0} --format perf -o {1} && perf script -i {1} -F event,trace",
                  path, folder / "f"));
  EXPECT_EQ(Difference(Squeezed(perf.out), expected), "");
}

TEST_F(Corpus, TracepointsOfANewerKernelShowTheirFields) {
  const auto without_fields = FromJsonl(Jsonl("public/tracepoints.data"),
                                        "select(.fields == null or .fields == {}) | .event");
  EXPECT_THAT(without_fields, testing::IsEmpty());
}

TEST_F(Corpus, DumpCountsWhatPerfCounts) {
  for (const std::string name : {"big-endian/cpu-clock", "big-endian/group", "big-endian/regs",
                                 "big-endian/tracepoints", "directory/threads"}) {
    const std::string ours =
        "auxreel dump --stats " + *CorpusPath(name + ".data") + " | sed -n '2,/TOTAL/p' | sort -b";
    const std::string theirs = R"(awk '/^[^A].* stats:/ { exit } /events:/ { print $1, $3 }' )" +
                               *CorpusPath(name + ".stats.txt") + " | sort";
    EXPECT_EQ(Difference(Squeezed(Shell(ours).out), Squeezed(Shell(theirs).out)), "") << name;
  }
}

TEST_F(Corpus, DumpListsThePacketsThatPerfLists) {
  const std::string path = *CorpusPath("pt/skylake-kernel-tsx.data");
  const std::string names =
      R"( | grep -aoE ' (PSB|PSBEND|TNT|TIP|TIP\.PG.|FUP|TSC|TMA|MTC|CBR|PIP|OVF|)"
      R"(MODE\.\w+)( |$)' | sort -b | uniq -c)";
  const auto theirs = Squeezed(Shell(PerfOn(path, "script -D") + " | grep -a '^\\. '" + names).out);
  ASSERT_GT(theirs.size(), 10);
  EXPECT_EQ(
      Difference(Squeezed(Shell("auxreel dump " + path + " | grep '^0x\\w*    '" + names).out),
                 theirs),
      "");
  // As libipt counts them.
  EXPECT_THAT(
      Squeezed(Shell("auxreel dump --stats " + *CorpusPath("pt/ptwrite-aux-sample.data")).out),
      testing::Contains("PTW 85915"));
}

}  // namespace
}  // namespace auxreel::test
