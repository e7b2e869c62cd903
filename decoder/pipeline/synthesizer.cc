#include "decoder/pipeline/synthesizer.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "decoder/pipeline/pebs.h"
#include "decoder/pipeline/sample_kind.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

namespace kind = pt::step_kind;

std::size_t BranchesKept(const TraceRecording& recording, const Itrace& itrace) {
  // A recorded sample comes after the branches of its own interrupt, which must be passed over.
  const std::size_t of_the_interrupt = recording.event.attr.exclude_kernel ? 1 : 1024;
  if (itrace.add_branch_stack) return itrace.branch_stack_size + of_the_interrupt;
  return itrace.branch_stack ? itrace.branch_stack_size : 0;
}

// Sets the sample's IPC, since `last`, if cycles have passed.
void TakeIpc(Synthesizer::Lane::Counts now, Synthesizer::Lane::Counts& last, SampleEvent& event) {
  if (now.cycles == last.cycles) return;
  event.ipc_instructions = now.instructions - last.instructions;
  event.ipc_cycles = now.cycles - last.cycles;
  last = now;
}

void PrintLog(const Itrace& itrace, const std::string& text) {
  std::fprintf(itrace.log_to_stdout ? stdout : stderr, "%s\n", text.c_str());
}

}  // namespace

Synthesizer::Synthesizer(const TraceRecording& recording, const Itrace& itrace,
                         const pt::Config& config, EventDispatcher& dispatcher)
    : itrace_(itrace),
      config_(config),
      dispatcher_(dispatcher),
      events_(SynthEvents::Declare(recording, itrace, config, dispatcher)),
      selected_branches_(SelectedBranches(itrace)),
      keeps_calls_(itrace.callchain || itrace.add_callchain),
      branches_kept_(BranchesKept(recording, itrace)),
      left_to_skip_(itrace.skip) {}

void Synthesizer::OnBranches(Lane& lane, std::span<const Branch> branches) {
  if (!keeps_calls_ && branches_kept_ == 0) return EmitBranches(lane, branches);
  ThreadHistory& history = histories_[KeyOf(lane.thread.tid, lane.cpu)];
  if (keeps_calls_) history.FollowCalls(branches);
  if (branches_kept_ != 0) history.KeepBranches(branches, branches_kept_);
  if (selected_branches_ == 0) return;
  selected_.clear();
  for (const Branch& branch : branches) {
    if ((branch.flags & selected_branches_) != 0) selected_.push_back(branch);
  }
  if (!selected_.empty()) EmitBranches(lane, selected_);
}

void Synthesizer::EmitBranches(Lane& lane, std::span<const Branch> branches) {
  if (const auto counts = std::exchange(lane.at_next_branch, std::nullopt)) {
    if (!Skips()) EmitBranchWithIpc(lane, branches.front(), *counts);
    branches = branches.subspan(1);
  }
  const std::uint64_t skipped = std::min<std::uint64_t>(left_to_skip_, branches.size());
  left_to_skip_ -= skipped;
  if (skipped == branches.size()) return;
  dispatcher_.OnBranches(
      {*events_.branches, lane.cpu, lane.thread.pid, lane.thread.tid, branches.subspan(skipped)});
}

void Synthesizer::OnStep(Lane& lane, const pt::Step& step) {
  const auto has = [&](std::uint32_t step_kind) {
    return (step.kinds & config_.wanted_steps & step_kind) != 0;
  };
  if (has(kind::kPebs)) EmitPebs(lane, step);
  for (const SynthEvents::WithPayload& which : events_.leading) {
    if (has(which.step_kind)) EmitPayload(lane, step, which);
  }
  if (has(kind::kInstruction)) EmitInstruction(lane, step);
  if (has(kind::kTransaction) && !Skips()) {
    dispatcher_.OnSample(MakeSample(lane, step, *events_.transactions));
  }
  if (has(kind::kPtwrite)) EmitPayload(lane, step, {kind::kPtwrite, *events_.ptwrite});
  if (has(kind::kIpc)) lane.at_next_branch = {step.retired, step.cycles};
}

