// What the commands say of losses, and of options that they could not follow.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/support/process.h"
#include "tests/traces/recording.h"

namespace auxreel::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr std::uint64_t kStart = Recording::kStart;

TEST(Summary, ADecodedFileKeepsTheLossesThatItDoesNotShow) {
  Recording recording;
  const std::string file =
      recording.AddTrace(Trace().Tnt("T").Psb(0x1000, kStart).Tnt("T")).WriteFile();
  const std::string losses = "1 no-code gap, 1 no-psb gap";

  EXPECT_THAT(Must(fmt::format("auxreel decode {0} --itrace=b --format perf -o {0}.out", file)).err,
              HasSubstr(losses));
  const Outcome again = Must(fmt::format("auxreel decode {}.out --format jsonl", file));
  EXPECT_THAT(again.err, HasSubstr(losses));
  EXPECT_THAT(again.out,
              HasSubstr(R"("losses":{"gaps":{"no-code":1,"no-psb":1},"undecoded_trace_bytes":)"));
}

TEST(Summary, StacksDeeperThanTheRecordingAreCounted) {
  const TempDir folder;
  const auto decode = [&](std::string_view how, int depth) {
    return Must(
        fmt::format("cd {}; auxreel capture -e cpu-clock:u {} -- {} {} 2>log && auxreel decode "
                    "perf.data --format jsonl --symbol Spin",
                    folder.path(), how, BuildPath("tests/programs/deep_stacks"), depth));
  };
  const Outcome deep = decode("--call-graph dwarf,1024", 50);
  EXPECT_THAT(deep.err, HasSubstr(" stacks cut"));
  EXPECT_EQ(CountOf(deep.out, R"("callchain_cut":true)"), CountOf(deep.out, R"("type":"sample")"));
  EXPECT_THAT(decode("--call-graph dwarf,32768", 1).out, Not(HasSubstr("callchain_cut")));
}

TEST(Summary, ARawCopyCountsCutStacksOrSaysThatItHasNotLooked) {
  const TempDir folder;
  const auto run = [&](const std::string& command) {
    return Must(fmt::format("cd {}; auxreel {}", folder.path(), command)).err;
  };
  const std::string target = fmt::format("-e cpu-clock:u --call-graph dwarf,1024 -- {} 50",
                                         BuildPath("tests/programs/deep_stacks"));

  EXPECT_THAT(run("capture " + target), HasSubstr(" stacks cut"));
  EXPECT_THAT(run("decode perf.data --format perf -o copy.data"), HasSubstr(" stacks cut"));
  EXPECT_THAT(run("capture --no-code " + target), Not(HasSubstr("nothing lost")));
}

TEST(Options, WhatWouldBeIgnoredIsRefusedWithTheReason) {
  Recording trace({.without_terms = pt_config::kMtc});
  Recording samples;
  samples.session().pt.reset();
  samples.session().arch = "aarch64";
  const std::string files =
      fmt::format("T={} S={}; auxreel ", trace.WriteFile(), samples.WriteFile());

  for (const auto& [command, reason] : std::vector<std::pair<std::string, std::string>>{
           {"decode $S --ipc", "this recording has none"},
           {"decode $T --ipc", "neither the cyc nor the mtc"},
           {"decode $T --ipc --itrace=w", "asks for neither"},
           {"decode $S --disasm", "recorded on aarch64"},
           {"decode $T --itrace=bg", "g adds to samples other than branches"},
           {"decode $T --itrace=cl", "l adds to samples other than branches"},
           {"decode $T --itrace=bA", "Add --ipc or the letter y"},
           {"decode $T --symfs $T", "is not a folder"},
           {"decode --raw $T --address-filter 'filter main'", "not a list of ranges"},
           {"decode --raw $T --address-filter 'filter 0x10/0x10@app'", "not a list of ranges"},
           {"dump --raw $T --image $T@0", "follows no code"},
           {"dump $T --cpu-model 6/85", "names its own CPU"},
           {"stream name --cooldown 1s", "was settled when it started"},
           {"stream -p 1 --itrace=cg", "g adds to samples other than branches"}}) {
    const Outcome outcome = Shell(files + command);
    EXPECT_EQ(outcome.status, 2) << command;
    EXPECT_THAT(outcome.err, HasSubstr(reason)) << command;
  }
  EXPECT_THAT(Must(files + "decode $S --itrace=b").err, HasSubstr("has no Intel PT trace"));
  EXPECT_THAT(Must(files + "decode $T --itrace=i1usZ").err, HasSubstr("only a guess"));
  EXPECT_THAT(Must(files + "decode $T --itrace=G").err, HasSubstr("has only trace"));
}

TEST(Options, DumpKnowsTheErrataOfTheCpuModel) {
  const TempDir folder;
  const std::string file =
      folder.Write("t.pt", AsText(Trace().Psb().Raw({0xf7}).Overflow().bytes()));

  EXPECT_THAT(Must("auxreel dump --cpu-model 6/94 --raw " + file).out, HasSubstr("OVF"));
  EXPECT_THAT(Must("auxreel dump --raw " + file).out, Not(HasSubstr("OVF")));
}

}  // namespace
}  // namespace auxreel::test
