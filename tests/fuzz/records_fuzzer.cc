// Kernel records, in either byte order. What parses must be written and parsed again to the same,
// and the task table must take any side-band records in any order.

#include <algorithm>

#include "proto/perfdata/byte_order.h"
#include "proto/perfdata/record_stream.h"
#include "proto/record/read_values.h"
#include "proto/record/record_type.h"
#include "tests/decoder/program/fixture.h"
#include "tests/fuzz/fuzzer.h"

namespace auxreel::test {
namespace {

// The input starts with what of an attr lays out records, and the records follow.
struct Layout {
  std::uint32_t sample_type = 0;
  std::uint32_t branch_sample_type = 0;
  std::uint16_t user_registers = 0;
  std::uint16_t interrupt_registers = 0;
  std::uint8_t read_format = 0;
  std::uint8_t sample_id_all = 1;
  std::uint16_t swapped = 0;

  [[nodiscard]] Attr ToAttr() const {
    Attr attr;
    attr.sample_type = sample_type;
    attr.branch_sample_type = branch_sample_type;
    attr.sample_regs_user = user_registers;
    attr.sample_regs_intr = interrupt_registers;
    attr.read_format = read_format;
    attr.sample_id_all = sample_id_all & 1;
    return attr;
  }
};

constexpr std::uint64_t kKernelText = 0xffffffff81000000;

void CheckSample(const Attr& attr, Record record) {
  const auto sample = ParseSample(attr, record);
  if (!sample) return;
  const SampleId id = ReadSampleId(attr, record).value();
  AUXREEL_CHECK(id.time == sample->time && id.tid == sample->tid && id.cpu == sample->cpu);
  const ReadValues counters(attr.read_format, sample->read);
  AUXREEL_CHECK(counters.size() <= sample->read.size());
  for (std::size_t i = 0; i < counters.size(); ++i) std::ignore = counters[i];

  Bytes written;
  AppendSample(attr, *sample, written);
  AUXREEL_CHECK(written.size() <= record.size());
  const auto again = ParseSample(attr, Record(written.data()));
  AUXREEL_CHECK(again && again->ip == sample->ip && again->period == sample->period &&
                std::ranges::equal(again->callchain, sample->callchain) &&
                again->branch_stack.size() == sample->branch_stack.size());
}

Bytes Rewrite(const Attr& attr, const Sideband& sideband) {
  Bytes written;
  AppendSideband(attr, sideband, written);
  return written;
}

void CheckSideband(const Attr& attr, Record record, TaskTable& tasks) {
  const auto sideband = ParseSideband(attr, record);
  if (!sideband) return;
  const Bytes written = Rewrite(attr, *sideband);
  AUXREEL_CHECK(Rewrite(attr, ParseSideband(attr, Record(written.data())).value()) == written);
  tasks.Apply(*sideband);
  if (std::holds_alternative<ThrottleRecord>(sideband->body)) tasks.Forget(sideband->id.time);
}

// Asks about all that the table says it has.
void Question(const TaskTable& tasks, PerfTime time) {
  for (const Sideband& sideband : tasks.Preamble(time)) {
    Rewrite(Attr(), sideband);
    std::int32_t pid = TaskTable::kKernel;
    std::uint64_t address = 0;
    if (const auto* map = std::get_if<MmapRecord>(&sideband.body)) {
      std::tie(pid, address) = std::pair(map->pid, map->start);
      AUXREEL_CHECK(tasks.MappingAt(pid, address, time));
    } else if (const auto* poke = std::get_if<TextPokeRecord>(&sideband.body)) {
      address = poke->address;
    } else if (const auto* symbol = std::get_if<KsymbolRecord>(&sideband.body)) {
      address = symbol->address;
    }
    const ByteSpan code = tasks.CodeAt(pid, address, time);
    const Bytes touched(code.begin(), code.end());
    AUXREEL_CHECK(tasks.VersionOf(pid, time).id != 0);
  }
}

std::string SampleSeed(const Layout& layout) {
  static constexpr std::array<std::uint64_t, 9> kWords{2, 1, 1, 5, 11, 0, 6, 12, 0};
  static constexpr std::array<BranchEntry, 2> kBranches{{{1, 2, 3}, {4, 5, 6}}};
  const Attr attr = layout.ToAttr();
  const std::span words(kWords);
  Sample sample{{.pid = 7, .tid = 7, .time = {9}, .id = 11, .cpu = 0}};
  sample.read =
      words.first(ReadValues::WordCount(attr.read_format, attr.read_format >> 3 & 1 ? 2 : 1));
  sample.callchain = words.first(3);
  sample.raw = sample.user_stack = sample.aux = std::as_bytes(words.first(2));
  sample.branch_stack = kBranches;
  if ((attr.branch_sample_type & kSampleBranchCounters) != 0)
    sample.branch_counters = words.first(2);
  sample.user_regs = sample.intr_regs = {PERF_SAMPLE_REGS_ABI_64, words};
  Bytes record;
  AppendSample(attr, sample, record);
  return Packed(layout).append(AsText(record));
}

std::string SidebandSeed(const std::vector<SidebandBody>& bodies) {
  const Layout layout{.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME};
  Bytes records;
  std::uint64_t time = 0;
  for (const SidebandBody& body : bodies) {
    AppendSideband(layout.ToAttr(), {body, {7, 7, {time += 2'000'000'000}}}, records);
  }
  return Packed(layout).append(AsText(records));
}

}  // namespace

std::vector<std::string> Seeds() {
  constexpr std::uint32_t kAll = (1 << 24) - 1;
  constexpr std::uint32_t kExtras = PERF_SAMPLE_BRANCH_HW_INDEX | kSampleBranchCounters;
  MmapRecord with_id = Map(7, 0x1800, 0x1000, "/memfd:x");
  with_id.build_id = {{1, 2, 3}, 20};
  return {
      SampleSeed({kAll, 0, 3, 5, 7}),
      SampleSeed({kAll, kExtras, 1, 1, 31}),
      SampleSeed({kAll, kExtras, 1, 1, 31, 1, 1}),
      SampleSeed({PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_ID | PERF_SAMPLE_CALLCHAIN}),
      SidebandSeed({CommRecord{7, 7, "a", true}, Map(7, 0x1000, 0x1000, "/code"), with_id,
                    Fork(7, 8), Map(8, 0x1400, 0x100, "//anon"), Exit(7, 7), ThrottleRecord{},
                    CommRecord{8, 7, "b"}, Map(8, 0x3000, 0x100, "[vdso]"), Exit(8, 8),
                    ThrottleRecord{}}),
      SidebandSeed({Map(-1, kKernelText, 0x1000, "[kernel.kallsyms]_text", kKernelText),
                    KsymbolRecord{kKernelText, 64, PERF_RECORD_KSYMBOL_TYPE_OOL, false, "t"},
                    TextPokeRecord{kKernelText, AsBytes("ab"), AsBytes("cde")},
                    TextPokeRecord{kKernelText, AsBytes("cde"), AsBytes("fgh")}, ThrottleRecord{},
                    KsymbolRecord{kKernelText + 32, 64, PERF_RECORD_KSYMBOL_TYPE_BPF, true, "b"}}),
      SidebandSeed({LostRecord{}, LostSamplesRecord{}, AuxRecord{}, ItraceStartRecord{7, 7},
                    SwitchRecord{.cpu_wide = true}, SwitchRecord{}, BpfEventRecord{},
                    CgroupRecord{1, "/"}, AuxOutputHwIdRecord{},
                    OpaqueRecord{PERF_RECORD_NAMESPACES, AsBytes("12345678")}})};
}

void Fuzz(ByteSpan input) {
  if (input.size() < sizeof(Layout)) return;
  const auto layout = Load<Layout>(input.data());
  const Attr attr = layout.ToAttr();
  static FakeFiles files;
  files.Write("/code", "some bytes that stand for code");
  ImageStore images(files);
  TaskTable tasks(images);
  PerfTime middle;
  for (input = input.subspan(sizeof layout); const auto stored = FrontRecord(input, false);
       input = input.subspan(stored->bytes.size())) {
    if (stored->header.type >= record_type::kFirstUser) continue;
    Bytes alone(stored->bytes.begin(), stored->bytes.end());  // So that ASan sees its end.
    if ((layout.swapped & 1) != 0) SwapRecordBody(attr, alone);
    const Record record(alone.data());
    std::ignore = ReadEventId(attr, record);
    if (record.type() == PERF_RECORD_SAMPLE) {
      CheckSample(attr, record);
    } else {
      CheckSideband(attr, record, tasks);
    }
    if (record.type() == PERF_RECORD_MMAP2 || record.type() == PERF_RECORD_TEXT_POKE) {
      middle = ReadSampleId(attr, record).value_or(SampleId{}).time;
    }
  }
  Question(tasks, middle);
  Question(tasks, kEndOfTime);
}

}  // namespace auxreel::test
