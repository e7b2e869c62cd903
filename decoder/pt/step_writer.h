#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "decoder/pt/decision_times.h"
#include "decoder/pt/decoded.h"
#include "decoder/pt/run_follower.h"
#include "decoder/pt/state.h"

namespace auxreel::pt {

// Some runs of a path, whose wanted branches have just been written.
struct WrittenRuns {
  std::span<const RunId> runs;
  std::span<const Progress> starts;  // Of each run, and then their end.
  std::uint32_t decided = 0;         // Before the first.

  // For each of the last branches of the output. See RunBranches.
  std::span<const Progress> branches;
  const std::uint32_t* edges = nullptr;
};

// Says what a run's nth instruction is. That takes a walk through its blocks and some
// disassembling, so recent answers are kept. Owned by one worker.
class InstructionFinder {
 public:
  struct Found {
    std::uint64_t address;
    std::uint32_t key;  // Of the question.
    std::uint16_t flags;
    std::uint8_t length;
    std::uint8_t decisions : 7;  // Of the run, up to and with this instruction.
    bool decides : 1;
  };

  explicit InstructionFinder(BlockGraph& graph) : graph_(graph) {}

  // Counting from 1.
  const Found& Find(const RunBook& book, const CodeSpace& space, RunId run, std::uint32_t nth);

  // There is a new book.
  void Forget() { recent_.clear(); }

 private:
  BlockGraph& graph_;
  std::vector<Found> recent_;
};

// Puts Steps between the branches of a path: for every so many instructions, and for IPC. With a
// period of 1,000, and 990 instructions since the last sample:
//
//   run    instructions   since the sample
//   7      6              996
//   12     9              1,005      its 4th is sampled
//
// Lives for one path.
class StepWriter {
 public:
  StepWriter(const Config& config, InstructionFinder& finder, const RunBook& book, const Path& path,
             const DecisionTimes& times, State& state, Decoded& out)
      : config_(config),
        finder_(finder),
        book_(book),
        path_(path),
        times_(times),
        state_(state),
        out_(out) {}

  // State::retired must be that from before these runs.
  void Write(const WrittenRuns& written);

  // Leaves the State's cycles as they are at the path's end.
  void Finish();

 private:
  Step StepAt(RunId run, std::uint32_t decided, std::uint32_t nth);
  void AddIpc(const WrittenRuns& written, std::size_t index, std::size_t position);
  void TakeCycles(std::uint32_t decided, bool is_that_decision, Step& step);
  void EnterPeriod(bool settles);
  bool IsReported(std::uint32_t decision);

  const Config& config_;
  InstructionFinder& finder_;
  const RunBook& book_;
  const Path& path_;
  const DecisionTimes& times_;
  State& state_;
  Decoded& out_;
  std::size_t period_ = 0;  // That the State's cycles have reached.
  std::uint32_t tips_ = 0;  // Before its first decision.
};

}  // namespace auxreel::pt
