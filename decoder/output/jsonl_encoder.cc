#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <string>
#include <variant>

#include "base/escape.h"
#include "decoder/output/flags_text.h"
#include "decoder/output/json_writer.h"
#include "decoder/output/line_encoder.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

struct PlaceKeys {
  std::string_view address;
  std::string_view symbol;
  std::string_view dso;
};
constexpr PlaceKeys kIpKeys{"ip", "sym", "dso"};
constexpr PlaceKeys kAddrKeys{"addr", "addr_sym", "addr_dso"};

// The text is cached, so it has no comma before it: its place in an object varies.
template <const PlaceKeys& kKeys>
void PutPlace(OutputBuffer& out, std::uint64_t address, const Symbol& symbol) {
  out.Put('"');
  out.Put(kKeys.address);
  out.Put("\":");
  JsonWriter json(out);
  json.Hex("", address);
  if (!symbol.function->name.empty()) json.Text(kKeys.symbol, symbol.function->name);
  if (!symbol.function->dso.empty()) json.Text(kKeys.dso, symbol.function->dso);
}

void PutFlagsAsJson(OutputBuffer& out, std::uint16_t flags) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"jump", "call", "return", "conditional", "syscall", "async", "interrupt", "abort",
       "trace_begin", "trace_end", "in_transaction", "vm_entry", "vm_exit", "interrupts_disabled",
       "interrupt_toggle"});
  constexpr unsigned kState = branch_flag::kInTransaction | branch_flag::kInterruptsDisabled |
                              branch_flag::kInterruptToggle;
  if (flags == 0) return;
  // Every branch has the first bit. It means a plain jump only where no other bit says more.
  const bool jump = (flags & ~kState) == branch_flag::kBranch;
  out.Put(",\"flags\":[");
  JsonWriter json(out);
  for (std::size_t bit = jump ? 0 : 1; bit < kNames.size(); ++bit) {
    if ((flags >> bit & 1) != 0) json.Word("", kNames[bit]);
  }
  out.Put(']');
}

void WriteTracepointItem(JsonWriter& json, const TracepointField& field, std::int64_t value) {
  constexpr std::int64_t kExact = std::int64_t{1} << 53;
  const bool exact = value <= kExact && value >= (field.is_signed ? -kExact : 0);
  if (exact && field.kind != TracepointField::Kind::kPointer) {
    json.Signed("", value);
  } else if (field.is_signed) {
    json.Word("", std::to_string(value));
  } else {
    json.Hex("", static_cast<std::uint64_t>(value));
  }
}

void WriteTracepoint(JsonWriter& json, const Tracepoint& tracepoint, ByteSpan raw) {
  for (const TracepointField& field : tracepoint.fields()) {
    const auto bytes = field.Read(raw);
    if (field.common || !bytes) continue;
    json.Key(field.name);
    if (field.kind == TracepointField::Kind::kText) {
      json.Text("", *field.Text(raw));
    } else if (field.kind == TracepointField::Kind::kArray) {
      json.OpenList("");
      for (std::size_t i = 0; i < bytes->size() / field.item_size; ++i) {
        WriteTracepointItem(json, field, field.Item(*bytes, i));
      }
      json.Close();
    } else {
      WriteTracepointItem(json, field, field.Item(*bytes, 0));
    }
  }
}

void WriteSource(JsonWriter& json, std::span<const SourceFrame> frames) {
  if (frames.empty()) return;
  json.OpenList("source");
  for (const SourceFrame& frame : frames) {
    json.OpenGroup("");
    json.Text("file", frame.file);
    json.Number("line", frame.line);
    if (!frame.inlined_function.empty()) json.Text("inlined", frame.inlined_function);
    json.Close();
  }
  json.Close();
}

void WriteTask(JsonWriter& json, std::int32_t pid, std::int32_t tid) {
  if (pid >= 0) json.Signed("pid", pid);
  if (tid >= 0) json.Signed("tid", tid);
}

