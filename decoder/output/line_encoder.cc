#include "decoder/output/line_encoder.h"

#include <algorithm>
#include <array>

#include "decoder/program/disassembly.h"
#include "decoder/program/image_store.h"

namespace auxreel {
namespace {

constexpr std::array kModes{ExecMode::k64, ExecMode::k32, ExecMode::k16};

bool InElf32(const Sample& sample, const TaskTable& tasks) {
  if (sample.ip > UINT32_MAX) return false;
  const auto mapping = tasks.MappingAt(sample.pid, sample.ip, OrLatest(sample.time));
  if (!mapping) return false;
  const auto page = tasks.images().ReadPage(*mapping->image, 0);
  return AsText(page->bytes).starts_with("\177ELF\1");
}

}  // namespace

void LineEncoder::OnSession(const Session& session) {
  if (tracing_data_size_ != session.tracing_data.size()) {
    tracing_data_size_ = session.tracing_data.size();
    tracepoints_ = Tracepoints(session.tracing_data);
  }
  x86_ = session.arch.empty() || session.arch.find("86") != std::string::npos;

  // A name that is a whole event specification would push every line off the screen.
  constexpr std::size_t kLongestAligned = 32;
  std::size_t widest = 0;
  for (const EventInfo& event : session.events) {
    if (event.name.size() <= kLongestAligned) widest = std::max(widest, event.name.size());
  }
  styles_.clear();
  for (const EventInfo& event : session.events) {
    styles_.push_back(
        {event.attr, KindOf(event.attr), tracepoints_.Find(event.attr), Label(event.name, widest)});
  }
}

void LineEncoder::OnSideband(const SidebandEvent& event) {
  if (!options_.sideband) return;
  WriteSideband(writer_.buffer(), event.sideband);
  writer_.AddedOther();
}

void LineEncoder::OnSample(const SampleEvent& event) {
  WriteSample(writer_.buffer(), styles_[event.event], event);
  writer_.AddedSamples();
}

void LineEncoder::OnBranches(const BranchRun& run) {
  if (options_.insn || options_.disasm || options_.srcline) {
    for (const Branch& branch : run.branches) OnSample(AsSample(run, branch));
  } else {
    WriteBranches(writer_, styles_[run.event], run);
  }
}

void LineEncoder::OnGap(const Gap& gap) {
  WriteGap(writer_.buffer(), gap);
  writer_.AddedGap();
}

void LineEncoder::OnTrigger(const Trigger& trigger) {
  WriteTrigger(writer_.buffer(), trigger);
  writer_.AddedOther();
}

Result<> LineEncoder::Finish(const LossLedger& summary) {
  WriteEnd(writer_.buffer(), writer_.samples(), writer_.gaps(), {}, summary);
  return Flush();
}

Bytes LineEncoder::TaskState() const {
  if (!options_.sideband) return {};
  OutputBuffer out;
  for (const Sideband& sideband : tasks_.Preamble()) WriteSideband(out, sideband);
  return out.ToBytes();
}

Bytes LineEncoder::EncodeGap(const Gap& gap) const {
  OutputBuffer out;
  WriteGap(out, gap);
  return out.ToBytes();
}

Bytes LineEncoder::EncodeEnd(std::uint64_t samples, std::uint64_t gaps, std::string_view reason,
                             LossLedger losses) const {
  OutputBuffer out;
  WriteEnd(out, samples, gaps, reason, losses);
  return out.ToBytes();
}

std::string_view LineEncoder::CommOf(std::int32_t tid, PerfTime time) const {
  return tasks_.CommOf(tid, OrLatest(time));
}

std::optional<SampledInstruction> LineEncoder::WantedInstruction(const SampleEvent& event) const {
  if (!x86_ || !(options_.insn || options_.disasm)) return std::nullopt;
  return InstructionOf(event, tasks_);
}

std::optional<SampledInstruction> InstructionOf(const SampleEvent& event, const TaskTable& tasks) {
  const Sample& sample = event.sample;
  if (sample.ip == 0 || IsGuestMode(sample.misc) || (event.flags & branch_flag::kAsync) != 0) {
    return std::nullopt;
  }
  const ByteSpan code = tasks.CodeAt(sample.pid, sample.ip, OrLatest(sample.time));
  if (code.empty()) return std::nullopt;

  // A sample does not tell the CPU's mode. The file does, and the decoder's length confirms it.
  for (const ExecMode mode : std::span(kModes).subspan(InElf32(sample, tasks) ? 1 : 0)) {
    const auto found = DisassembleOne(code, mode, sample.ip);
    if (found && (event.instruction_length == 0 || event.instruction_length == found->length)) {
      return SampledInstruction{code.first(found->length), found->text};
    }
  }
  return std::nullopt;
}

}  // namespace auxreel
