#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "decoder/pipeline/event_dispatcher.h"
#include "decoder/pipeline/itrace.h"
#include "decoder/pipeline/synth_events.h"
#include "decoder/pipeline/thread_history.h"
#include "decoder/pt/config.h"
#include "decoder/pt/decoded.h"

namespace auxreel {

// Makes samples of what the decoder found. It runs after the merge, because call chains follow a
// thread from one CPU to the next. Owned by the pipeline's thread.
class Synthesizer {
 public:
  // What is kept for each stream.
  struct Lane {
    struct Counts {
      std::uint64_t instructions = 0;
      std::uint64_t cycles = 0;
    };
    std::int32_t cpu = -1;
    pt::Thread thread;
    std::uint64_t retired_at_sample = 0;
    Counts at_branch;
    std::optional<Counts> at_next_branch;  // If that one has an IPC.
    Counts at_instruction;
    Counts at_cycles;
    std::map<std::uint64_t, std::uint64_t> pebs_ids;  // Of the event on each counter.
    std::deque<std::string> recent_log;
  };

  Synthesizer(const TraceRecording& recording, const Itrace& itrace, const pt::Config& config,
              EventDispatcher& dispatcher);

  void OnBranches(Lane& lane, std::span<const Branch> branches);
  void OnStep(Lane& lane, const pt::Step& step);
  void OnFault(Lane& lane, const pt::Fault& fault);
  void OnLog(Lane& lane, const std::string& text) const;
  void OnRecord(Record record, const SampleId& id) const;

  // The lane's trace does not follow on, so what is known of its thread is stale.
  void OnBreak(const Lane& lane) { histories_.erase(KeyOf(lane.thread.tid, lane.cpu)); }
  void OnExit(std::int32_t tid) { histories_.erase(KeyOf(tid, -1)); }

  // For the letters G and L. The sample then points into this object.
  void AddHistory(const Attr& recorded, SampleEvent& event);

 private:
  // Every CPU has an idle thread of its own, with tid 0.
  static std::int64_t KeyOf(std::int32_t tid, std::int32_t cpu) {
    return tid == 0 ? -2 - std::int64_t{cpu} : tid;
  }

  void EmitBranches(Lane& lane, std::span<const Branch> branches);
  void EmitInstruction(Lane& lane, const pt::Step& step);
  void EmitPayload(const Lane& lane, const pt::Step& step, SynthEvents::WithPayload which);
  void EmitPebs(const Lane& lane, const pt::Step& step);
  void EmitBranchWithIpc(Lane& lane, const Branch& branch, Lane::Counts counts);
  SampleEvent MakeSample(const Lane& lane, const pt::Step& step, std::size_t event);
  [[nodiscard]] std::uint64_t IdOf(std::size_t event) const;
  void AddStacks(const Lane& lane, SampleEvent& event);
  bool Skips();

  const Itrace& itrace_;
  const pt::Config& config_;
  EventDispatcher& dispatcher_;
  const SynthEvents events_;
  const std::uint16_t selected_branches_;
  const bool keeps_calls_;
  const std::size_t branches_kept_;
  std::uint64_t left_to_skip_;

  std::unordered_map<std::int64_t, ThreadHistory> histories_;
  std::vector<std::uint64_t> callchain_;
  std::vector<BranchEntry> branch_stack_;
  std::vector<Branch> selected_;
  Bytes raw_;
};

}  // namespace auxreel
