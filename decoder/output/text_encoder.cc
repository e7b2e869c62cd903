#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <string>
#include <variant>

#include <fmt/core.h>

#include "base/escape.h"
#include "decoder/output/flags_text.h"
#include "decoder/output/line_encoder.h"
#include "decoder/output/sample_fields.h"
#include "proto/record/build_id.h"

// The look is that of `perf script --ns -F +flags`, so that the eyes and the scripts that know one
// can read the other.
namespace auxreel {
namespace {

constexpr std::string_view kUnknown = "[unknown]";

void PutText(OutputBuffer& out, std::string_view text, std::size_t width = 0) {
  thread_local std::string safe;
  safe.clear();
  AppendTerminalText(safe, text);
  out.Pad(safe.size(), width);
  out.Put(safe);
}

void PutPlace(OutputBuffer& out, std::uint64_t address, const Symbol& symbol) {
  const Function& function = *symbol.function;
  out.Hex(address, 16);
  out.Put(' ');
  if (function.name.empty()) {
    out.Put(kUnknown);
  } else {
    PutText(out, function.name);
    out.Put('+');
    out.PrefixedHex(address - symbol.start);
  }
  out.Put(" (");
  PutText(out, function.dso.empty() ? kUnknown : function.dso);
  out.Put(')');
}

void PutSource(OutputBuffer& out, std::span<const SourceFrame> frames) {
  for (const SourceFrame& frame : frames) {
    out.Put("  ");
    PutText(out, frame.file);
    out.Put(':');
    out.Decimal(frame.line);
    if (!frame.inlined_function.empty()) {
      out.Put(' ');
      PutText(out, frame.inlined_function);
      out.Put(" (inlined)");
    }
    out.Put('\n');
  }
}

std::string FlagLetters(unsigned flags) {
  constexpr std::string_view kLetters = "bcrosyiABExghDt";
  std::string letters;
  for (std::size_t bit = 0; bit < kLetters.size(); ++bit) {
    if ((flags >> bit & 1) != 0) letters += kLetters[bit];
  }
  return letters;
}

std::string BranchName(unsigned flags) {
  namespace flag = branch_flag;
  constexpr auto kNames =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"bc", "call"},
                                                                    {"br", "return"},
                                                                    {"bo", "jcc"},
                                                                    {"b", "jmp"},
                                                                    {"bci", "int"},
                                                                    {"bri", "iret"},
                                                                    {"bcs", "syscall"},
                                                                    {"brs", "sysret"},
                                                                    {"by", "async"},
                                                                    {"bcyi", "hw int"},
                                                                    {"bA", "tx abrt"},
                                                                    {"bB", "tr strt"},
                                                                    {"bE", "tr end"},
                                                                    {"bcg", "vmentry"},
                                                                    {"bch", "vmexit"}});
  const auto name_of = [&](unsigned kind) {
    const std::string letters = FlagLetters(kind);
    const auto found = std::ranges::find(kNames, letters, [](auto entry) { return entry.first; });
    return std::string(found == kNames.end() ? "" : found->second);
  };

  const unsigned state =
      flags & (flag::kInTransaction | flag::kInterruptsDisabled | flag::kInterruptToggle);
  const unsigned edge = flags & (flag::kTraceBegin | flag::kTraceEnd);
  std::string name = name_of(flags & ~state);
  if (name.empty()) {
    name = name_of(flags & ~state & ~edge);
    if (name.empty()) return FlagLetters(flags);
    name.insert(0, edge == flag::kTraceBegin ? "tr strt " : "tr end  ");
  }
  return state == 0 ? name : fmt::format("{:<15}{:>7}", name, '(' + FlagLetters(state) + ')');
}

void PutFlags(OutputBuffer& out, std::uint16_t flags) {
  out.Put(fmt::format("  {:<22} ", BranchName(flags)));
}

void PutTime(OutputBuffer& out, PerfTime time) {
  constexpr std::uint64_t kSecond = 1'000'000'000;
  if (time.ns == 0) return;
  out.Decimal(time.ns / kSecond, 5);
  out.Put('.');
  out.Decimal(time.ns % kSecond, 9, '0');
  out.Put(": ");
}

