#include "cli/dump/describe.h"

#include <array>
#include <bit>
#include <variant>

#include "base/byte_cursor.h"
#include "base/escape.h"
#include "decoder/output/sample_fields.h"
#include "proto/perfdata/auxtrace.h"
#include "proto/perfdata/markers.h"
#include "proto/record/build_id.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

class Pairs final : public FieldWriter {
 public:
  void Number(std::string_view name, std::uint64_t value) override { Add(name, "{}", value); }
  void Hex(std::string_view name, std::uint64_t value) override { Add(name, "{:#x}", value); }
  void Signed(std::string_view name, std::int64_t value) { Add(name, "{}", value); }
  void Flag(std::string_view name, bool value) override { Add(name, "{:d}", value); }
  void Word(std::string_view name, std::string_view value) override {
    Add(name, "{}", TerminalText(value));
  }
  void Data(std::string_view name, ByteSpan value) override {
    Add(name, "{}", "");
    for (const std::byte byte : value) text_ += fmt::format("{:02x}", std::to_integer<int>(byte));
  }
  void OpenGroup(std::string_view name) override { Add(name, "{}", '{'); }
  void OpenList(std::string_view name) override { OpenGroup(name); }
  void Close() override { text_ += " }"; }

  void Thread(std::int32_t pid, std::int32_t tid) {
    Signed("pid", pid);
    Signed("tid", tid);
  }
  void HexIfSet(std::string_view name, std::uint64_t value) {
    if (value != 0) Hex(name, value);
  }
  void NumberIfSet(std::string_view name, std::uint64_t value) {
    if (value != 0) Number(name, value);
  }