void Synthesizer::EmitInstruction(Lane& lane, const pt::Step& step) {
  if (events_.instructions && !Skips()) {
    SampleEvent event = MakeSample(lane, step, *events_.instructions);
    const std::uint64_t before = std::exchange(lane.retired_at_sample, step.retired);
    event.sample.period = config_.quick != 0 ? 1 : step.retired - before;
    if (config_.count_cycles && step.cycles_are_sound) {
      TakeIpc({step.retired, step.cycles}, lane.at_instruction, event);
    }
    dispatcher_.OnSample(event);
  }
  if (events_.cycles && step.cycles_are_sound && step.cycles != lane.at_cycles.cycles && !Skips()) {
    SampleEvent event = MakeSample(lane, step, *events_.cycles);
    TakeIpc({step.retired, step.cycles}, lane.at_cycles, event);
    event.sample.period = event.ipc_cycles;
    dispatcher_.OnSample(event);
  }
}

void Synthesizer::EmitPayload(const Lane& lane, const pt::Step& step,
                              SynthEvents::WithPayload which) {
  // The frequency holds for the events after it, so skipping passes it over only at a distance.
  constexpr std::uint64_t kNearEnough = 4;
  if (which.step_kind == kind::kCbr ? left_to_skip_ > kNearEnough : Skips()) return;
  SampleEvent event = MakeSample(lane, step, which.event);
  WritePayload(which.step_kind, step, config_, raw_);
  event.sample.raw = raw_;
  if (step.at.from == 0) event.flags = 0;
  dispatcher_.OnSample(event);
}

void Synthesizer::EmitPebs(const Lane& lane, const pt::Step& step) {
  const EventTable& events = dispatcher_.session().events;
  PebsRecord record(step.payloads.pebs);
  const auto emit = [&](std::size_t index, std::uint64_t id) {
    if (Skips()) return;
    SampleEvent event = MakeSample(lane, step, index);
    event.sample.id = event.sample.stream_id = id;
    event.sample.branch_hw_index = UINT64_MAX;
    record.Fill(events[index].attr, config_.time, event.sample);
    if (itrace_.callchain) {
      const ThreadHistory& history = histories_[KeyOf(lane.thread.tid, lane.cpu)];
      event.stack_cut = !history.Callchain(event.sample.ip, itrace_.callchain_size, callchain_);
      event.sample.callchain = callchain_;
    }
    dispatcher_.OnSample(event);
  };

  bool emitted = false;
  for (const auto& [counter, id] : lane.pebs_ids) {
    const auto index = events.FindId(id);
    if (!index || counter >= 64 || (record.counters().value_or(0) >> counter & 1) == 0) continue;
    emit(*index, id);
    emitted = true;
  }
  // Kernels that do not say which event has which counter allow only one.
  for (std::size_t index = 0; index < events.size() && !emitted; ++index) {
    if (!events[index].attr.aux_output || events[index].instances.empty()) continue;
    emit(index, events[index].instances[0].id);
    emitted = true;
  }
}

void Synthesizer::EmitBranchWithIpc(Lane& lane, const Branch& branch, Lane::Counts counts) {
  SampleEvent event =
      AsSample({*events_.branches, lane.cpu, lane.thread.pid, lane.thread.tid}, branch);
  event.sample.id = event.sample.stream_id = IdOf(*events_.branches);
  const std::uint32_t flags = branch.flags;
  event.sample.raw = std::as_bytes(std::span(&flags, 1));
  TakeIpc(counts, lane.at_branch, event);
  dispatcher_.OnSample(event);
}

std::uint64_t Synthesizer::IdOf(std::size_t event) const {
  const auto& instances = dispatcher_.session().events[event].instances;
  return instances.empty() ? 0 : instances[0].id;
}

