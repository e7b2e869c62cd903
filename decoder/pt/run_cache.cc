#include "decoder/pt/run_cache.h"

#include <cstring>

#include "decoder/pt/packet.h"
#include "proto/event/events.h"

namespace auxreel::pt {
namespace {

static_assert(sizeof(Run) == 32, "two runs fill a cache line");

// Follows the graph through a key's packets, and writes the branches that are wanted.
class RunBuilder {
 public:
  RunBuilder(const Config& config, BlockGraph& graph, const CodeSpace& space, RunKey key,
             RunBranch* branches)
      : config_(config),
        graph_(graph),
        space_(space),
        branches_(branches),
        block_(key.block()),
        packets_(key.tnt_bytes()),
        tip_follows_(key.tip_follows()) {}

  // False if it meets something that is the walker's business, or outgrows a Run.
  bool Build() {
    constexpr unsigned kMaxBlocks = 128;
    for (unsigned blocks = 0; run_.empty(); ++blocks) {
      if (!HasOutcomes() && !tip_follows_) {
        run_.end = Run::End::kAtBlock;
        run_.next = block_;
      } else if (blocks == kMaxBlocks || !Follow(graph_.Disassembled(space_, block_))) {
        return false;
      }
    }
    run_.pushes = static_cast<std::uint8_t>(depth_);
    run_.rest = outcomes_.ToShortTnt();
    run_.first_instructions = run_.branches > 0 ? branches_[0].instructions : 0;
    return depth_ <= Run::kMaxPushes;
  }

  [[nodiscard]] const Run& run() const { return run_; }
  [[nodiscard]] const BlockId* pushes() const { return calls_.data(); }

 private:
  bool Follow(const Block& block) {
    run_.instructions += block.shape.instructions;
    run_.instructions_after += block.shape.instructions;
    if (block.pushes_return()) {
      if (depth_ == calls_.size()) return false;
      calls_[depth_++] = graph_.NextOf(block_);
    }
    switch (block.shape.ending) {
      case BlockEnd::kPlain:
      case BlockEnd::kPageSwitch:
        return FallThrough(block);
      case BlockEnd::kJump:
      case BlockEnd::kCall:
        return Take(block, graph_.TargetOf(block_));
      case BlockEnd::kConditional:
        if (!HasOutcomes()) return false;
        return TakeOutcome() ? Take(block, graph_.TargetOf(block_)) : FallThrough(block);
      case BlockEnd::kReturn:
        return Return(block);
      case BlockEnd::kIndirectJump:
      case BlockEnd::kIndirectCall:
        return !HasOutcomes() && EndOpen(block, Run::End::kAtTip);
      default:
        return false;
    }
  }

  bool Return(const Block& block) {
    if (!HasOutcomes()) {
      run_.pops = depth_ == 0;
      if (depth_ > 0) --depth_;
      return EndOpen(block, Run::End::kAtTip);
    }
    if (!TakeOutcome() || !config_.return_compression) return false;
    return depth_ > 0 ? Take(block, calls_[--depth_]) : EndOpen(block, Run::End::kAtReturn);
  }

  bool FallThrough(const Block& block) {
    block_ = graph_.NextOf(block_);
    return IsKernelAddress(block.address) == IsKernelAddress(block.next_address());
  }

  bool Take(const Block& block, BlockId target) {
    const std::uint64_t to = graph_.blocks()[target].address;
    block_ = target;
    const bool ordinary =
        IsKernelAddress(block.address) == IsKernelAddress(to) && to != config_.switch_address;
    return ordinary && Emit(block, to);
  }

  bool EndOpen(const Block& block, Run::End end) {
    run_.end = end;
    run_.last_is_open = IsWanted(block);
    begun_ = true;
    return Emit(block, 0);
  }

  bool Emit(const Block& block, std::uint64_t to) {
    if (!IsWanted(block)) return true;
    if (run_.branches == Run::kMaxBranches) return false;
    branches_[run_.branches++] = {block.last_address(), to, block.shape.flags,
                                  block.shape.last_length, run_.instructions_after};
    run_.instructions_after = 0;
    if (!begun_) run_.early_branches = run_.branches;
    return true;
  }

  [[nodiscard]] bool IsWanted(const Block& block) const {
    return (block.shape.flags & config_.wanted_branches) != 0;
  }

  [[nodiscard]] bool HasOutcomes() const { return outcomes_.count > 0 || packets_ != 0; }

  bool TakeOutcome() {
    if (outcomes_.count == 0) {
      outcomes_ = Outcomes::FromShortTnt(static_cast<std::uint8_t>(packets_));
      packets_ >>= 8;
    }
    begun_ = true;
    const bool taken = outcomes_.Take();
    if (outcomes_.count == 0) ++run_.bytes_used;
    return taken;
  }

  const Config& config_;
  BlockGraph& graph_;
  const CodeSpace& space_;
  RunBranch* branches_;

  BlockId block_;
  std::uint32_t packets_;
  bool tip_follows_;
  Outcomes outcomes_;
  bool begun_ = false;
  std::array<BlockId, Run::kMaxDepth> calls_{};
  std::size_t depth_ = 0;
  Run run_{};
};

// The same key without its last packet. False if that leaves none.
bool Shorten(RunKey& key) {
  std::uint32_t bytes = key.tnt_bytes();
  if (!key.tip_follows()) bytes &= (1U << ((std::bit_width(bytes) - 1) / 8 * 8)) - 1;
  key = RunKey::Of(key.block(), bytes, false);
  return bytes != 0;
}

}  // namespace

void RunCache::Add(const CodeSpace& space, RunKey key) {
  constexpr std::size_t kWord = sizeof(std::uint64_t);
  constexpr std::size_t kMost = sizeof(Pushes) + Run::kMaxBranches * sizeof(RunBranch) + kSlack;
  if (used_ + kMost / kWord > effects_.size()) effects_.Resize(effects_.size() * 2);
  std::uint64_t* effects = &effects_[used_];
  auto* branches = reinterpret_cast<RunBranch*>(effects + sizeof(Pushes) / kWord);

  Run run{.end = Run::End::kRefused};
  RunKey part = key;
  do {
    RunBuilder builder(config_, graph_, space, part, branches);
    if (!builder.Build()) continue;
    run = builder.run();
    std::memcpy(effects, builder.pushes(), sizeof(Pushes));
    break;
  } while (Shorten(part));

  run.key = key;
  if (run.pushes > 0 || run.branches > 0) {
    run.effects = static_cast<std::uint32_t>(used_);
    used_ += (sizeof(Pushes) + run.branches * sizeof(RunBranch)) / kWord;
  }
  runs_.Add(run);
}

void RunCache::Clear() {
  runs_ = {};
  used_ = 0;
}

}  // namespace auxreel::pt