  // The names of the bits that are set, or their numbers.
  void Bits(std::string_view name, std::uint64_t bits, std::span<const std::string_view> names) {
    std::string list;
    for (; bits != 0; bits &= bits - 1) {
      const auto bit = static_cast<std::size_t>(std::countr_zero(bits));
      if (!list.empty()) list += '|';
      if (bit < names.size()) list += names[bit];
      if (bit >= names.size()) list += fmt::format("bit{}", bit);
    }
    if (!list.empty()) Word(name, list);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  template <typename T>
  void Add(std::string_view name, fmt::format_string<const T&> format, const T& value) {
    text_ += ' ';
    if (!name.empty()) text_.append(name).append("=");
    fmt::format_to(std::back_inserter(text_), format, value);
  }

  std::string text_;
};

// clang-format off
constexpr auto kSampleFields = std::to_array<std::string_view>({
    "IP", "TID", "TIME", "ADDR", "READ", "CALLCHAIN", "ID", "CPU", "PERIOD", "STREAM_ID", "RAW",
    "BRANCH_STACK", "REGS_USER", "STACK_USER", "WEIGHT", "DATA_SRC", "IDENTIFIER", "TRANSACTION",
    "REGS_INTR", "PHYS_ADDR", "AUX", "CGROUP", "DATA_PAGE_SIZE", "CODE_PAGE_SIZE", "WEIGHT_STRUCT"});
constexpr auto kReadFields = std::to_array<std::string_view>({
    "TOTAL_TIME_ENABLED", "TOTAL_TIME_RUNNING", "ID", "GROUP", "LOST"});
constexpr auto kAttrFlags = std::to_array<std::string_view>({
    "disabled", "inherit", "pinned", "exclusive", "exclude_user", "exclude_kernel", "exclude_hv",
    "exclude_idle", "mmap", "comm", "freq", "inherit_stat", "enable_on_exec", "task", "watermark",
    "", "", "mmap_data", "sample_id_all", "exclude_host", "exclude_guest",
    "exclude_callchain_kernel", "exclude_callchain_user", "mmap2", "comm_exec", "use_clockid",
    "context_switch", "write_backward", "namespaces", "ksymbol", "bpf_event", "aux_output", "cgroup",
    "text_poke", "build_id", "inherit_thread", "remove_on_exec", "sigtrap", "defer_callchain",
    "defer_output"});
// clang-format on

void Put(const OpaqueRecord& record, Pairs& out) { out.Data("body", record.body); }

void Put(const MmapRecord& map, Pairs& out) {
  out.Thread(map.pid, map.tid);
  out.Hex("start", map.start);
  out.Hex("size", map.size);
  out.Hex("pgoff", map.file_offset);
  if (map.build_id.size != 0) out.Word("build_id", ToHex(map.build_id));
  if (map.inode != 0)
    out.Word("device", fmt::format("{:x}:{:x}", map.device_major, map.device_minor));
  out.NumberIfSet("inode", map.inode);
  out.Word("prot", fmt::format("{}{}{}", "-r"[map.prot & 1], "-w"[map.prot >> 1 & 1],
                               "-x"[map.prot >> 2 & 1]));
  out.Word("path", map.path);
}

void Put(const CommRecord& comm, Pairs& out) {
  out.Thread(comm.pid, comm.tid);
  out.Flag("exec", comm.exec);
  out.Word("name", comm.name);
}

void Put(const TaskChange& task, Pairs& out) {
  out.Thread(task.pid, task.tid);
  out.Signed("ppid", task.parent_pid);
  out.Signed("ptid", task.parent_tid);
}

void Put(const LostRecord& lost, Pairs& out) {
  out.Number("id", lost.id);
  out.Number("count", lost.count);
}

void Put(const LostSamplesRecord& lost, Pairs& out) { out.Number("count", lost.count); }
void Put(const ThrottleRecord& throttle, Pairs& out) { out.Number("id", throttle.id); }
void Put(const ItraceStartRecord& start, Pairs& out) { out.Thread(start.pid, start.tid); }
void Put(const AuxOutputHwIdRecord& id, Pairs& out) { out.Hex("hw_id", id.hw_id); }

void Put(const AuxRecord& aux, Pairs& out) {
  constexpr auto kFlags =
      std::to_array<std::string_view>({"truncated", "overwrite", "partial", "collision"});
  out.Hex("aux_offset", aux.offset);
  out.Hex("aux_size", aux.size);
  out.Bits("flags", aux.flags, kFlags);
}

void Put(const SwitchRecord& change, Pairs& out) {
  out.Word("direction", !change.out ? "in" : change.preempted ? "preempted" : "out");
  if (!change.cpu_wide) return;
  out.Signed(change.out ? "next_pid" : "prev_pid", change.other_pid);
  out.Signed(change.out ? "next_tid" : "prev_tid", change.other_tid);
}

void Put(const KsymbolRecord& symbol, Pairs& out) {
  out.Hex("address", symbol.address);
  out.Number("length", symbol.size);
  out.Number("kind", symbol.kind);
  out.Flag("unregister", symbol.unregister);
  out.Word("name", symbol.name);
}

void Put(const BpfEventRecord& event, Pairs& out) {
  out.Number("kind", event.kind);
  out.Number("program", event.program_id);
  out.Data("tag", std::as_bytes(std::span(event.tag)));
}

void Put(const CgroupRecord& cgroup, Pairs& out) {
  out.Number("cgroup", cgroup.id);
  out.Word("path", cgroup.path);
}

void Put(const TextPokeRecord& poke, Pairs& out) {
  out.Hex("address", poke.address);
  out.Data("old", poke.old_bytes);
  out.Data("new", poke.new_bytes);
}

void PutId(const Attr& attr, const SampleId& id, Pairs& out) {
  if (attr.Has(PERF_SAMPLE_TIME)) out.Number("time", id.time.ns);
  if (attr.Has(PERF_SAMPLE_CPU)) out.Signed("cpu", id.cpu);
  if (attr.Has(PERF_SAMPLE_TID)) out.Thread(id.pid, id.tid);
  out.NumberIfSet("id", id.id);
}

void PutSample(const Attr& attr, const Sample& sample, bool x86, Pairs& out) {
  PutId(attr, sample, out);
  if (attr.Has(PERF_SAMPLE_IP)) out.Hex("ip", sample.ip);
  if (attr.Has(PERF_SAMPLE_ADDR)) out.Hex("addr", sample.addr);
  if (attr.Has(PERF_SAMPLE_PERIOD)) out.Number("period", sample.period);
  if (attr.Has(PERF_SAMPLE_CALLCHAIN)) {
    out.OpenList("callchain");
    for (const std::uint64_t address : sample.callchain) out.Hex("", address);
    out.Close();
  }
  if (attr.Has(PERF_SAMPLE_RAW)) out.Data("raw", sample.raw);
  if (attr.Has(PERF_SAMPLE_BRANCH_STACK)) {
    out.OpenList("branch_stack");
    for (const BranchEntry& entry : sample.branch_stack) {
      out.Word("", fmt::format("{:#x}/{:#x}/{:#x}", entry.from, entry.to, entry.flags));
    }
    out.Close();
  }
  WriteOtherFields(attr, sample, x86, out);
}

void PutKernelRecord(const FileEntry& entry, const Session& session, Pairs& out) {
  const EventInfo& event = session.events[entry.event];
  if (entry.record.type() == PERF_RECORD_SAMPLE) {
    out.Word("event", event.name);
    const bool x86 = session.arch == "x86_64" || session.arch.ends_with("86");
    return PutSample(event.attr, *ParseSample(event.attr, entry.record), x86, out);
  }
  const Sideband sideband = *ParseSideband(event.attr, entry.record);
  std::visit([&](const auto& body) { Put(body, out); }, sideband.body);
  if (TrailerSize(event.attr) == 0) return;
  out.OpenGroup("sample_id");
  PutId(event.attr, sideband.id, out);
  out.Close();
}

void PutGap(const Gap& gap, Pairs& out) {
  out.Word("cause", NameOf(gap.cause));
  out.NumberIfSet("code", static_cast<unsigned>(gap.error));
  out.Number("time", gap.time.ns);
  out.Signed("cpu", gap.cpu);
  out.Thread(gap.pid, gap.tid);
  out.HexIfSet("ip", gap.ip);
  out.NumberIfSet("count", gap.count);
  out.NumberIfSet("bytes", gap.bytes);
}

void PutOwn(const OwnPiece& piece, Pairs& out) {
  switch (piece.kind) {
    case OwnKind::kStart: {
      const StartMarker start = ReadStartMarker(piece.bytes);
      out.Word("kind", "start");
      out.Word("version", start.writer_version);
      return out.Flag("emulated", start.emulated);
    }
    case OwnKind::kEnd:
      out.Word("kind", "end");
      return out.Number("samples", ReadEndMarker(piece.bytes).samples);
    case OwnKind::kGap:
      return out.Word("kind", "gap");
    case OwnKind::kSession:
      out.Word("kind", "session");
      break;
    case OwnKind::kEventIndex:
      out.Word("kind", "event-index");
      break;
    case OwnKind::kIndex:
      out.Word("kind", "index");
      break;
    case OwnKind::kCode:
      out.Word("kind", "code");
      break;
    case OwnKind::kTrigger:
      out.Word("kind", "trigger");
      break;
    case OwnKind::kNames:
      out.Word("kind", "names");
      break;
    case OwnKind::kClocks:
      out.Word("kind", "clocks");
      break;
    default:
      out.Number("kind", static_cast<unsigned>(piece.kind));
  }
  out.Number("payload", piece.total_size);
  out.NumberIfSet("from", piece.offset);
}

void PutToolRecord(const StoredRecord& record, bool swapped, bool ours, Pairs& out) {
  if (record.header.type == record_type::kFeature) {
    const auto bit = ByteCursor(record.body(), swapped).Read<std::uint64_t>();
    out.Number("bit", bit);
    const auto name =
        feature::NameOf(static_cast<unsigned>(std::min<std::uint64_t>(bit, feature::kEnd)));
    if (!name.empty()) out.Word("name", name);
  } else if (record.header.type == record_type::kAuxtrace) {
    const AuxtraceHeader header = *ReadAuxtraceHeader(record.body(), swapped, ours);
    out.Number("stream", header.chunk.stream);
    out.Signed("cpu", header.chunk.cpu);
    out.Signed("tid", header.chunk.tid);
    out.Hex("aux_offset", header.chunk.offset);
    out.Hex("reference", header.chunk.reference.ticks);
    out.Number("bytes", header.size);
    if (header.chunk.after_loss) out.Flag("after_loss", true);
  } else {
    out.NumberIfSet("payload", record.payload_size);
  }
}

}  // namespace