SampleEvent Synthesizer::MakeSample(const Lane& lane, const pt::Step& step, std::size_t index) {
  SampleEvent event = AsSample({index, lane.cpu, lane.thread.pid, lane.thread.tid}, step.at);
  event.sample.addr = 0;
  event.sample.id = event.sample.stream_id = IdOf(index);
  if (itrace_.callchain || itrace_.branch_stack) AddStacks(lane, event);
  return event;
}

void Synthesizer::AddStacks(const Lane& lane, SampleEvent& event) {
  Sample& sample = event.sample;
  const ThreadHistory& history = histories_[KeyOf(lane.thread.tid, lane.cpu)];
  if (itrace_.callchain) {
    event.stack_cut = !history.Callchain(sample.ip, itrace_.callchain_size, callchain_);
    sample.callchain = callchain_;
  }
  if (itrace_.branch_stack) {
    sample.branch_stack = history.BranchStack(itrace_.branch_stack_size);
    sample.branch_hw_index = UINT64_MAX;
  }
}

void Synthesizer::AddHistory(const Attr& recorded, SampleEvent& event) {
  Sample& sample = event.sample;
  if (!itrace_.add_callchain && !itrace_.add_branch_stack) return;
  const ThreadHistory& history = histories_[KeyOf(sample.tid, sample.cpu)];
  if (itrace_.add_callchain && !recorded.Has(PERF_SAMPLE_CALLCHAIN)) {
    event.stack_cut = !history.CallchainBefore(sample.ip, itrace_.callchain_size, callchain_);
    sample.callchain = callchain_;
    event.record = {};
  }
  if (itrace_.add_branch_stack && !recorded.Has(PERF_SAMPLE_BRANCH_STACK)) {
    history.BranchStackBefore(sample.ip, itrace_.branch_stack_size, branch_stack_);
    sample.branch_stack = branch_stack_;
    sample.branch_hw_index = UINT64_MAX;
    event.record = {};
  }
  // Its trace has been decoded, and would leave no room in a record for what was added.
  if (!event.record) sample.aux = {};
}

void Synthesizer::OnFault(Lane& lane, const pt::Fault& fault) {
  const bool nobodys = fault.error == TraceError::kNoCode && !IsKernelAddress(fault.ip) &&
                       lane.thread == pt::Thread{};
  const Gap gap{.cause = nobodys ? GapCause::kNoThread : CauseOf(fault.error),
                .error = fault.error,
                .time = fault.time,
                .cpu = lane.cpu,
                .pid = lane.thread.pid,
                .tid = lane.thread.tid,
                .ip = fault.ip};
  if (itrace_.log) {
    for (const std::string& text : std::exchange(lane.recent_log, {})) PrintLog(itrace_, text);
    PrintLog(itrace_, fmt::format("{} at {:#x}", NameOf(gap.cause), gap.ip));
  }
  dispatcher_.OnGap(gap);
}

void Synthesizer::OnLog(Lane& lane, const std::string& text) const {
  constexpr std::size_t kLinesBeforeAFault = 256;
  std::string line = fmt::format("cpu {} tid {} {}", lane.cpu, lane.thread.tid, text);
  if (!itrace_.log_errors_only) return PrintLog(itrace_, line);
  lane.recent_log.push_back(std::move(line));
  if (lane.recent_log.size() > kLinesBeforeAFault) lane.recent_log.pop_front();
}

void Synthesizer::OnRecord(Record record, const SampleId& id) const {
  if (!itrace_.log_records) return;
  PrintLog(itrace_, fmt::format("cpu {} tid {} record {} at {}", id.cpu, id.tid,
                                record_type::NameOf(record.type()), id.time.ns));
}

bool Synthesizer::Skips() {
  if (left_to_skip_ == 0) return false;
  --left_to_skip_;
  return true;
}

}  // namespace auxreel
