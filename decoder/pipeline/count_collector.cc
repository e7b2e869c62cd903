#include "decoder/pipeline/count_collector.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <variant>

#include "base/hash.h"
#include "decoder/pt/in_groups.h"

namespace auxreel {
namespace {

// The task table keeps a process for seconds after its last thread's exit, and for thousands of
// other exits.
constexpr std::uint64_t kExitDelayNs = 1'000'000'000;
constexpr std::size_t kMostExits = 256;

std::uint64_t HashOfCounted(std::uint64_t ids) { return Scatter(ids); }
std::uint64_t HashOfCounted(const pt::Edge& edge) {
  return Scatter(Scatter(edge.from) + edge.to + edge.last_offset);
}

// The indirect branch that ends a block, without the block.
pt::Edge BranchTo(const pt::Edge& last, std::uint64_t to) {
  return {.from = last.from, .to = to, .flags = last.flags, .length = last.length, .taken = true};
}

}  // namespace

template <typename Key>
inline auto CountCollector::CountTable<Key>::Find(const Key& key) -> Entry& {
  for (std::size_t slot = HashOfCounted(key) >> (std::countl_zero(slots_.size()) + 1);; ++slot) {
    Entry& entry = slots_[slot & (slots_.size() - 1)];
    if (entry.key == key || entry.count == 0) return entry;
  }
}

template <typename Key>
inline void CountCollector::CountTable<Key>::Add(const Key& key) {
  Entry& entry = Find(key);
  if (entry.count++ != 0) return;
  entry.key = key;
  if (4 * ++used_ >= slots_.size()) Grow();
}

template <typename Key>
void CountCollector::CountTable<Key>::Grow() {
  for (const Entry& old : std::exchange(slots_, std::vector<Entry>(2 * slots_.size()))) {
    if (old.count != 0) Find(old.key) = old;
  }
}

void CountCollector::Add(const Lane& lane, const pt::Counted& counted,
                         std::span<const pt::RunId> runs) {
  if (!lane.taken) return;
  Counters* const counters = counted.book ? &CountersOf(counted.book) : nullptr;
  // JIT code takes the place of other code without a record.
  const auto known = processes_.find(counted.pid);
  if (known != processes_.end() && known->second.code_as_of != counted.code_as_of) {
    Flush(counted.pid);
  }
  Process& process = processes_[counted.pid];
  process.code_as_of = counted.code_as_of;
  process.first = std::min(process.first, lane.since);
  process.last = std::max(process.last, counted.until);
  if (counters != nullptr) {
    AddPath(*counters, process, runs, counted.edge.to);
  } else {
    process.edges.Add(counted.edge);
  }
}

// A worker starts a new book when its cache is full, and the old one is then kept only by us.
CountCollector::Counters& CountCollector::CountersOf(
    const std::shared_ptr<const pt::RunBook>& book) {
  if (counters_.size() > workers_ && !counters_.contains(book.get())) {
    Flush();
    counters_.clear();
  }
  return counters_.try_emplace(book.get(), book).first->second;
}

void CountCollector::AddPath(Counters& counters, Process& process, std::span<const pt::RunId> runs,
                             std::uint64_t end) {
  const pt::RunBook& book = *counters.book;
  Used& used = process.books[&counters];
  std::uint64_t* const counts = counters.runs.begin();
  if (indirect_.size() <= runs.size()) indirect_.resize(2 * runs.size());
  std::uint32_t* indirect = indirect_.data();
  std::uint32_t place = 0;
  pt::InGroups<8>(
      runs.size(), [&](std::size_t i) { return runs[i]; },
      [&](pt::RunId run) {
        if (counts[run.index()]++ == 0) [[unlikely]] {
          used.runs.push_back(run);
        }
        *indirect = place++;
        indirect += run.counts_target() ? 1 : 0;
      });
  if (!runs.empty() && runs.back().counts_target()) {
    --indirect;
    process.edges.Add(BranchTo(book.edges[book.EdgesOf(runs.back()).back()], end));
  }
  // In a loop of their own, these loads overlap and no mispredicted probe undoes them.
  targets_.resize(static_cast<std::size_t>(indirect - indirect_.data()));
  std::transform(indirect_.data(), indirect, targets_.begin(), [&](std::uint32_t i) {
    return std::uint64_t{book.EdgesOf(runs[i]).back()} << 32 | book.EdgesOf(runs[i + 1]).front();
  });
  for (const std::uint64_t ids : targets_) used.targets.Add(ids);
}

void CountCollector::BeforeRecord(const Sideband& record) {
  const SidebandBody& body = record.body;
  if (const auto* map = std::get_if<MmapRecord>(&body); map && processes_.contains(map->pid)) {
    const auto is_replaced = [&](const Mapping& old) {
      return old.executable && old.start < map->start + map->size && map->start < old.end;
    };
    if (map->pid == TaskTable::kKernel ||
        std::ranges::any_of(tasks_.MappingsOf(map->pid), is_replaced)) {
      Flush(map->pid);
    }
  } else if (const auto* comm = std::get_if<CommRecord>(&body); comm && comm->exec) {
    Flush(comm->pid);
  } else if (const auto* fork = std::get_if<ForkRecord>(&body); fork && fork->pid == fork->tid) {
    Flush(fork->pid);
  } else if (const auto* exit = std::get_if<ExitRecord>(&body)) {
    if (exits_++ == 0) exiting_since_ = record.id.time;
    exiting_.insert(exit->pid);
  } else if (std::holds_alternative<KsymbolRecord>(body) ||
             std::holds_alternative<TextPokeRecord>(body)) {
    Flush(TaskTable::kKernel);
  }
}

void CountCollector::BeforeForgetting(PerfTime delivered) {
  if (exits_ < kMostExits && delivered.ns < exiting_since_.ns + kExitDelayNs) return;
  for (const std::int32_t pid : std::exchange(exiting_, {})) Flush(pid);
  exits_ = 0;
}

void CountCollector::Flush() {
  while (!processes_.empty()) Flush(processes_.begin()->first);
}

void CountCollector::Flush(std::int32_t pid) {
  const auto taken = processes_.extract(pid);
  if (!taken) return;
  const Process& process = taken.mapped();
  blocks_.clear();
  edges_.clear();
  for (const auto& [counters, used] : process.books) {
    ListRuns(*counters, used.runs);
    ListTargets(*counters->book, used.targets);
  }
  for (const auto& [edge, count] : process.edges.slots()) {
    if (count != 0) List(edge, count, /*with_its_branch=*/true);
  }
  sink_.OnCounts({pid, process.first, process.last, blocks_, edges_});
}

void CountCollector::ListRuns(Counters& counters, std::span<const pt::RunId> runs) {
  const pt::RunBook& book = *counters.book;
  std::vector<pt::EdgeId> used;
  for (const pt::RunId run : runs) {
    const std::uint64_t count = std::exchange(counters.runs[run.index()], 0);
    for (const pt::EdgeId edge : book.EdgesOf(run)) {
      if (counters.edges[edge] == 0) used.push_back(edge);
      counters.edges[edge] += count;
    }
  }
  blocks_.reserve(blocks_.size() + used.size());
  edges_.reserve(edges_.size() + used.size());
  for (const pt::EdgeId id : used) {
    const pt::Edge& edge = book.edges[id];
    // A run knows where some returns go, but not all.
    const bool returns = (edge.flags & branch_flag::kReturn) != 0;
    List(edge, std::exchange(counters.edges[id], 0), edge.to != 0 && !returns);
  }
}

void CountCollector::ListTargets(const pt::RunBook& book,
                                 const CountTable<std::uint64_t>& targets) {
  for (const auto& [ids, count] : targets.slots()) {
    if (count == 0) continue;
    const pt::Edge& next = book.edges[static_cast<pt::EdgeId>(ids)];
    List(BranchTo(book.edges[ids >> 32], next.block_address()), count, /*with_its_branch=*/true);
  }
}

void CountCollector::List(const pt::Edge& edge, std::uint64_t count, bool with_its_branch) {
  if (edge.instructions != 0) {
    blocks_.push_back({edge.block_address(), edge.from, edge.instructions, edge.mode, count});
  }
  if (edge.flags != 0 && with_its_branch) {
    edges_.push_back({edge.from, edge.to, edge.flags, edge.length, edge.taken, count});
  }
}

}  // namespace auxreel