std::string DescribeAttr(const Attr& attr) {
  constexpr std::uint64_t kPreciseIp = 3 << 15;
  const auto flags =
      Load<std::uint64_t>(std::as_bytes(std::span(&attr, 1)).data() + kAttrFlagsOffset);
  Pairs out;
  out.Number("type", attr.type);
  out.Number("size", attr.size);
  out.Hex("config", attr.config);
  out.HexIfSet("config1", attr.config1);
  out.HexIfSet("config2", attr.config2);
  out.Number(attr.freq != 0 ? "frequency" : "period", attr.sample_period);
  out.Bits("sample_type", attr.sample_type, kSampleFields);
  out.Bits("read_format", attr.read_format, kReadFields);
  out.Bits("flags", flags & ~kPreciseIp, kAttrFlags);
  out.NumberIfSet("precise_ip", attr.precise_ip);
  out.HexIfSet("branch_sample_type", attr.branch_sample_type);
  out.HexIfSet("sample_regs_user", attr.sample_regs_user);
  out.NumberIfSet("sample_stack_user", attr.sample_stack_user);
  out.HexIfSet("sample_regs_intr", attr.sample_regs_intr);
  if (attr.use_clockid != 0) out.Signed("clockid", attr.clockid);
  out.NumberIfSet("sample_max_stack", attr.sample_max_stack);
  out.NumberIfSet("aux_watermark", attr.aux_watermark);
  out.NumberIfSet("aux_sample_size", attr.aux_sample_size);
  return out.text();
}

