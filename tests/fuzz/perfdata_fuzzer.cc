// perf.data, from a file or a pipe, through replay and the pipeline to each output format. JSON
// Lines must be JSON, and a conversion must be a whole file, however damaged its source.

#include <fcntl.h>

#include "base/byte_cursor.h"
#include "base/file.h"
#include "base/text.h"
#include "base/zstd_stream.h"
#include "decoder/output/encoder.h"
#include "decoder/pipeline/pipeline.h"
#include "proto/perfdata/byte_order.h"
#include "proto/perfdata/features.h"
#include "proto/perfdata/format.h"
#include "proto/perfdata/tracing_data.h"
#include "proto/perfdata/writer.h"
#include "proto/record/record_type.h"
#include "proto/wire/value.h"
#include "tests/decoder/program/fixture.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/proto/perfdata/recordings.h"
#include "tests/traces/random_run.h"
#include "tests/traces/recording.h"

namespace auxreel::test {
namespace {

// Bits of the input's last byte. The two lowest choose the output.
constexpr unsigned kPiped = 4;
constexpr unsigned kInDetail = 8;

// A few bytes of zstd can stand for more records than there is time for.
constexpr std::size_t kMaxRecordBytes = 64 << 10;

const RandomRun& Run() {
  static const RandomRun run = MakeRandomRun(1, 100, {.markers = true, .psb_bytes = 64});
  return run;
}

Result<std::unique_ptr<ReplaySource>> OpenBytes(ByteSpan bytes, bool piped) {
  if (!piped) return ReplaySource::Open(MakeMemoryFile(bytes).value(), "file");
  std::array<int, 2> ends{};
  AUXREEL_CHECK(pipe(ends.data()) == 0);
  const int room = fcntl(ends[1], F_GETPIPE_SZ);
  bytes = bytes.first(std::min(bytes.size(), static_cast<std::size_t>(room)));
  AUXREEL_CHECK(WriteAll(UniqueFd(ends[1]).get(), bytes));
  return ReplaySource::Open(UniqueFd(ends[0]), "pipe");
}

void ForEachBatch(Source& source, const std::function<void(Batch)>& take) {
  for (std::size_t bytes = 0;;) {
    std::optional<Batch> batch = source.Next().value_or(std::nullopt);
    if (!batch) return;
    bytes += batch->records.size() + 64;
    if (bytes > kMaxRecordBytes) return;
    take(*std::move(batch));
  }
}

Bytes Encode(ReplaySource& source, OutputFormat format, bool detail) {
  static FakeFiles files;
  static const Bytes code = Run().code.Assemble();
  files.Write("/code", AsText(code));
  World world(files);
  MemorySink sink;
  const auto encoder = MakeEncoder({format, detail, detail, detail, detail, detail}, world.tasks,
                                   world.symbols, sink);
  LossLedger ledger;
  Pipeline pipeline({.itrace = ParseItrace(detail ? "crxwpoIeG4L4" : "cxwpoIe").value(),
                     .ipc = detail,
                     .cache_bytes = 0},
                    world.images, world.tasks, *encoder, ledger);
  ForEachBatch(source, [&](Batch batch) { AUXREEL_CHECK(pipeline.Feed(std::move(batch))); });
  std::ignore = encoder->Preamble();
  AUXREEL_CHECK(pipeline.Finish());
  return std::move(sink.bytes);
}

Bytes Write(bool seekable, int zstd_level, const std::function<void(PerfDataWriter&)>& fill) {
  MemorySink sink;
  const UniqueFd file = MakeMemoryFile().value();
  const auto writer = seekable ? PerfDataWriter::ToFile(UniqueFd(dup(file.get())), "", {zstd_level})
                               : PerfDataWriter::ToSink(sink, {zstd_level});
  fill(*writer);
  AUXREEL_CHECK(writer->Finish({}));
  return seekable ? ReadRange(file.get(), 0, FileSize(file.get())) : sink.bytes;
}

void CheckWhole(ByteSpan converted) {
  if (converted.empty()) return;
  const std::string fault = Replay(OpenBytes(converted, false)).message();
  if (!fault.empty()) fmt::print(stderr, "{}\n", fault);
  AUXREEL_CHECK(fault.empty());
}

Batch SamplingBatch() {
  Session session = SamplingSession();
  session.command_line = {"perf", "record"};
  session.build_ids = {{"/code", {{1, 2}, 20}}};
  const std::string siblings = Packed(1, 4, "0-1");
  Append(session.other_features[feature::kCpuTopology], AsBytes(siblings + siblings));
  Batch batch{.gaps = {{.cause = GapCause::kRingFull, .count = 3}}, .records_until = {30}};
  for (const std::uint64_t time : {20, 10, 30}) AddSample(time, batch.records);
  batch.session = std::make_shared<Session>(std::move(session));
  return batch;
}

Batch TracingBatch(SwitchSource switches, bool snapshot) {
  Recording recording({.switches = switches, .snapshot = snapshot});
  recording.Add(Map(Recording::kPid, Run().code.address(), 0x1000, "/code"));
  recording.Add(ItraceStartRecord{Recording::kPid, Recording::kPid}, 2);
  recording.Add(SwitchRecord{.cpu_wide = true}, Recording::kStart);
  recording.Add(AuxRecord{.flags = PERF_AUX_FLAG_TRUNCATED}, Recording::kStart + 900);
  return recording.AddTrace(Run().trace).ToBatch();
}

// One event with these fields, beside the trace's.
Batch BatchWith(std::uint32_t type, std::uint64_t fields) {
  static constexpr std::array<std::uint64_t, 5> kRead{2, 5, 200, 6, 100};
  static constexpr std::array<std::uint64_t, 3> kRegisters{0x7000, 0x7000, 0x400010};
  static constexpr std::array<BranchEntry, 1> kBranches{{{0x400000, 0x400010, 1}}};
  Recording recording;
  Attr attr;
  attr.type = type;
  attr.config = 5;
  attr.sample_type = fields;
  attr.read_format = PERF_FORMAT_GROUP | PERF_FORMAT_ID;
  attr.sample_regs_user = attr.sample_regs_intr = 0x1c0;
  Sample sample{.ip = 0x400010, .read = kRead, .callchain = kRegisters};
  sample.raw = AsBytes({"\5\0\xfe\xff\12\0\3\0\0\2hi\0", 13});
  sample.branch_stack = kBranches;
  sample.user_regs = sample.intr_regs = {PERF_SAMPLE_REGS_ABI_64, kRegisters};
  sample.user_stack = std::as_bytes(std::span(kRegisters));
  sample.user_stack_valid = sample.user_stack.size();
  sample.aux = Run().trace.bytes();
  if (type == PERF_TYPE_TRACEPOINT) {
    recording.session().tracing_data = WriteTracingData(
        {.formats = {{"x",
                      "name: e\nID: 5\nformat:\n"
                      "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n"
                      "\tfield:short n;\toffset:2;\tsize:2;\tsigned:1;\n"
                      "\tfield:__data_loc char[] path;\toffset:4;\tsize:4;\tsigned:0;\n"
                      "\tfield:__u8 key[2];\toffset:8;\tsize:2;\tsigned:0;\n\n"
                      "print fmt: \"%s %d %s\", __get_str(path), REC->n / 2, "
                      "__print_hex(REC->key, 2)\n"}}});
  }
  recording.Add(Map(Recording::kPid, Run().code.address(), 0x1000, "/code"));
  return recording.AddSample(recording.AddEvent(attr, "e"), sample, Recording::kStart).ToBatch();
}

// A stream of the other byte order, which we have no writer for.
Bytes ForeignStream() {
  Bytes out;
  AppendValue(out, std::array{ByteSwap(kPerfMagic), ByteSwap(kPipeHeaderSize)});
  const auto add = [&](std::uint32_t type, const std::string& body) {
    const auto size = static_cast<std::uint16_t>(sizeof(perf_event_header) + body.size());
    Append(out, AsBytes(Packed(ByteSwap(type), std::uint16_t{0}, ByteSwap(size)) + body));
  };
  Attr attr = SamplingSession().events[0].attr;
  SwapAttr(attr);
  const std::uint64_t one = ByteSwap(std::uint64_t{1});
  add(record_type::kAttr, Packed(attr).substr(0, kPortableAttrSize) + Packed(one));
  for (std::uint64_t bit = feature::kHostname; bit < feature::kPortableEnd; ++bit) {
    add(record_type::kFeature, Packed(ByteSwap(bit), ByteSwap(1), std::array<int, 7>{}));
  }
  add(PERF_RECORD_SAMPLE, Packed(one, one, one, one, one, one, one));
  return out;
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<Bytes> files{ForeignStream()};
  const auto add = [&](const Batch& batch, int zstd_level = 0) {
    for (const bool seekable : {false, true}) {
      files.push_back(Write(seekable, zstd_level, [&](PerfDataWriter& writer) {
        AUXREEL_CHECK(writer.WriteBatch(batch));
        AUXREEL_CHECK(writer.WriteAttachment(OwnKind::kTrigger, EncodeTrigger({.when = "exit"})));
      }));
    }
  };
  add(SamplingBatch(), 1);
  add(SamplingBatch());
  Bytes compressed;
  ZstdCompressor(1).Compress(files.back(), ZstdCompressor::Then::kEnd, compressed);
  files.push_back(compressed);
  add(TracingBatch(SwitchSource::kNone, true));
  add(TracingBatch(SwitchSource::kCpuWide, false));
  add(BatchWith(PERF_TYPE_TRACEPOINT, PERF_SAMPLE_RAW));
  add(BatchWith(PERF_TYPE_HARDWARE, (1 << 24) - 1));
  add(BatchWith(kSynthType, PERF_SAMPLE_RAW));

  std::vector<std::string> seeds;
  for (const Bytes& file : files) {
    for (const unsigned choice : {kInDetail, 1 + kInDetail + kPiped, 2U, 3 + kPiped}) {
      seeds.push_back(std::string(AsText(file)) + static_cast<char>(choice));
    }
  }
  return seeds;
}

void Fuzz(ByteSpan input) {
  if (input.empty()) return;
  const auto choice = std::to_integer<unsigned>(input.back());
  const bool detail = (choice & kInDetail) != 0;
  const auto opened = OpenBytes(input.first(input.size() - 1), (choice & kPiped) != 0);
  if (!opened) return;
  ReplaySource& source = **opened;
  switch (choice & 3) {
    case 0:
      Encode(source, OutputFormat::kText, detail);
      std::ignore = std::pair(CpuDescription(*source.session()), CpusByTopology(*source.session()));
      return;
    case 1: {
      const Bytes lines = Encode(source, OutputFormat::kJsonl, detail);
      for (const std::string_view line : Split(AsText(lines), '\n')) AUXREEL_CHECK(ParseJson(line));
      return;
    }
    case 2:
      return CheckWhole(Encode(source, OutputFormat::kPerf, detail));
    default:
      return CheckWhole(Write(detail, 0, [&](PerfDataWriter& writer) {
        ForEachBatch(source, [&](const Batch& batch) { AUXREEL_CHECK(writer.WriteBatch(batch)); });
      }));
  }
}

}  // namespace auxreel::test