void PutPeriod(OutputBuffer& out, std::uint64_t period) {
  out.Decimal(period, 10);
  out.Put(' ');
}

void PutIpc(OutputBuffer& out, const SampleEvent& event) {
  const std::uint64_t hundredths = event.ipc_instructions * 100 / event.ipc_cycles;
  out.Put(" \t IPC: ");
  out.Decimal(hundredths / 100);
  out.Put('.');
  out.Decimal(hundredths % 100, 2, '0');
  out.Put(" (");
  out.Decimal(event.ipc_instructions);
  out.Put('/');
  out.Decimal(event.ipc_cycles);
  out.Put(')');
}

// FROM/TO/mispredicted or predicted/in a transaction/abort/cycles
void PutBranchEntry(OutputBuffer& out, const BranchEntry& entry) {
  out.Put(' ');
  out.PrefixedHex(entry.from);
  out.Put('/');
  out.PrefixedHex(entry.to);
  out.Put((entry.flags & 1) != 0 ? "/M" : (entry.flags & 2) != 0 ? "/P" : "/-");
  out.Put((entry.flags & 4) != 0 ? "/X" : "/-");
  out.Put((entry.flags & 8) != 0 ? "/A/" : "/-/");
  out.Decimal(entry.flags >> 4 & 0xffff);
}

// "name: value", with groups in braces.
class TextFields final : public FieldWriter {
 public:
  explicit TextFields(OutputBuffer& out) : out_(out) {}

  void Number(std::string_view name, std::uint64_t value) override { Start(name).Decimal(value); }
  void Hex(std::string_view name, std::uint64_t value) override { Start(name).PrefixedHex(value); }
  void Flag(std::string_view name, bool value) override { Number(name, value ? 1 : 0); }
  void Word(std::string_view name, std::string_view value) override { Start(name).Put(value); }
  void Data(std::string_view name, ByteSpan value) override { Start(name).HexBytes(value); }
  void OpenGroup(std::string_view name) override { Start(name).Put('{'); }
  void OpenList(std::string_view name) override { OpenGroup(name); }
  void Close() override { out_.Put(" }"); }

 private:
  OutputBuffer& Start(std::string_view name) {
    out_.Put(' ');
    out_.Put(name);
    if (!name.empty()) out_.Put(": ");
    return out_;
  }

  OutputBuffer& out_;
};

// Each gives the text after the thread and the time, or nothing for a record that is not shown.
std::string Describe(const MmapRecord& map) {
  const auto bit = [&](unsigned mask, char letter) {
    return (map.prot & mask) != 0 ? letter : '-';
  };
  const std::string identity = map.build_id.size != 0
                                   ? '<' + ToHex(map.build_id) + '>'
                                   : fmt::format("{:02x}:{:02x} {} {}", map.device_major,
                                                 map.device_minor, map.inode, map.inode_generation);
  return fmt::format("PERF_RECORD_MMAP2 {}/{}: [{:#x}({:#x}) @ {:#x} {}]: {}{}{}{} {}", map.pid,
                     map.tid, map.start, map.size, map.file_offset, identity, bit(PROT_READ, 'r'),
                     bit(PROT_WRITE, 'w'), bit(PROT_EXEC, 'x'),
                     (map.flags & MAP_SHARED) != 0 ? 's' : 'p', map.path);
}
std::string Describe(const CommRecord& comm) {
  return fmt::format("PERF_RECORD_COMM{}: {}:{}/{}", comm.exec ? " exec" : "", comm.name, comm.pid,
                     comm.tid);
}
std::string Describe(std::string_view what, const TaskChange& task) {
  return fmt::format("PERF_RECORD_{}({}:{}):({}:{})", what, task.pid, task.tid, task.parent_pid,
                     task.parent_tid);
}
std::string Describe(const ForkRecord& fork) { return Describe("FORK", fork); }
std::string Describe(const ExitRecord& exit) { return Describe("EXIT", exit); }
std::string Describe(const SwitchRecord& change) {
  const std::string_view direction = !change.out ? "IN" : change.preempted ? "OUT preempt" : "OUT";
  if (!change.cpu_wide) return fmt::format("PERF_RECORD_SWITCH {}", direction);
  return fmt::format("PERF_RECORD_SWITCH_CPU_WIDE {:<11}  {} pid/tid: {}/{}", direction,
                     change.out ? "next" : "prev", change.other_pid, change.other_tid);
}
std::string Describe(const ThrottleRecord& throttle) {
  return throttle.throttled ? "PERF_RECORD_THROTTLE" : "PERF_RECORD_UNTHROTTLE";
}
std::string Describe(const auto& /*other*/) { return {}; }

