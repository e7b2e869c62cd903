#include "decoder/analysis/lines/counted_code.h"

#include <algorithm>
#include <tuple>

#include <fmt/core.h>

#include "base/text.h"
#include "base/units.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxPinnedBytes = 1 << 20;

// Sorts by `key`, and makes one item of those that are equal in it.
template <typename T>
void SortAndJoin(std::vector<T>& items, auto key, auto join) {
  std::ranges::sort(items, {}, key);
  std::size_t kept = 0;
  for (const T& item : items) {
    if (kept > 0 && key(items[kept - 1]) == key(item)) {
      join(items[kept - 1], item);
    } else {
      items[kept++] = item;
    }
  }
  items.resize(kept);
}

constexpr auto kAddCountAndCost = [](auto& sum, const auto& more) {
  sum.count += more.count;
  sum.cost += more.cost;
};

}  // namespace

bool CountedInstruction::always_leaves() const {
  return shape.ending == BlockEnd::kJump || shape.ending == BlockEnd::kPtwriteJump ||
         shape.ending == BlockEnd::kIndirectJump || shape.ending == BlockEnd::kReturn;
}

std::string CountedFunction::name() const {
  if (!function->name.empty()) return std::string(function->name);
  const std::string_view file = FileName(code->image().name());
  return function->size != 0 ? fmt::format("{}+{:#x}", file, start) : fmt::format("[{}]", file);
}

SourceInfo* CountedFunction::SourceIn(SourceLines& lines) const {
  if (!code->is_file()) return nullptr;
  // A library that is packed into the file lies outside its segments.
  const ImageSource& source = lines.Of(code->image());
  return source.segments.AddressOf(start) ? source.info.get() : nullptr;
}

CountedCode::CountedCode(const TaskTable& tasks, Symbolizer& symbols, const Image& image)
    : tasks_(tasks), symbols_(symbols), image_(image.shared_from_this()) {
  if (!is_file()) return;
  const auto file = tasks.images().OpenQuietly(image);
  if (!file) return;
  if (const auto elf = ElfFile::Open((*file)->get())) {
    segments_ = elf->Loads();
    if (elf->header().e_machine == EM_386) mode_ = ExecMode::k32;
  }
}

void CountedCode::Pin(std::int32_t pid, const Symbol& symbol, PerfTime time) {
  pinned_ = symbol;
  const std::uint64_t size = std::min(symbol.function->size, kMaxPinnedBytes);
  while (pinned_bytes_.size() < size) {
    const ByteSpan more = tasks_.CodeAt(pid, symbol.start + pinned_bytes_.size(), time);
    if (more.empty()) break;
    Append(pinned_bytes_, more.first(std::min(more.size(), size - pinned_bytes_.size())));
  }
}

void CountedCode::Add(const RanRange& range) {
  ranges_.push_back(range);
  longest_range_ = std::max(longest_range_, range.end - range.start);
  if (ranges_.size() + edges_.size() >= compact_at_) Compact();
}

void CountedCode::Add(const TakenEdge& edge) {
  edges_.push_back(edge);
  if (ranges_.size() + edges_.size() >= compact_at_) Compact();
}

void CountedCode::Compact() {
  SortAndJoin(
      ranges_, [](const RanRange& range) { return std::pair(range.start, range.end); },
      kAddCountAndCost);
  SortAndJoin(
      edges_,
      [](const TakenEdge& edge) {
        return std::tuple(edge.from, edge.to, edge.target != nullptr ? edge.target->rank : 0);
      },
      [](TakenEdge& sum, const TakenEdge& more) { sum.count += more.count; });
  compact_at_ = std::max(compact_at_, 2 * (ranges_.size() + edges_.size()));
}

std::span<const TakenEdge> CountedCode::EdgesFrom(std::uint64_t start, std::uint64_t end) const {
  const auto first = std::ranges::lower_bound(edges_, start, {}, &TakenEdge::from);
  return {first, std::find_if(first, edges_.end(),
                              [&](const TakenEdge& edge) { return edge.from >= end; })};
}

CountedFunction CountedCode::FunctionAt(std::uint64_t offset) const {
  const auto [function, start] = pinned_.function != nullptr ? pinned_
                                 : is_file() ? symbols_.ResolveOffset(*image_, offset)
                                             : symbols_.Resolve(TaskTable::kKernel, offset);
  if (offset - start >= function->size) return {this, function, offset, offset};
  return {this, function, start, start + function->size};
}

