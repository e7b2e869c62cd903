#include <random>

#include <gmock/gmock.h>

#include "base/avx2.h"
#include "decoder/output/branch_stamp.h"
#include "decoder/output/encoder.h"
#include "decoder/pipeline/filter.h"
#include "decoder/pipeline/sample_kind.h"
#include "proto/perfdata/tracing_data.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/support/stage.h"

namespace auxreel::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;
using enum OutputFormat;

constexpr std::uint16_t kCall = branch_flag::kBranch | branch_flag::kCall;

class Output : public ::testing::Test {
 protected:
  // What `play` makes of an encoder, without the end marker.
  std::string Encode(const OutputOptions& options, const std::function<void(EventSink&)>& play) {
    MemorySink sink;
    const auto encoder = MakeEncoder(options, stage.tasks, stage.symbols, sink);
    encoder->OnSession(stage.session);
    play(*encoder);
    EXPECT_TRUE(encoder->Flush());
    return sink.text();
  }

  std::string Encode(OutputFormat format, const SampleEvent& event) {
    return Encode({format}, [&](EventSink& sink) { sink.OnSample(event); });
  }

  // A sample in main of a new event.
  SampleEvent SampleOf(std::uint32_t type, std::uint64_t config, std::uint64_t fields,
                       ByteSpan raw) {
    Attr attr;
    attr.type = type;
    attr.config = config;
    attr.sample_type = fields;
    attr.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID;
    attr.sample_regs_user = 0b1000'0001;
    SampleEvent event{.event = stage.session.events.Add({attr, "e"})};
    event.sample.tid = event.sample.pid = Stage::kPid;
    event.sample.raw = raw;
    return event;
  }

