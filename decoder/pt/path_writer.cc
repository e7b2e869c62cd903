#include "decoder/pt/path_writer.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <ranges>
#include <utility>

#include "base/avx2.h"
#include "decoder/pt/step_writer.h"

namespace auxreel::pt {
namespace {

// With several workers, another CPU has read the output's memory last and takes long to give it up.
constexpr std::size_t kBranchesAhead = 128;

static_assert(offsetof(Edge, instructions) == offsetof(Branch, instructions) &&
              sizeof(Edge) == sizeof(Branch));

const RunBranches& BranchesOf(const RunBook& book, RunId run) {
  return book.branches[static_cast<std::size_t>(run)];
}

}  // namespace

std::optional<std::uint32_t> PathWriter::DecisionsWithin(const RunBook& book, const Path& path,
                                                         std::uint64_t most) {
  if (path.run_count * Progress::kMostInARun <= most) return std::nullopt;
  std::uint32_t decided = 0;
  std::uint64_t instructions = 0;
  for (const RunId run : path.runs()) {
    instructions += book[run].length.instructions();
    if (instructions > most) return decided;
    decided += book[run].length.decisions();
  }
  return std::nullopt;
}

void PathWriter::Write(const RunBook& book, const Path& path, State& state, Decoded& out) {
  StepWriter steps(config_, graph_, book, path, times_, state, out);
  std::uint32_t decided = 0;
  for (auto rest = path.runs(); !rest.empty();) {
    const auto runs = rest.first(std::min(rest.size(), Progress::kMostRuns));
    rest = rest.subspan(runs.size());
    std::size_t count = 0;
    if (config_.wanted_branches == 0) {
      Measure(book, runs);
    } else {
      const std::uint64_t next_ip = rest.empty() ? path.end.ip : BranchesOf(book, rest[0]).start;
      count = WithAvx2If(has_avx2_, [&] { return ListBranches(book, runs, next_ip); });
      if (config_.time_marks) {
        count = WithAvx2If(has_avx2_,
                           [&] { return DropInnerJumps(count, decided, state.branch_time); });
      }
      WithAvx2If(has_avx2_, [&] { MakeBranches(book, count, decided, state, out); });
    }
    if (config_.instruction_period != 0 || config_.ipc_branches != 0) {
      steps.Write({runs, std::span(starts_).first(runs.size() + 1), decided,
                   std::span(at_).first(count), edges_.data()});
    }
    decided += starts_[runs.size()].decisions();
    state.retired += starts_[runs.size()].instructions();
  }
  steps.Finish();

  state.retired_at_count = state.retired;
  if (const Tick* told = times_.last_told()) {
    // A deferred TIP is awaited just before its branch.
    const std::uint64_t since = told->awaited_at != 0
                                    ? InstructionsAfter(book, path, told->awaited_at) + 1
                                    : InstructionsAfter(book, path, told->decided);
    state.retired_at_clock = state.retired - since;
  }
}

void PathWriter::Measure(const RunBook& book, std::span<const RunId> runs) {
  const RunSummary* const summaries = book.runs.begin();
  Progress* start = starts_.data();
  std::uint32_t sum = 0;
#pragma GCC unroll 4
  for (const RunId run : runs) (++start)->bits = sum += summaries[run].length.bits;
}

// What is written past the count, the next run overwrites.
std::size_t PathWriter::ListBranches(const RunBook& book, std::span<const RunId> runs,
                                     std::uint64_t next_ip) {
  using Words = std::uint32_t __attribute__((vector_size(32), aligned(4), may_alias));
  const RunBranches* const all = book.branches.begin();
  Progress* start = starts_.data();
  Words sum{};
  std::size_t count = 0;
  std::size_t last = 0;
#pragma GCC unroll 2
  for (const RunId id : runs) {
    const RunBranches& run = all[id];
    targets_[last] = run.start;
    *reinterpret_cast<Words*>(&at_[count]) = *reinterpret_cast<const Words*>(&run.at) + sum;
    *reinterpret_cast<Words*>(&edges_[count]) = *reinterpret_cast<const Words*>(&run.edges);
    sum += run.length.bits;
    (++start)->bits = sum[0];
    last = count + run.last;
    count += run.count;
  }
  targets_[last] = next_ip;
  return count;
}

// Keeps the first of them that has a new time.
std::size_t PathWriter::DropInnerJumps(std::size_t count, std::uint32_t decided,
                                       PerfTime& last_time) {
  constexpr std::uint32_t kFarOff = UINT32_MAX >> Progress::kInstructionBits;
  std::array<std::uint16_t, kRoom> kept;
  std::size_t keeping = 0;
  for (std::size_t i = 0; i < count;) {
    const std::size_t period = times_.PeriodAt(decided + at_[i].decisions());
    const PerfTime time = times_.TimeOf(period);
    if (std::exchange(last_time, time) != time) edges_[i] &= ~1U;
    const std::uint32_t next_period =
        period < times_.last_period() ? times_.DecidedBefore(period + 1) + 1 - decided : kFarOff;
    const std::uint32_t end = Progress::Of(std::min(next_period, kFarOff), 0).bits;
    at_[count].bits = UINT32_MAX;
    do {
      kept[keeping] = static_cast<std::uint16_t>(i);
      keeping += ~edges_[i] & 1;
    } while (at_[++i].bits < end);
  }
  for (std::size_t i = 0; i < keeping; ++i) {
    at_[i] = at_[kept[i]];
    edges_[i] = edges_[kept[i]];
    targets_[i] = targets_[kept[i]];
  }
  return keeping;
}

void PathWriter::MakeBranches(const RunBook& book, std::size_t count, std::uint32_t decided,
                              State& state, Decoded& out) {
  using Whole = char __attribute__((vector_size(sizeof(Branch)), aligned(1), may_alias));
  if (count == 0) return;
  const char* const edges = reinterpret_cast<const char*>(book.edges.begin());
  const DecisionTimes& times = times_;
  Branch* branch = out.Reserve(count + kBranchesAhead);
  auto counted = static_cast<std::uint32_t>(state.retired_at_branch - state.retired);
#pragma GCC unroll 2
  for (std::size_t i = 0; i < count; ++i, ++branch) {
    const Progress at = at_[i];
    const char* const edge = edges + edges_[i];
    const auto to = Load<std::uint64_t>(edge + offsetof(Edge, to));
    const std::uint64_t target = targets_[i] & -std::uint64_t{to == 0};
    const PerfTime time = times.TimeOf(times.PeriodAt(decided + at.decisions()));
    __builtin_prefetch(branch + kBranchesAhead, /*rw=*/1);
    *reinterpret_cast<Whole*>(branch) = *reinterpret_cast<const Whole*>(edge);
    branch->to = to | target;
    branch->instructions = at.instructions() - std::exchange(counted, at.instructions());
    branch->time = time;
  }
  out.Commit(branch);
  state.retired_at_branch = state.retired + counted;
}

// Up to the path's end. It is asked about the last timing packet, so it goes backwards.
std::uint64_t PathWriter::InstructionsAfter(const RunBook& book, const Path& path,
                                            std::uint32_t decided) {
  std::uint64_t after = 0;
  std::uint32_t before_run = path.scan.decisions();
  for (const RunId id : path.runs() | std::views::reverse) {
    const RunSummary& run = book[id];
    after += run.length.instructions();
    before_run -= run.length.decisions();
    if (before_run >= decided) continue;
    ForEachBlock(graph_, path.space, run, [&](const Block& block, bool decides) {
      after -= block.shape.instructions;
      return !decides || ++before_run < decided;
    });
    break;
  }
  return after;
}

}  // namespace auxreel::pt