std::optional<CountedFunction> CountedCode::FunctionNamed(std::string_view name) const {
  const auto offset = is_file() ? symbols_.OffsetOfSymbol(*image_, name) : std::nullopt;
  return offset ? std::optional(FunctionAt(*offset)) : std::nullopt;
}

std::vector<CountedFunction> CountedCode::Functions() const {
  std::vector<CountedFunction> functions;
  std::uint64_t at = 0;
  for (const RanRange& range : ranges_) {
    // Code may run on from one function into the next.
    for (at = std::max(at, range.start); at < range.end; at = functions.back().end) {
      CountedFunction next = FunctionAt(at);
      if (next.end == at) next.end = range.end;
      if (!functions.empty()) next.start = std::max(next.start, functions.back().end);
      if (functions.empty() || functions.back().function != next.function) {
        functions.push_back(next);
      }
      functions.back().end = next.end;
    }
  }
  return functions;
}

ByteSpan CountedCode::BytesAt(std::uint64_t offset) const {
  if (pinned_.function != nullptr) {
    return ByteSpan(pinned_bytes_).subspan(std::min(offset - pinned_.start, pinned_bytes_.size()));
  }
  if (!page_ || page_->From(offset).size() < kLongestInstruction) {
    page_ = tasks_.images().ReadPage(*image_, offset);
  }
  return page_->From(offset);
}

CountedInstruction CountedCode::InstructionAt(std::uint64_t offset) const {
  return {.offset = offset, .shape = Disassemble(BytesAt(offset), mode_, 1)};
}

std::vector<CountedInstruction> CountedCode::Instructions(std::uint64_t start,
                                                          std::uint64_t end) const {
  std::vector<CountedInstruction> all;
  const auto first = std::ranges::lower_bound(ranges_, start - std::min(start, longest_range_), {},
                                              &RanRange::start);
  for (auto range = first; range != ranges_.end() && range->start < end; ++range) {
    if (range->end <= start) continue;
    const std::size_t before = all.size();
    std::uint64_t at = range->start;
    while (at < range->end) {
      const CountedInstruction& last = all.emplace_back(InstructionAt(at));
      if (last.shape.first_length == 0 || (last.always_leaves() && last.end() < range->end)) break;
      at = last.end();
    }
    // A sample needs no code.
    if (at < range->end && range->end - range->start > 1) misfits_ += range->count;
    const auto added = std::span(all).subspan(before);
    for (CountedInstruction& instruction : added) {
      instruction.count = range->count;
      instruction.cost = range->cost / static_cast<double>(added.size());
    }
  }
  std::erase_if(all, [&](const auto& each) { return each.offset < start || each.offset >= end; });
  SortAndJoin(all, [](const CountedInstruction& each) { return each.offset; }, kAddCountAndCost);
  return all;
}

std::uint64_t CodeProfile::CountMisfits() const {
  std::uint64_t misfits = unplaced;
  for (const auto& each : code) misfits += each->misfits();
  return misfits;
}

Failure NothingCounted(const Coverage& coverage) {
  if (coverage.losses.trace_bytes > 0) {
    return Fail(
        "no part of the recording's trace is decoded and selected.\n"
        "Check the selection; 'auxreel decode --itrace=e' lists what cannot be decoded.");
  }
  return Fail(
      "no sample or trace is in the recording and the selection.\n"
      "'auxreel dump --stats' shows what it holds.");
}

void NoteMisfits(std::uint64_t misfits, Coverage& coverage) {
  if (misfits == 0) return;
  coverage.notes.push_back(fmt::format(
      "Counts fall short: {} between two branches could not be followed in the code, which is "
      "missing or changed, or the recording has only some of the branches.",
      Counted(misfits, "run")));
}

std::span<const CountedInstruction> Within(std::span<const CountedInstruction> instructions,
                                           std::uint64_t start, std::uint64_t end) {
  const auto first = std::ranges::lower_bound(instructions, start, {}, &CountedInstruction::offset);
  return {first, std::find_if(first, instructions.end(),
                              [&](const CountedInstruction& each) { return each.offset >= end; })};
}

std::uint64_t CountAt(std::span<const CountedInstruction> instructions, std::uint64_t offset) {
  const auto found = Within(instructions, offset, offset + 1);
  return found.empty() ? 0 : found.front().count;
}

std::uint64_t SumOf(std::span<const TakenEdge> edges) {
  std::uint64_t sum = 0;
  for (const TakenEdge& edge : edges) sum += edge.count;
  return sum;
}

}  // namespace auxreel