class TextEncoder final : public LineEncoder {
 public:
  TextEncoder(const OutputOptions& options, const TaskTable& tasks, Symbolizer& symbols,
              ByteSink& sink)
      : LineEncoder(options, tasks, symbols, sink), places_(tasks, symbols, PutPlace) {}

 private:
  [[nodiscard]] std::string Label(std::string_view name, std::size_t widest) const override {
    return fmt::format("{:>{}}: ", TerminalText(name), widest);
  }

  void WriteSample(OutputBuffer& out, const EventStyle& style, const SampleEvent& event) override {
    const Sample& sample = event.sample;
    const bool branch = style.kind == SampleKind::kBranch;
    const bool chain = !sample.callchain.empty() && !branch;
    PutThread(out, sample, chain ? 0 : kCommWidth);
    PutTime(out, sample.time);
    if (branch || style.kind == SampleKind::kCounter) PutPeriod(out, sample.period);
    out.Put(style.label);
    if (branch || event.flags != 0) flags_.Put(out, event.flags);
    if (!branch) PutRaw(out, style, sample.raw);

    const bool shows_ip = branch || (!chain && style.kind != SampleKind::kTracepoint);
    if (shows_ip && style.attr.Has(PERF_SAMPLE_IP)) {
      if (!branch) out.Put(' ');
      places_.Put(out, SpaceOf(sample), sample.ip);
    }
    if (branch) {
      out.Put(" => ");
      places_.Put(out, SpaceOf(sample), sample.addr);
    }
    PutDetails(out, style, event);
    out.Put('\n');
    if (chain) {
      PutCallChain(out, sample);
    } else {
      PutSource(out, WantedSource(SpaceOf(sample), sample.ip));
    }
  }

  void WriteBranches(ChunkWriter& writer, const EventStyle& style, const BranchRun& run) override {
    if (run.branches.empty()) return;
    AddressSpace space{.pid = run.pid};
    PerfTime time = run.branches.front().time;
    head_.Clear();
    PutThread(head_, {.tid = run.tid, .time = time, .cpu = run.cpu}, kCommWidth);
    const std::size_t thread_size = head_.size();
    const auto finish_head = [&] {
      space.time = OrLatest(time);
      head_.Truncate(thread_size);
      PutTime(head_, time);
      head_.Put("         1 ");
      head_.Put(style.label);
    };
    finish_head();

    OutputBuffer& out = writer.buffer();
    for (const Branch& branch : run.branches) {
      if (branch.time != time) {
        time = branch.time;
        finish_head();
      }
      out.PutBuffered(head_.text());
      flags_.Put(out, branch.flags);
      places_.Put(out, space, branch.from);
      out.Put(" => ");
      places_.Put(out, space, branch.to);
      out.Put('\n');
      writer.AddedSamples();
    }
  }

  void WriteSideband(OutputBuffer& out, const Sideband& sideband) const override {
    const std::string text =
        std::visit([](const auto& body) { return Describe(body); }, sideband.body);
    if (text.empty()) return;
    PutThread(out, sideband.id, kCommWidth);
    PutTime(out, sideband.id.time);
    PutText(out, text);
    out.Put('\n');
  }

  void WriteGap(OutputBuffer& out, const Gap& gap) const override {
    PutThread(out, {.tid = gap.tid, .time = gap.time, .cpu = gap.cpu}, kCommWidth);
    PutTime(out, gap.time);
    out.Put("gap: ");
    out.Put(NameOf(gap.cause));
    TextFields fields(out);
    if (gap.error != TraceError::kNone) fields.Number("code", static_cast<unsigned>(gap.error));
    if (gap.ip != 0) fields.Hex("ip", gap.ip);
    if (gap.count != 0) fields.Number("count", gap.count);
    if (gap.bytes != 0) fields.Number("bytes", gap.bytes);
    out.Put('\n');
  }