void WriteBody(JsonWriter& json, const SampleId& /*id*/, const MmapRecord& map) {
  WriteTask(json, map.pid, map.tid);
  json.Hex("start", map.start);
  json.Hex("end", map.start + map.size);
  json.Hex("offset", map.file_offset);
  json.Flag("executable", (map.prot & PROT_EXEC) != 0);
  if (map.build_id.size != 0) json.Word("build_id", ToHex(map.build_id));
  json.Text("path", map.path);
}
void WriteBody(JsonWriter& json, const SampleId& /*id*/, const CommRecord& comm) {
  WriteTask(json, comm.pid, comm.tid);
  json.Text("comm", comm.name);
  json.Flag("exec", comm.exec);
}
void WriteBody(JsonWriter& json, const SampleId& /*id*/, const TaskChange& task) {
  WriteTask(json, task.pid, task.tid);
  json.Signed("parent_pid", task.parent_pid);
  json.Signed("parent_tid", task.parent_tid);
}
void WriteBody(JsonWriter& json, const SampleId& id, const SwitchRecord& change) {
  WriteTask(json, id.pid, id.tid);
  json.Word("direction", change.out ? "out" : "in");
  if (change.out) json.Flag("preempted", change.preempted);
  if (!change.cpu_wide) return;
  json.Signed("other_pid", change.other_pid);
  json.Signed("other_tid", change.other_tid);
}
void WriteBody(JsonWriter& json, const SampleId& id, const ThrottleRecord& throttle) {
  WriteTask(json, id.pid, id.tid);
  json.Flag("throttled", throttle.throttled);
}

void WriteLosses(JsonWriter& json, const LossLedger& losses) {
  json.OpenGroup("losses");
  json.OpenGroup("gaps");
  for (std::size_t cause = 0; cause < losses.gaps.size(); ++cause) {
    if (losses.gaps[cause] > 0) json.Number(kGapCauseNames[cause], losses.gaps[cause]);
  }
  json.Close();
  for (const auto& [key, member] : kLossCounts) {
    if (losses.*member > 0) json.Number(key, losses.*member);
  }
  json.Close();
}

// Opens an object, which the caller ends with EndLine().
void StartLine(OutputBuffer& out, std::string_view type, PerfTime time, std::int32_t cpu) {
  out.Put('{');
  JsonWriter json(out);
  json.Word("type", type);
  json.Time("time", time);
  if (cpu >= 0) json.Signed("cpu", cpu);
}

void EndLine(OutputBuffer& out) { out.Put("}\n"); }

template <typename Body>
void WriteRecord(OutputBuffer& out, std::string_view type, const Sideband& sideband) {
  const Body* body = std::get_if<Body>(&sideband.body);
  if (body == nullptr) return;
  StartLine(out, type, sideband.id.time, sideband.id.cpu);
  JsonWriter json(out);
  WriteBody(json, sideband.id, *body);
  EndLine(out);
}

class JsonlEncoder final : public LineEncoder {
 public:
  JsonlEncoder(const OutputOptions& options, const TaskTable& tasks, Symbolizer& symbols,
               ByteSink& sink)
      : LineEncoder(options, tasks, symbols, sink),
        ips_(tasks, symbols, PutPlace<kIpKeys>),
        addrs_(tasks, symbols, PutPlace<kAddrKeys>) {}

 private:
  [[nodiscard]] std::string Label(std::string_view name, std::size_t /*widest*/) const override {
    std::string label = R"({"type":"sample","event":)";
    AppendJsonString(label, name);
    return label;
  }