std::string DescribePt(const PtInfo& pt) {
  constexpr std::array kSwitches{"none", "sched_switch", "per-task", "cpu-wide"};
  Pairs out;
  out.Number("pmu_type", pt.pmu_type);
  if (pt.time) {
    out.Number("time_shift", pt.time->shift);
    out.Number("time_mult", pt.time->mult);
    out.Number("time_zero", pt.time->zero);
  }
  out.Word("switches", kSwitches[static_cast<std::size_t>(pt.switches)]);
  out.Flag("snapshot", pt.snapshot);
  out.Flag("per_cpu", pt.per_cpu);
  out.Word("tsc_ctc", fmt::format("{}/{}", pt.tsc_ctc_numerator, pt.tsc_ctc_denominator));
  out.Number("max_non_turbo_ratio", pt.max_non_turbo_ratio);
  if (!pt.filter.empty()) out.Word("filter", pt.filter);
  return out.text();
}

std::string TypeName(const FileEntry& entry) {
  if (entry.own) return "AUXREEL";
  const std::string_view name = record_type::NameOf(entry.stored.header.type);
  return name.empty() ? fmt::format("UNKNOWN({})", entry.stored.header.type) : std::string(name);
}

std::string DescribeEntry(const FileEntry& entry, const Session& session, bool swapped, bool ours) {
  Pairs out;
  out.Number("size", entry.stored.header.size);
  out.HexIfSet("misc", entry.stored.header.misc);
  if (entry.own) PutOwn(*entry.own, out);
  switch (entry.kind) {
    case FileEntry::Kind::kKernel:
      PutKernelRecord(entry, session, out);
      break;
    case FileEntry::Kind::kTool:
      PutToolRecord(entry.stored, swapped, ours, out);
      break;
    case FileEntry::Kind::kGap:
      PutGap(entry.gap, out);
      break;
    case FileEntry::Kind::kEcho:
      return out.text() + " (the same gap, for perf)";
    case FileEntry::Kind::kOrphan:
      return out.text() + " (with the id of no event)";
    case FileEntry::Kind::kDamaged:
      return out.text() + " (damaged)";
    case FileEntry::Kind::kUnknown:
      break;
  }
  return out.text();
}

}  // namespace auxreel
