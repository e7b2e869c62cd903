#include "decoder/pt/path_writer.h"

#include <emmintrin.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/avx2.h"
#include "decoder/pt/in_groups.h"

namespace auxreel::pt {
namespace {

// With several workers, another CPU has read the output's memory last and takes long to give it up.
constexpr std::size_t kBranchesAhead = 128;

// A large program's runs are not in the nearest caches.
constexpr std::size_t kRunsAhead = 24;

static_assert(offsetof(Edge, instructions) == offsetof(Branch, instructions) &&
              sizeof(Edge) == sizeof(Branch));

std::uint64_t InstructionsOf(std::span<const RunId> runs) {
  constexpr std::size_t kAtOnce = 8;
  std::array<unsigned, kAtOnce> sums{};
  for (; runs.size() >= kAtOnce; runs = runs.subspan(kAtOnce)) {
    for (std::size_t i = 0; i < kAtOnce; ++i) sums[i] += runs[i].instructions();
  }
  for (const RunId run : runs) sums[0] += run.instructions();
  return std::accumulate(sums.begin(), sums.end(), std::uint64_t{0});
}

// A vector with a word for each of so many branches.
template <std::size_t kMost>
struct WordsFor {
  using Type [[gnu::aligned(4), gnu::may_alias]] = std::uint32_t __attribute__((vector_size(32)));
};
template <>
struct WordsFor<RunBranches::kFew> {
  using Type [[gnu::aligned(4), gnu::may_alias]] = std::uint32_t __attribute__((vector_size(16)));
};

}  // namespace

std::optional<std::uint32_t> PathWriter::Write(const RunBook& book, const Path& path,
                                               std::uint64_t most, State& state, Decoded& out) {
  // Few paths are too long, and to find out first would load every run twice.
  auto counts = std::tie(state.retired, state.retired_at_branch, state.branch_time, state.period,
                         state.cycles, state.cycles_at_settled, state.cycles_at_ipc);
  const auto counts_before = std::apply([](auto... each) { return std::tuple(each...); }, counts);
  const std::size_t branches = out.branches().size();
  const std::size_t notes = out.notes().size();
  if (const auto within = WriteRuns(book, path, most, state, out)) {
    counts = counts_before;
    out.Truncate(branches, notes);
    return within;
  }
  state.retired_at_count = state.retired;
  if (const Tick* told = times_.last_told()) {
    // A deferred TIP is awaited just before its branch.
    const std::uint64_t since = told->awaited_at != 0
                                    ? InstructionsAfter(book, path, told->awaited_at) + 1
                                    : InstructionsAfter(book, path, told->decided);
    state.retired_at_clock = state.retired - since;
  }
  return std::nullopt;
}

std::optional<std::uint32_t> PathWriter::WriteRuns(const RunBook& book, const Path& path,
                                                   std::uint64_t most, State& state, Decoded& out) {
  if (config_.wanted_branches == 0 && !config_.count_cycles) {
    const std::uint64_t all = WithAvx2If(has_avx2_, [&] { return InstructionsOf(path.runs); });
    const bool has_sample =
        config_.instruction_period != 0 && state.period.Countdown(config_, state.retired, 0) <= all;
    if (all <= most && !has_sample) {
      state.retired += all;
      return std::nullopt;
    }
  }
  StepWriter steps(config_, finder_, book, path, times_, state, out);
  std::uint32_t decided = 0;
  for (std::span<const RunId> rest = path.runs; !rest.empty();) {
    const auto runs = rest.first(std::min(rest.size(), Progress::kMostRuns));
    const auto starts = std::span(starts_).first(runs.size() + 1);
    rest = rest.subspan(runs.size());
    runs_ahead_ = std::min(rest.size(), kRunsAhead);
    std::size_t count = 0;
    if (config_.wanted_branches == 0) {
      Measure(book, runs);
    } else {
      const std::uint64_t next_ip =
          rest.empty() ? path.end.ip : book.branches[rest[0].index()].start;
      count = List(book, runs, next_ip);
    }
    if (starts.back().instructions() > most) {
      Measure(book, runs);
      const auto past = std::ranges::upper_bound(starts, most, {}, &Progress::instructions);
      return decided + past[-1].decisions();
    }
    if (config_.time_marks) {
      count = WithAvx2If(has_avx2_, [&] {
        KeepTimeMarks(count, decided, state.branch_time);
        return DropInnerJumps(count);
      });
    }
    if (count > 0) WithAvx2If(has_avx2_, [&] { MakeBranches(book, count, decided, state, out); });
    if (config_.instruction_period != 0 || config_.ipc_branches != 0) {
      steps.Write({runs, starts, decided, std::span(at_).first(count), edges_.data()});
    }
    decided += starts.back().decisions();
    state.retired += starts.back().instructions();
    most -= starts.back().instructions();
  }
  steps.Finish();
  return std::nullopt;
}

void PathWriter::Measure(const RunBook& book, std::span<const RunId> runs) {
  const RunSummary* const summaries = book.runs.begin();
  Progress* start = starts_.data();
  std::uint32_t sum = 0;
#pragma GCC unroll 4
  for (const RunId run : runs) (++start)->bits = sum += summaries[run.index()].length.bits;
}

std::size_t PathWriter::List(const RunBook& book, std::span<const RunId> runs,
                             std::uint64_t next_ip) {
  const auto list = [&]<std::size_t kMost, bool kWithStarts>() {
    return WithAvx2If(has_avx2_,
                      [&] { return ListBranches<kMost, kWithStarts>(book, runs, next_ip); });
  };
  if (config_.instruction_period != 0) return list.operator()<RunBranches::kMost, true>();
  return RunBranches::MostOf(config_.wanted_branches) == RunBranches::kMost
             ? list.operator()<RunBranches::kMost, false>()
             : list.operator()<RunBranches::kFew, false>();
}

// What is written past the count, the next run overwrites. The last of the starts is always set.
template <std::size_t kMost, bool kWithStarts>
std::size_t PathWriter::ListBranches(const RunBook& book, std::span<const RunId> runs,
                                     std::uint64_t next_ip) {
  using Words = WordsFor<kMost>::Type;
  static_assert(alignof(Words) == 4);
  const RunBranches* const all = book.branches.begin();
  const RunId* const ahead = runs.data() + runs_ahead_;
  Progress* start = starts_.data();
  Words sum{};
  std::size_t count = 0;
  std::size_t last = 0;
  InGroups<4>(
      runs.size(),
      [&](std::size_t i) {
        __builtin_prefetch(&all[ahead[i].index()]);
        return runs[i];
      },
      [&](RunId id) {
        const RunBranches& run = all[id.index()];
        targets_[last] = run.start;
        *reinterpret_cast<Words*>(&at_[count]) = *reinterpret_cast<const Words*>(&run.at) + sum;
        *reinterpret_cast<Words*>(&edges_[count]) = *reinterpret_cast<const Words*>(&run.edges);
        sum += Words{} + run.length.bits;
        if constexpr (kWithStarts) (++start)->bits = sum[0];
        count += id.branches();
        last = count - (id.branches() != 0 ? 1 : 0);
      });
  starts_[runs.size()].bits = sum[0];
  targets_[last] = next_ip;
  return count;
}

// The least Progress, since that many decisions, that lies past the period.
std::uint32_t PathWriter::EndOf(std::size_t period, std::uint32_t decided) const {
  constexpr std::uint32_t kFarOff = UINT32_MAX >> Progress::kInstructionBits;
  const std::uint32_t next =
      period < times_.last_period() ? times_.DecidedBefore(period + 1) + 1 - decided : kFarOff;
  return Progress::Of(std::min(next, kFarOff), 0).bits;
}

// A jump within its function stays if it is the first branch with a new time.
void PathWriter::KeepTimeMarks(std::size_t count, std::uint32_t decided, PerfTime& last_time) {
  if (count == 0) return;
  const std::size_t first = times_.PeriodAt(decided + at_[0].decisions());
  const std::size_t last = times_.PeriodAt(decided + at_[count - 1].decisions());
  if (std::exchange(last_time, times_.TimeOf(last)) != times_.TimeOf(first)) edges_[0] &= ~1U;

  // Each period has a search of its own, so that none waits for the one before.
  const auto first_after = [&](std::size_t i) {
    if (times_.TimeOf(first + i) == times_.TimeOf(first + i + 1)) return count;
    return CountBelow({at_.data(), count}, EndOf(first + i, decided), &Progress::bits);
  };
  InGroups<4>(last - first, first_after, [&](std::size_t branch) { edges_[branch] &= ~1U; });
}

std::size_t PathWriter::DropInnerJumps(std::size_t count) {
  std::fill_n(&edges_[count], 64, 1);
  std::size_t kept = 0;
  for (std::size_t first = 0; first < count; first += 64) {
    std::uint64_t inner = 0;
#pragma GCC unroll 16
    for (unsigned i = 0; i < 64; i += 4) {
      const __m128i lowest = _mm_slli_epi32(Load<__m128i>(&edges_[first + i]), 31);
      inner |= std::uint64_t{static_cast<unsigned>(_mm_movemask_ps(_mm_castsi128_ps(lowest)))} << i;
    }
    for (std::uint64_t left = ~inner; left != 0; left &= left - 1, ++kept) {
      const std::size_t i = first + static_cast<unsigned>(std::countr_zero(left));
      at_[kept] = at_[i];
      edges_[kept] = edges_[i];
      targets_[kept] = targets_[i];
    }
  }
  return kept;
}

void PathWriter::MakeBranches(const RunBook& book, std::size_t count, std::uint32_t decided,
                              State& state, Decoded& out) {
  using Whole [[gnu::aligned(1), gnu::may_alias]] =
      char __attribute__((vector_size(sizeof(Branch))));
  static_assert(alignof(Whole) == 1);
  const char* const edges = reinterpret_cast<const char*>(book.edges.begin());
  Branch* const branches = out.Reserve(count + kBranchesAhead);
  auto counted = static_cast<std::uint32_t>(state.retired_at_branch - state.retired);
  const auto make = [&](std::size_t i, Progress at, PerfTime time) {
    const char* const edge = edges + edges_[i];
    const auto to = Load<std::uint64_t>(edge + offsetof(Edge, to));
    const std::uint64_t target = targets_[i] & -std::uint64_t{to == 0};
    Branch* const branch = branches + i;
    __builtin_prefetch(branch + kBranchesAhead, /*rw=*/1);
    *reinterpret_cast<Whole*>(branch) = *reinterpret_cast<const Whole*>(edge);
    branch->to = to | target;
    branch->instructions = at.instructions() - std::exchange(counted, at.instructions());
    branch->time = time;
  };
  const auto period_of = [&](Progress at) { return times_.PeriodAt(decided + at.decisions()); };

  // Looking up each branch's period costs a third more, and a loop for each period a misprediction.
  constexpr std::size_t kLongPeriod = 16;
  if ((period_of(at_[count - 1]) - period_of(at_[0])) * kLongPeriod > count) {
    for (std::size_t i = 0; i < count; ++i) make(i, at_[i], times_.TimeOf(period_of(at_[i])));
  } else {
    at_[count].bits = UINT32_MAX;
    for (std::size_t i = 0; i < count;) {
      const std::size_t period = period_of(at_[i]);
      const PerfTime time = times_.TimeOf(period);
      const std::uint32_t end = EndOf(period, decided);
      for (Progress at = at_[i]; at.bits < end; at = at_[++i]) make(i, at, time);
    }
  }
  out.Commit(branches + count);
  state.retired_at_branch = state.retired + counted;
}

// Up to the path's end. It is asked about the last timing packet, so it goes backwards.
std::uint64_t PathWriter::InstructionsAfter(const RunBook& book, const Path& path,
                                            std::uint32_t decided) {
  std::uint64_t after = 0;
  std::uint32_t before_run = path.scan.decisions();
  for (auto id = path.runs.rbegin(); id != path.runs.rend(); ++id) {
    const RunSummary& run = book[*id];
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