  void WriteSample(OutputBuffer& out, const EventStyle& style, const SampleEvent& event) override {
    const Sample& sample = event.sample;
    const bool branch = style.kind == SampleKind::kBranch;
    JsonWriter json(out);
    out.Put(style.label);
    json.Time("time", sample.time);
    WriteThread(json, sample);
    if (IsGuestMode(sample.misc)) json.Flag("guest", true);
    if (style.attr.Has(PERF_SAMPLE_IP)) ips_.Put(json.Start(""), SpaceOf(sample), sample.ip);
    if (branch || sample.addr != 0) addrs_.Put(json.Start(""), SpaceOf(sample), sample.addr);
    if (sample.period != 0 && style.kind != SampleKind::kPayload)
      json.Number("period", sample.period);
    flags_.Put(out, event.flags);
    if (!branch) WriteRaw(json, style, sample.raw);
    if (!sample.callchain.empty()) WriteCallChain(json, sample);
    if (event.stack_cut) json.Flag("callchain_cut", true);
    if (!sample.branch_stack.empty()) WriteBranchStack(json, sample);
    WriteOtherFields(style.attr, sample, x86(), json);
    WriteSource(json, WantedSource(SpaceOf(sample), sample.ip));
    WriteOnRequest(json, event);
    EndLine(out);
  }

  void WriteBranches(ChunkWriter& writer, const EventStyle& style, const BranchRun& run) override {
    if (run.branches.empty()) return;
    AddressSpace space{.pid = run.pid};
    PerfTime time = run.branches.front().time;
    thread_.Clear();
    JsonWriter thread_json(thread_);
    WriteThread(thread_json, {.pid = run.pid, .tid = run.tid, .time = time, .cpu = run.cpu});
    const auto make_head = [&] {
      space.time = OrLatest(time);
      head_.Clear();
      head_.Put(style.label);
      JsonWriter json(head_);
      json.Time("time", time);
      json.Start("").PutBuffered(thread_.text());
      if (thread_.size() != 0) head_.Put(',');
    };
    make_head();

    OutputBuffer& out = writer.buffer();
    for (const Branch& branch : run.branches) {
      if (branch.time != time) {
        time = branch.time;
        make_head();
      }
      out.PutBuffered(head_.text());
      ips_.Put(out, space, branch.from);
      out.Put(',');
      addrs_.Put(out, space, branch.to);
      out.Put(",\"period\":1");
      flags_.Put(out, branch.flags);
      EndLine(out);
      writer.AddedSamples();
    }
  }

  void WriteSideband(OutputBuffer& out, const Sideband& sideband) const override {
    WriteRecord<MmapRecord>(out, "mmap", sideband);
    WriteRecord<CommRecord>(out, "comm", sideband);
    WriteRecord<ForkRecord>(out, "fork", sideband);
    WriteRecord<ExitRecord>(out, "exit", sideband);
    WriteRecord<SwitchRecord>(out, "switch", sideband);
    WriteRecord<ThrottleRecord>(out, "throttle", sideband);
  }

  void WriteGap(OutputBuffer& out, const Gap& gap) const override {
    out.Put(R"({"type":"gap")");
    JsonWriter json(out);
    json.Word("cause", NameOf(gap.cause));
    json.Time("time", gap.time);
    if (gap.cpu >= 0) json.Signed("cpu", gap.cpu);
    WriteTask(json, gap.pid, gap.tid);
    if (gap.ip != 0) json.Hex("ip", gap.ip);
    if (gap.error != TraceError::kNone) json.Number("code", static_cast<unsigned>(gap.error));
    if (gap.count != 0) json.Number("count", gap.count);
    if (gap.bytes != 0) json.Number("bytes", gap.bytes);
    EndLine(out);
  }

  void WriteTrigger(OutputBuffer& out, const Trigger& trigger) const override {
    out.Put(R"({"type":"trigger")");
    JsonWriter json(out);
    json.Text("when", trigger.when);
    json.Time("time", trigger.time);
    WriteTask(json, trigger.pid, trigger.tid);
    if (!trigger.function.empty()) json.Text("function", trigger.function);
    json.Time("start", trigger.start);
    if (trigger.signal != 0) json.Signed("signal", trigger.signal);
    if (trigger.suppressed != 0) json.Number("suppressed", trigger.suppressed);
    if (trigger.missing_ns != 0) json.Number("missing_ns", trigger.missing_ns);
    json.Number("freeze_ns", trigger.freeze_ns);
    EndLine(out);
  }