  std::vector<Branch> RandomBranches(std::size_t count) {
    std::vector<Branch> branches;
    const auto place = [&] {
      return stage.At(random() % 2 != 0 ? "main" : "sys_read", random() % 0x200) *
             (random() % 9 != 0);
    };
    for (PerfTime time{1'999'999'990}; branches.size() < count; time.ns += random() % 2) {
      branches.push_back(
          {place(), place(), static_cast<std::uint16_t>(random() % 0x8000), 5, 1, time});
    }
    return branches;
  }

  Stage stage{{"main", "f", "sys_read", "</text>\"\033\xff"}};
  Branch call{stage.At("main", 0x13), stage.At("f"), kCall, 5, 1, {12'000'000'345}};
  BranchRun run{Stage::kBranches, 1, Stage::kPid, Stage::kPid, {&call, 1}};
  std::mt19937_64 random{1};  // NOLINT(bugprone-random-generator-seed): it must repeat.
};

// Names go before their chunk, and -j decides how runs are cut.
TEST_F(Output, AChunkEndsAtTheSameBranchHoweverTheRunsAreCut) {
  struct Sizes final : ByteSink {
    Result<> Write(ByteSpan chunk) override {
      all.push_back(chunk.size());
      return {};
    }
    std::vector<std::size_t> all;
  };
  const std::vector<Branch> branches(8000, call);
  const auto chunks = [&](int gaps, std::size_t run_size) {
    Sizes sink;
    const auto encoder = MakeEncoder({kPerf}, stage.tasks, stage.symbols, sink);
    encoder->OnSession(stage.session);
    while (gaps-- > 0) encoder->OnGap({});
    for (std::size_t done = 0; done < branches.size(); done += run_size) {
      run.branches = std::span(branches).subspan(done, run_size);
      encoder->OnBranches(run);
    }
    return sink.all;
  };
  // After some number of gaps, a branch fills the chunk to the byte.
  for (int gaps = 0; gaps < 16; ++gaps) EXPECT_EQ(chunks(gaps, 1), chunks(gaps, branches.size()));
}

TEST_F(Output, ABranch) {
  const auto play = [&](EventSink& sink) { sink.OnBranches(run); };
  EXPECT_EQ(Encode({kText}, play),
            "             app     7 [001]    12.000000345:          1  branches:   call            "
            "                   1013 main+0x13 (/tmp/perf-7.map) =>             2000 f+0x0 "
            "(/tmp/perf-7.map)\n");
  EXPECT_EQ(Encode({kJsonl}, play),
            R"({"type":"sample","event":"branches","time":"12000000345","cpu":1,"pid":7,"tid":7,)"
            R"("comm":"app","ip":"0x1013","sym":"main","dso":"/tmp/perf-7.map","addr":"0x2000",)"
            R"("addr_sym":"f","addr_dso":"/tmp/perf-7.map","period":1,"flags":["call"]})"
            "\n");
}

TEST_F(Output, RunsOfBranchesEqualTheSameAsSamples) {
  const std::vector<Branch> branches = RandomBranches(5000);
  run.branches = branches;
  for (const std::int32_t id : {Stage::kPid, -1}) {
    run.cpu = run.pid = run.tid = id;
    for (const OutputFormat format : {kText, kJsonl, kPerf}) {
      const std::string slow = Encode({format}, [&](EventSink& sink) {
        for (const Branch& branch : branches) sink.OnSample(AsSample(run, branch));
      });
      EXPECT_TRUE(Encode({format}, [&](EventSink& sink) { sink.OnBranches(run); }) == slow)
          << NameOf(format);
    }
  }
}

TEST_F(Output, StampedBranchesEqualWrittenOnesForAnySampleType) {
  const std::vector<Branch> branches = RandomBranches(3);
  for (int i = 0; i < 2000; ++i) {
    EventInfo event{.instances = {{.id = 77}}};
    event.attr.sample_type =
        (i == 0 ? UINT64_MAX : random() & (i % 2 != 0 ? 0x107ef : UINT64_MAX)) &
        (PERF_SAMPLE_WEIGHT_STRUCT - 1);
    event.attr.read_format = i == 0 ? 0x17 : random() % 32;
    Bytes written;
    for (const Branch& branch : branches) {
      const std::uint32_t flags = branch.flags;
      Sample sample = AsSample(run, branch).sample;
      sample.id = sample.stream_id = 77;
      sample.raw = std::as_bytes(std::span(&flags, 1));
      AppendSample(event.attr, sample, written);
    }
    for (const bool has_avx2 : {false, CpuHasAvx2()}) {
      OutputBuffer stamped;
      BranchStamp stamp(event, has_avx2);
      stamp.SetThread(run);
      stamp.Stamp(branches, stamped);
      ASSERT_TRUE(stamped.ToBytes() == written) << std::hex << event.attr.sample_type;
    }
  }
}

TEST_F(Output, NamesFollowTheMaps) {
  call.from = Stage::kStripped;
  const std::string text = Encode({kText}, [&](EventSink& sink) {
    sink.OnBranches(run);
    stage.Map(Stage::kPid, Stage::kStripped, "/lib/liby.so");
    sink.OnBranches(run);
  });
  EXPECT_THAT(Lines(text), ::testing::ElementsAre(HasSubstr("libx.so"), HasSubstr("liby.so")));
}

TEST_F(Output, KeptNamesEqualFreshOnesWhileProcessesComeAndGo) {
  std::string fresh;
  const std::string kept = Encode({kJsonl}, [&](EventSink& sink) {
    for (std::int32_t other = 100; other < 120; ++other) {
      const std::vector<Branch> branches = RandomBranches(300);
      run.branches = branches;
      sink.OnBranches(run);
      fresh += Encode({kJsonl}, [&](EventSink& newcomer) { newcomer.OnBranches(run); });
      stage.Map(other, Stage::kStripped, "/lib/liby.so");
    }
  });
  EXPECT_EQ(Lines(kept).size(), 6000U);
  EXPECT_TRUE(kept == fresh);
}

TEST_F(Output, ACallChain) {
  EXPECT_EQ(Encode(kText, stage.SampleIn({"main", "f"}, 5'000'000'000)),
            "app     7 [001]     5.000000000:       1000 cpu-clock: \n"
            "\t            2010 f+0x10 (/tmp/perf-7.map)\n"
            "\t            1010 main+0x10 (/tmp/perf-7.map)\n\n");
}

TEST_F(Output, AGuestIsNeverNamedFromTheHostsMaps) {
  SampleEvent event = stage.SampleIn({"f"}, 1);
  const std::array<std::uint64_t, 2> chain{PERF_CONTEXT_GUEST_USER, stage.At("f", 0x10)};
  for (const OutputFormat format : {kText, kJsonl}) {
    const std::string text = Encode({format}, [&](EventSink& sink) {
      sink.OnSample(event);  // So that the host's name is in the cache.
      SampleEvent guest = event;
      guest.sample.misc = PERF_RECORD_MISC_GUEST_USER;
      guest.sample.callchain = chain;
      sink.OnSample(guest);
    });
    EXPECT_THAT(text.substr(0, text.find("guest")), HasSubstr("perf-7.map"));
    EXPECT_THAT(text.substr(text.find("guest")), Not(HasSubstr("perf-7.map")));
  }
}

TEST_F(Output, HostileNamesStayText) {
  stage.tasks.Apply({CommRecord{Stage::kPid, Stage::kPid, "a\nb\xe6\x97"}});
  const SampleEvent event = stage.SampleIn({"</text>\"\033\xff"}, 1);
  EXPECT_THAT(Encode(kText, event),
              AllOf(StartsWith(R"(a\x0ab\xe6\x97 )"), HasSubstr(R"(</text>"\x1b\xff+0x10)")));
  EXPECT_THAT(Encode(kJsonl, event),
              HasSubstr(R"("comm":"a\nb��","ip":"0x4010","sym":"\u003c/text>\"\u001b�")"));
}

TEST_F(Output, OtherFieldsOfASample) {
  SampleEvent event =
      SampleOf(PERF_TYPE_RAW, 1,
               PERF_SAMPLE_WEIGHT_STRUCT | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_CODE_PAGE_SIZE,
               AsBytes("\x01\xab"));
  const std::array<std::uint64_t, 3> read{1, 50, 9};
  const std::array<std::uint64_t, 2> registers{0xa, 0x7ffc};
  const BranchEntry taken{stage.At("main"), stage.At("f"), 0x31};
  event.sample.read = read;
  event.sample.user_regs = {2, registers};
  event.sample.branch_stack = {&taken, 1};
  event.sample.weight = 0x3'0002'0000'0001;
  event.sample.data_src = 0x42;
  event.sample.code_page_size = 4096;
  event.ipc_instructions = 205;
  event.ipc_cycles = 100;
  const auto play = [&](EventSink& sink) { sink.OnSample(event); };
  EXPECT_THAT(
      Encode({.format = kJsonl, .ipc = true}, play),
      HasSubstr(
          R"("raw":"01ab","branch_stack":[{"from":"0x1000","from_sym":"main","to":"0x2000",)"
          R"("to_sym":"f","mispredicted":true,"cycles":3}],"read":{"counters":[{"value":50,)"
          R"("id":9}]},"user_regs":{"abi":2,"ax":"0xa","sp":"0x7ffc"},"weight":1,"weight2":2,)"
          R"("weight3":3,"data_src":"0x42","code_page_size":4096,)"
          R"("ipc":{"instructions":205,"cycles":100}})"));
  EXPECT_THAT(Encode({.format = kText, .ipc = true}, play),
              HasSubstr("code_page_size: 4096 0x1000/0x2000/M/-/-/3 \t IPC: 2.05 (205/100)\n"));
}

TEST_F(Output, PayloadsOfSynthesizedEvents) {
  const auto fields = [&](SynthConfig config, std::vector<std::uint32_t> words) {
    const std::string line =
        Encode(kJsonl, SampleOf(kSynthType, static_cast<std::uint64_t>(config), PERF_SAMPLE_RAW,
                                std::as_bytes(std::span(words))));
    const std::size_t start = line.find("\"fields\":") + 10;
    return line.substr(start, line.size() - start - 3);
  };
  using enum SynthConfig;
  EXPECT_EQ(fields(kPtwrite, {1, 2, 0xff000000}),
            R"("exact_ip":true,"payload":"0xff00000000000002")");
  EXPECT_EQ(fields(kCbr, {0x0c001d, 2900000, 0}),
            R"("cbr":29,"max_nonturbo":12,"freq_khz":2900000)");
  EXPECT_EQ(fields(kPsb, {0, 4096, 0}), R"("offset":4096)");
  EXPECT_EQ(fields(kMwait, {0, 0x20, 1}), R"("hints":32,"extensions":1)");
  EXPECT_EQ(fields(kPwre, {0, 0x2180, 0}), R"("hardware":true,"cstate":2,"sub_cstate":1)");
  EXPECT_EQ(fields(kExstop, {0}), R"("exact_ip":false)");
  EXPECT_EQ(fields(kPwrx, {0, 0x132, 0}), R"("deepest_cstate":2,"last_cstate":3,"wake_reason":1)");
  EXPECT_EQ(fields(kIflag, {3, 0x10, 0}), R"("iflag":true,"via_branch":true,"branch_ip":"0x10")");
  EXPECT_EQ(
      fields(kEvt, {0x90e81, 0, 0, 0xbad, 0}),
      R"("type":1,"name":"INTR","exact_ip":true,"vector":14,"data":[{"type":0,"value":"0xbad"}])")
      << "a count that overruns the payload";
}

TEST_F(Output, InstructionBytesAndDisassembly) {
  ASSERT_TRUE(stage.images.AddBareFile(TempDir().Write("code", "\x48\x89\xe5\xc3"), 0x900000));
  call = {0x900000, 0x900003, kCall, 3};
  const auto play = [&](EventSink& sink) { sink.OnBranches(run); };
  EXPECT_THAT(Encode({.format = kText, .insn = true, .disasm = true}, play),
              HasSubstr(" ilen: 3 insn: 48 89 e5\t\tmov %rsp, %rbp\n"));
  EXPECT_THAT(Encode({.format = kJsonl, .insn = true}, play), HasSubstr(R"("insn":"4889e5"})"));
}

class TracepointOutput : public Output {
 protected:
  SampleEvent SampleWith(std::string_view print_format, std::string_view raw,
                         bool big_endian = false) {
    stage.session.tracing_data =
        WriteTracingData({.big_endian = big_endian,
                          .formats = {{"x", format + std::string(print_format) + '\n'}},
                          .printk_formats = printk_formats});
    return SampleOf(PERF_TYPE_TRACEPOINT, 5, PERF_SAMPLE_RAW, AsBytes(raw));
  }

  std::string printk_formats;
  std::string format =
      "name: t\nID: 5\nformat:\n"
      "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"
      "\tfield:short n;\toffset:2;\tsize:2;\tsigned:1;\n"
      "\tfield:__data_loc char[] path;\toffset:4;\tsize:4;\tsigned:0;\n"
      "\tfield:__u8 key[2];\toffset:8;\tsize:2;\tsigned:0;\n\nprint fmt: ";

  static constexpr std::string_view kLittle{"\5\0\xfe\xff\12\0\3\0\0\2hi\0", 13};
  static constexpr std::string_view kBig{"\0\5\xff\xfe\0\3\0\12\0\2hi\0", 13};
};

TEST_F(TracepointOutput, FieldsInEitherByteOrder) {
  for (const bool big : {false, true}) {
    const SampleEvent event =
        SampleWith(R"("%s is %hd", __get_str(path), REC->n)", big ? kBig : kLittle, big);
    EXPECT_THAT(Encode(kText, event), HasSubstr("e: hi is -2\n"));
    EXPECT_THAT(Encode(kJsonl, event), HasSubstr(R"("fields":{"n":-2,"path":"hi","key":[0,2]})"));
  }
}

TEST_F(TracepointOutput, FieldsAreShownWhereThePrintFormatCannotBe) {
  for (const char* format : {R"("%s", __print_from_the_future(REC->n))", R"("%d", 1 / REC->key[0])",
                             R"("%d", REC->key[REC->n])", R"("%d", R%C->n)",
                             R"("%s", __print_flags(REC->m, "|", {1, "a"}))",
                             R"("%s", __print_symbolic((REC)-> m, {1, "a"}))",
                             R"("%s", __print_symbolic(REC->n, {1 / 0, "a"}))"}) {
    EXPECT_THAT(Encode(kText, SampleWith(format, kLittle)), HasSubstr("e: n=-2 path=hi key=0,2\n"));
  }
  EXPECT_THAT(Encode(kText, SampleWith(R"("%s", __get_str(path))", kLittle.substr(0, 9))),
              HasSubstr("e: n=-2\n"))
      << "a payload that is cut short";
}

TEST_F(TracepointOutput, AFormatWithADamagedFieldIsLeftOut) {
  const std::string sound = format;
  for (const char* length : {"[2;", "[\"]", "[\x81]"}) {
    format = std::string(sound).replace(sound.find("[2]"), 3, length);
    EXPECT_THAT(Encode(kJsonl, SampleWith(R"("%d", REC->n)", kLittle)), Not(HasSubstr("fields")));
  }
}

TEST_F(TracepointOutput, KernelStringsAreFoundAmongDamagedOnes) {
  format.replace(format.find("short n;"), 8, "const char * n;");
  format.replace(format.find("size:2;\tsigned:1"), 6, "size:8");
  printk_formats = "0x1 : \"\"\n0x2:\n0x3 : \"\nnonsense\n0x4 : \"a\"\n0x5 : \"line\\n\"\n";
  for (const auto& [address, text] : {std::pair{1, "<>"}, {4, "<a>"}, {5, "<line>"}}) {
    std::string raw(10, '\0');
    raw[0] = 5;
    raw[2] = static_cast<char>(address);
    EXPECT_THAT(Encode(kText, SampleWith(R"("<%s>", REC->n)", raw)), HasSubstr(text));
  }
}

// Keeps each chunk apart, as the daemon does.
class Chunks final : public ByteSink {
 public:
  Result<> Write(ByteSpan bytes) override {
    all.emplace_back(encoder->chunk(), AsText(bytes));
    return {};
  }
  Encoder* encoder = nullptr;
  std::vector<std::pair<EncodedChunk, std::string>> all;
};

TEST_F(Output, AReaderCanJoinLateAndSkipChunks) {
  const std::vector<Branch> branches = RandomBranches(12'000);
  run.branches = branches;
  const TempDir folder;
  for (const OutputFormat format : {kJsonl, kPerf}) {
    Chunks chunks;
    const auto encoder = MakeEncoder({format}, stage.tasks, stage.symbols, chunks);
    chunks.encoder = encoder.get();
    encoder->OnSession(stage.session);
    encoder->OnBranches(run);
    ASSERT_TRUE(encoder->Flush());
    ASSERT_GT(chunks.all.size(), 3);

    const auto& [counts, bytes] = chunks.all[2];
    std::string stream(AsText(encoder->Preamble()));
    stream += bytes;
    stream += AsText(encoder->EncodeGap({.cause = GapCause::kSlowClient, .count = 5}));
    stream += AsText(encoder->EncodeEnd(counts.samples, 1, "why", {}));
    const std::string path = folder.Write("stream", stream);
    const Outcome read = Shell(format == kPerf ? "perf script -F comm,ip -i - <" + path
                                               : "jq -r 'select(.ip) | .comm' " + path);
    EXPECT_EQ(read.status, 0) << read.err;
    const auto lines = Lines(read.out);
    EXPECT_EQ(lines.size(), counts.samples);
    EXPECT_THAT(lines.at(0), HasSubstr("app"));
    if (format == kJsonl) {
      EXPECT_THAT(stream, HasSubstr(R"({"type":"gap","cause":"slow-client","count":5})"));
      EXPECT_THAT(stream, ::testing::EndsWith(R"("gaps":1,"reason":"why"})"
                                              "\n"));
    }
  }
}

TEST_F(Output, TheFilterNeedsEveryListAndAnyEntry) {
  const auto passed = [&](const EventFilter& wanted) {
    return Lines(Encode({kJsonl},
                        [&](EventSink& sink) {
                          const auto filter = MakeFilter(wanted, stage.tasks, stage.symbols, sink);
                          filter->OnSession(stage.session);
                          filter->OnBranches(run);
                          filter->OnSample(stage.SampleIn({"main", "sys_read"}, 1));
                        }))
        .size();
  };
  EXPECT_EQ(passed({}), 2);
  EXPECT_EQ(passed({.events = {"cpu-*"}}), 1);
  EXPECT_EQ(passed({.pids = {3, 7}, .comms = {"a?p"}}), 2);
  EXPECT_EQ(passed({.pids = {7}, .tids = {8}}), 0);
  EXPECT_EQ(passed({.dsos = {"[kernel.kallsyms]"}}), 1);
  EXPECT_EQ(passed({.symbols = {"f"}}), 1) << "the target of a branch";
  EXPECT_EQ(passed({.dsos = {"perf-7.map"}, .symbols = {"sys_*"}}), 0);
}

}  // namespace
}  // namespace auxreel::test
