#include "decoder/pt/run_builder.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace auxreel::pt {

// One run, while it is being made. Nothing of it counts until Finish().
class RunBuilder::Draft {
 public:
  Draft(RunBuilder& builder, const CodeSpace& space, BlockId first, std::uint64_t outcomes,
        unsigned count)
      : builder_(builder),
        space_(space),
        first_(first),
        outcomes_(outcomes),
        count_(count),
        run_{.next = first} {
    branches_.start = graph_.AddressOf(first);
  }

  // Takes in the next block. False, and nothing changes, if the run has to end before it.
  bool Extend() {
    if (run_.next == 0 || wanted_ == most_wanted_) return false;
    const Block block = graph_.Disassembled(space_, run_.next);
    if (instructions_ + block.shape.instructions > RunId::kMostInstructions) return false;
    const bool pushes = block.pushes_return() && config_.return_compression;
    if (pushes && (call_ != 0 || !KeepsContext(block.next_address()))) return false;
    const BlockId id = run_.next;
    if (!Leave(block)) return false;
    if (pushes) {
      call_ = id;
      return_address_ = block.next_address();
    }
    return true;
  }

  // A run that neither decides, nor pushes a return address, nor goes straight on, might be
  // repeated for ever.
  [[nodiscard]] bool makes_progress() const {
    return decisions_ != 0 || call_ != 0 || (instructions_ != 0 && !has_jumped_);
  }

  Run Finish() {
    const std::size_t index = builder_.runs_++;
    branches_.length = Progress::Of(decisions_, instructions_);
    if (config_.wanted_branches != 0) book_.branches[index] = branches_;
    book_.runs[index] = {.length = branches_.length,
                         .first_block = first_,
                         .outcomes = static_cast<std::uint16_t>(outcomes_ >> 48),
                         .returns = returns_,
                         .is_indirect = run_.takes_tip && !returns_,
                         .edges_end = listed_};
    run_.id = RunId::Of(index, instructions_, wanted_, counts_target_);
    if (call_ != 0) run_.return_site = graph_.Successor(call_, return_address_);
    return run_;
  }

 private:
  bool Leave(const Block& block) {
    switch (block.shape.ending) {
      case BlockEnd::kConditional:
        return run_.outcomes < count_ && GoOn(block, NextOutcome(), /*decides=*/true);
      case BlockEnd::kPlain:
      case BlockEnd::kPageSwitch:
        return GoOn(block, /*taken=*/false, /*decides=*/false);
      case BlockEnd::kJump:
      case BlockEnd::kCall:
        return GoOn(block, /*taken=*/true, /*decides=*/false);
      case BlockEnd::kReturn:
        return Return(block);
      case BlockEnd::kIndirectJump:
      case BlockEnd::kIndirectCall:
        return run_.takes_tip = End(block);
      default:
        return false;
    }
  }

  bool GoOn(const Block& block, bool taken, bool decides) {
    const std::uint64_t to = taken ? block.target_address() : block.next_address();
    if (!KeepsContext(to)) return false;
    run_.outcomes += decides ? 1 : 0;
    has_jumped_ |= taken;
    Add(block, to, taken, decides, {run_.next, taken});
    run_.next = graph_.Successor(run_.next, to);
    return true;
  }

  bool Return(const Block& block) {
    if (!config_.return_compression) return returns_ = run_.takes_tip = End(block);
    if (run_.outcomes == count_ || (call_ != 0 && !NextOutcome())) return false;
    ++run_.outcomes;
    if (call_ == 0) return returns_ = run_.pops = End(block);
    Add(block, return_address_, /*taken=*/true, /*decides=*/true, {call_, false});
    run_.next = graph_.Successor(std::exchange(call_, 0), return_address_);
    return true;
  }

  bool End(const Block& block) {
    Add(block, 0, /*taken=*/true, /*decides=*/true, {run_.next, true});
    run_.next = 0;
    counts_target_ = config_.CountsTargetsOf(block.shape.flags);
    return true;
  }