  void WriteEnd(OutputBuffer& out, std::uint64_t samples, std::uint64_t gaps,
                std::string_view reason, const LossLedger& losses) const override {
    out.Put(R"({"type":"end")");
    JsonWriter json(out);
    json.Number("samples", samples);
    json.Number("gaps", gaps);
    if (!reason.empty()) json.Text("reason", reason);
    if (!losses.NothingLost()) WriteLosses(json, losses);
    EndLine(out);
  }

  void WriteThread(JsonWriter& json, const SampleId& id) const {
    if (id.cpu >= 0) json.Signed("cpu", id.cpu);
    WriteTask(json, id.pid, id.tid);
    if (const auto comm = CommOf(id.tid, id.time); !comm.empty()) json.Text("comm", comm);
  }

  static void WriteRaw(JsonWriter& json, const EventStyle& style, ByteSpan raw) {
    if (style.tracepoint != nullptr) {
      json.OpenGroup("fields");
      WriteTracepoint(json, *style.tracepoint, raw);
      json.Close();
    } else if (style.kind == SampleKind::kPayload) {
      json.OpenGroup("fields");
      WritePayloadFields(static_cast<SynthConfig>(style.attr.config), raw, json);
      json.Close();
    } else if (std::ranges::any_of(raw, [](std::byte byte) { return byte != std::byte{}; })) {
      json.Data("raw", raw);
    }
  }

  void WriteCallChain(JsonWriter& json, const Sample& sample) {
    AddressSpace space = SpaceOf(sample);
    json.OpenList("callchain");
    ForEachFrame(sample, [&](const ChainFrame& frame) {
      space.foreign = frame.foreign;
      json.OpenGroup("");
      const std::uint64_t site = SiteOf(space, frame);
      ips_.PutFrame(json.Start(""), space, frame.address, site);
      WriteSource(json, WantedSource(space, site));
      json.Close();
    });
    json.Close();
  }

  void WriteBranchStack(JsonWriter& json, const Sample& sample) {
    constexpr auto kFlagNames =
        std::to_array<std::string_view>({"mispredicted", "predicted", "in_transaction", "abort"});
    const auto write_end = [&](std::string_view key, std::string_view symbol_key,
                               std::uint64_t address) {
      json.Hex(key, address);
      const std::string_view name = symbols().Resolve(sample, address).function->name;
      if (!name.empty()) json.Text(symbol_key, name);
    };
    json.OpenList("branch_stack");
    for (const BranchEntry& entry : sample.branch_stack) {
      json.OpenGroup("");
      write_end("from", "from_sym", entry.from);
      write_end("to", "to_sym", entry.to);
      for (std::size_t bit = 0; bit < kFlagNames.size(); ++bit) {
        if ((entry.flags >> bit & 1) != 0) json.Flag(kFlagNames[bit], true);
      }
      if (const auto cycles = entry.flags >> 4 & 0xffff; cycles != 0) json.Number("cycles", cycles);
      if (const auto type = entry.flags >> 20 & 0xf; type != 0) json.Number("branch_type", type);
      json.Close();
    }
    json.Close();
  }

  void WriteOnRequest(JsonWriter& json, const SampleEvent& event) const {
    if (const auto instruction = WantedInstruction(event)) {
      if (options().insn) json.Data("insn", instruction->bytes);
      if (options().disasm) json.Text("disasm", instruction->text);
    }
    if (options().ipc && event.ipc_cycles != 0) {
      json.OpenGroup("ipc");
      json.Number("instructions", event.ipc_instructions);
      json.Number("cycles", event.ipc_cycles);
      json.Close();
    }
  }

  AddressText ips_;
  AddressText addrs_;
  FlagsText flags_{PutFlagsAsJson};
  OutputBuffer thread_;  // These two are what the lines of a run of branches start with.
  OutputBuffer head_;
};

}  // namespace

std::unique_ptr<Encoder> MakeJsonlEncoder(const OutputOptions& options, const TaskTable& tasks,
                                          Symbolizer& symbols, ByteSink& sink) {
  return std::make_unique<JsonlEncoder>(options, tasks, symbols, sink);
}

}  // namespace auxreel
