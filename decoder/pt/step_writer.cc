#include "decoder/pt/step_writer.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"

namespace auxreel::pt {

const InstructionFinder::Found& InstructionFinder::Find(const RunBook& book, const CodeSpace& space,
                                                        RunId run, std::uint32_t nth) {
  constexpr unsigned kBits = 15;
  recent_.resize(1U << kBits);
  const auto key = static_cast<std::uint32_t>(run.index() * RunId::kMostInstructions + nth - 1);
  Found& found = recent_[((Scatter(run.index()) >> (64 - kBits)) + nth) % recent_.size()];
  if (found.key == key) return found;

  found = {.key = key};
  ForEachBlock(graph_, space, book[run], [&](const Block& block, bool decides) {
    const bool inside = nth < block.shape.instructions;
    found.decides = decides && !inside;
    if (found.decides) ++found.decisions;
    if (nth > block.shape.instructions) {
      nth -= block.shape.instructions;
      return true;
    }
    const BlockShape shape = inside ? graph_.ShapeAt(space, block.address, nth) : block.shape;
    found.address = block.address + shape.last_offset;
    found.flags = shape.flags;
    found.length = shape.last_length;
    return false;
  });
  return found;
}

void StepWriter::Write(const WrittenRuns& written) {
  const std::size_t first = out_.branches().size() - written.branches.size();
  std::size_t branch = 0;
  const auto pass_branches = [&](std::uint64_t nth) {
    const std::size_t end = CountBelow(written.branches, nth, &Progress::instructions);
    for (; config_.ipc_branches != 0 && branch < end; ++branch)
      AddIpc(written, branch, first + branch);
    branch = end;
  };

  const std::uint64_t period = config_.instruction_period;
  const std::uint64_t all = written.starts.back().instructions();
  // Counting from 1, and from the first run.
  std::uint64_t nth =
      period == 0 ? UINT64_MAX : state_.period.Countdown(config_, state_.retired, 0);
  for (; nth <= all; nth += std::min(period, all)) {
    pass_branches(nth);
    const std::size_t run = CountBelow(written.starts.subspan(1), nth, &Progress::instructions);
    const Progress start = written.starts[run];
    Step step = StepAt(written.runs[run], written.decided + start.decisions(),
                       static_cast<std::uint32_t>(nth) - start.instructions());
    step.retired = state_.retired + nth;
    state_.period.OnSample(config_, step.retired, 0);
    out_.InsertStep(first + branch, std::move(step));
  }
  if (config_.ipc_branches != 0) pass_branches(UINT64_MAX);
}

// At the run's `nth` instruction, counting from 1.
Step StepWriter::StepAt(RunId run, std::uint32_t decided, std::uint32_t nth) {
  const InstructionFinder::Found& found = finder_.Find(book_, path_.space, run, nth);
  decided += found.decisions;
  Step step{.kinds = step_kind::kInstruction,
            .at = {.from = found.address,
                   .flags = found.flags,
                   .length = found.length,
                   .time = times_.TimeOf(times_.PeriodAt(decided))}};
  if (config_.count_cycles) TakeCycles(decided, found.decides, step);
  return step;
}

void StepWriter::AddIpc(const WrittenRuns& written, std::size_t index, std::size_t position) {
  const Branch& branch = out_.branches()[position];
  if ((branch.flags & config_.ipc_branches) == 0) return;
  const Progress at = written.branches[index];
  const std::uint32_t decided = written.decided + at.decisions();
  // Within a period nothing changes, and most branches are no period's first.
  if (!state_.cycles.has_cyc() && times_.PeriodAt(decided) == period_ &&
      state_.cycles.settled() == state_.cycles_at_ipc && !config_.approximate_ipc) {
    return;
  }
  Step step{.kinds = step_kind::kIpc, .at = branch, .retired = state_.retired + at.instructions()};
  TakeCycles(decided, book_.edges[written.edges[index] / sizeof(Edge)].decides, step);
  if (step.cycles_are_sound && std::exchange(state_.cycles_at_ipc, step.cycles) != step.cycles) {
    out_.InsertStep(position, std::move(step));
  }
}

// As Reporter::Report() does for an event after that many decisions.
void StepWriter::TakeCycles(std::uint32_t decided, bool is_that_decision, Step& step) {
  const std::size_t period = times_.PeriodAt(decided);
  const bool begins_period =
      is_that_decision && period > 0 && times_.DecidedBefore(period) + 1 == decided;
  while (period_ < period) EnterPeriod(period_ + 1 == period && begins_period);
  step.cycles = config_.approximate_ipc ? state_.cycles_at_settled : state_.cycles.settled();
  step.cycles_are_sound = config_.approximate_ipc || !state_.cycles.has_cyc() ||
                          (begins_period && times_.CyclesOf(period).told);
}

// A count of cycles is settled at the decision that follows it, if anything is reported there.
void StepWriter::EnterPeriod(bool settles) {
  const DecisionTimes::Cycles& cycles = times_.CyclesOf(++period_);
  state_.cycles_at_settled = cycles.total;
  if (!cycles.told) return;
  state_.cycles.Reach(cycles.total);
  if (settles || IsReported(times_.DecidedBefore(period_) + 1)) {
    state_.cycles.Settle();
  } else {
    state_.cycles.MarkStale();
  }
}

// Whether it is a TIP or a taken branch.
bool StepWriter::IsReported(std::uint32_t decision) {
  const PacketScan& scan = path_.scan;
  for (; tips_ < scan.tip_count; ++tips_) {
    const std::uint32_t tip = static_cast<std::uint32_t>(scan.tips[tips_].taken_at) + tips_ + 1;
    if (tip == decision) return true;
    if (tip > decision) break;
  }
  return scan.IsTaken(decision - 1 - tips_);
}

void StepWriter::Finish() {
  while (config_.count_cycles && period_ < times_.last_period()) EnterPeriod(false);
}

}  // namespace auxreel::pt