  // `place` says where among the Known the edge is kept.
  void Add(const Block& block, std::uint64_t to, bool taken, bool decides,
           std::pair<BlockId, bool> place) {
    decisions_ += decides ? 1 : 0;
    instructions_ += block.shape.instructions;
    const bool wanted = taken && (block.shape.flags & config_.wanted_branches) != 0;
    if (!wanted && !config_.counts) return;

    EdgeId& id = builder_.KnownOf(place.first).edges[place.second ? 1 : 0];
    const bool returns_here = block.shape.ending == BlockEnd::kReturn && to != 0;
    if (id == 0 || (returns_here && book_.edges[id].block_address() != block.address)) {
      id = builder_.edges_++;
      book_.edges[id] = MakeEdge(block, to, taken, decides);
    }
    if (config_.counts) book_.edge_lists[listed_++] = id;
    const bool inner = config_.function_extent && book_.edges[id].stays_in_function;
    if (!wanted || (inner && !config_.time_marks)) return;
    branches_.at[wanted_] = Progress::Of(decisions_, instructions_);
    branches_.edges[wanted_++] = id * std::uint32_t{sizeof(Edge)} + (inner ? 1 : 0);
  }

  Edge MakeEdge(const Block& block, std::uint64_t to, bool taken, bool decides) {
    const BlockShape& shape = block.shape;
    const bool jumps =
        taken && (shape.ending == BlockEnd::kJump || shape.ending == BlockEnd::kConditional);
    return {.from = block.last_address(),
            .to = to,
            .flags = shape.flags,
            .length = shape.last_length,
            .instructions = shape.instructions,
            .last_offset = shape.last_offset,
            .mode = space_.mode,
            .taken = taken,
            .decides = decides,
            .stays_in_function = jumps && graph_.InOneFunction(space_, block.last_address(), to)};
  }

  [[nodiscard]] bool NextOutcome() const { return (outcomes_ << run_.outcomes) >> 63 != 0; }
  [[nodiscard]] bool KeepsContext(std::uint64_t to) const {
    return config_.KeepsContext(branches_.start, to);
  }

  RunBuilder& builder_;
  const Config& config_ = builder_.config_;
  BlockGraph& graph_ = builder_.graph_;
  RunBook& book_ = *builder_.book_;
  const CodeSpace& space_;
  const BlockId first_;
  const std::uint64_t outcomes_;
  const unsigned count_;

  const unsigned most_wanted_ = RunBranches::MostOf(config_.wanted_branches);

  Run run_;
  RunBranches branches_{};
  unsigned wanted_ = 0;
  std::uint32_t decisions_ = 0;
  std::uint32_t instructions_ = 0;
  std::uint32_t listed_ = config_.counts ? book_.runs[builder_.runs_ - 1].edges_end : 0;
  BlockId call_ = 0;
  std::uint64_t return_address_ = 0;
  bool has_jumped_ = false;
  bool returns_ = false;
  bool counts_target_ = false;
};

RunBuilder::RunBuilder(const Config& config, BlockGraph& graph, std::size_t most_runs)
    : config_(config), graph_(graph), book_(std::make_shared<RunBook>(most_runs)) {}

[[gnu::flatten]] std::optional<RunBuilder::Run> RunBuilder::Build(const CodeSpace& space,
                                                                  BlockId first,
                                                                  std::uint64_t outcomes,
                                                                  unsigned count) {
  if (full()) return std::nullopt;
  Draft draft(*this, space, first, outcomes, count);
  for (unsigned blocks = 0; blocks < kMostBlocks && draft.Extend();) ++blocks;
  return draft.makes_progress() ? std::optional(draft.Finish()) : std::nullopt;
}

RunId RunBuilder::OneBlock(const CodeSpace& space, BlockId block, bool taken) {
  const std::size_t way = taken ? 1 : 0;
  if (const RunId known = KnownOf(block).runs[way]; known.bits != 0 || full()) return known;
  Draft draft(*this, space, block, std::uint64_t{way} << 63, 1);
  const RunId run = draft.Extend() ? draft.Finish().id : RunId{};
  return KnownOf(block).runs[way] = run;
}

bool RunBuilder::full() const {
  return runs_ == book_->runs.size() || edges_ + kMostBlocks > book_->edges.size() ||
         book_->runs[runs_ - 1].edges_end + kMostBlocks >= book_->edge_lists.size();
}

std::size_t RunBuilder::bytes() const {
  return runs_ * (sizeof(RunSummary) + (config_.wanted_branches != 0 ? sizeof(RunBranches) : 0)) +
         edges_ * sizeof(Edge) + book_->runs[runs_ - 1].edges_end * sizeof(EdgeId);
}

void RunBuilder::Clear() {
  book_ = std::make_shared<RunBook>(book_->runs.size());
  std::fill(known_.begin(), known_.end(), Known{});
  runs_ = edges_ = 1;
}

RunBuilder::Known& RunBuilder::KnownOf(BlockId block) {
  if (block >= known_.size()) known_.Resize(std::bit_ceil(std::size_t{block} + 1));
  return known_[block];
}

}  // namespace auxreel::pt