  void WriteTrigger(OutputBuffer& out, const Trigger& trigger) const override {
    PutThread(out, {.tid = trigger.tid, .time = trigger.time}, kCommWidth);
    PutTime(out, trigger.time);
    out.Put("trigger: ");
    PutText(out, trigger.when, 0);
    TextFields fields(out);
    if (trigger.start != PerfTime()) fields.Number("took_ns", trigger.time.ns - trigger.start.ns);
    if (trigger.signal != 0) fields.Number("signal", static_cast<unsigned>(trigger.signal));
    if (trigger.suppressed != 0) fields.Number("suppressed", trigger.suppressed);
    if (trigger.missing_ns != 0) fields.Number("missing_ns", trigger.missing_ns);
    out.Put('\n');
  }

  void WriteEnd(OutputBuffer& /*out*/, std::uint64_t /*samples*/, std::uint64_t /*gaps*/,
                std::string_view /*reason*/, const LossLedger& /*losses*/) const override {}

  void PutThread(OutputBuffer& out, const SampleId& id, std::size_t width) const {
    const std::string_view comm = CommOf(id.tid, id.time);
    PutText(out, comm.empty() ? ':' + std::to_string(id.tid) : comm, width);
    out.Put(' ');
    out.Signed(id.tid, 5);
    out.Put(' ');
    if (id.cpu < 0) return;
    out.Put('[');
    out.Decimal(static_cast<unsigned>(id.cpu), 3, '0');
    out.Put("] ");
  }

  void PutRaw(OutputBuffer& out, const EventStyle& style, ByteSpan raw) {
    TextFields fields(out);
    if (style.tracepoint != nullptr) {
      description_.clear();
      style.tracepoint->Describe(raw, description_);
      PutText(out, description_);
    } else if (style.kind == SampleKind::kPayload) {
      WritePayloadFields(static_cast<SynthConfig>(style.attr.config), raw, fields);
    } else if (std::ranges::any_of(raw, [](std::byte byte) { return byte != std::byte{}; })) {
      fields.Data("raw", raw);
    }
  }

  void PutDetails(OutputBuffer& out, const EventStyle& style, const SampleEvent& event) const {
    const Sample& sample = event.sample;
    TextFields fields(out);
    if (style.kind != SampleKind::kBranch && sample.addr != 0) fields.Hex("addr", sample.addr);
    if (IsGuestMode(sample.misc)) fields.Flag("guest", true);
    if (event.stack_cut) fields.Flag("callchain_cut", true);
    WriteOtherFields(style.attr, sample, x86(), fields);
    for (const BranchEntry& entry : sample.branch_stack) PutBranchEntry(out, entry);
    if (const auto instruction = WantedInstruction(event)) {
      if (options().insn) {
        fields.Number("ilen", instruction->bytes.size());
        out.Put(" insn: ");
        out.HexBytes(instruction->bytes, " ");
      }
      if (options().disasm) {
        out.Put("\t\t");
        out.Put(instruction->text);
      }
    }
    if (options().ipc && event.ipc_cycles != 0) PutIpc(out, event);
  }

  void PutCallChain(OutputBuffer& out, const Sample& sample) {
    AddressSpace space = SpaceOf(sample);
    ForEachFrame(sample, [&](const ChainFrame& frame) {
      space.foreign = frame.foreign;
      out.Put('\t');
      const std::uint64_t site = SiteOf(space, frame);
      places_.PutFrame(out, space, frame.address, site);
      out.Put('\n');
      PutSource(out, WantedSource(space, site));
    });
    out.Put('\n');
  }

  static constexpr std::size_t kCommWidth = 16;

  AddressText places_;
  FlagsText flags_{PutFlags};
  OutputBuffer head_;  // What the lines of a run of branches start with.
  std::string description_;
};

}  // namespace

std::unique_ptr<Encoder> MakeTextEncoder(const OutputOptions& options, const TaskTable& tasks,
                                         Symbolizer& symbols, ByteSink& sink) {
  return std::make_unique<TextEncoder>(options, tasks, symbols, sink);
}

}  // namespace auxreel
