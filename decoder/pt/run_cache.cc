#include "decoder/pt/run_cache.h"

#include <algorithm>
#include <bit>

#include "decoder/pt/packet.h"
#include "proto/event/events.h"

namespace auxreel::pt {
namespace {

constexpr std::size_t kFewestSlots = 1 << 10;
constexpr std::size_t kMostSlots = 1 << 18;
constexpr std::size_t kBranchesPerSlot = 4;
constexpr std::size_t kBytesPerSlot = sizeof(Run) + kBranchesPerSlot * sizeof(RunBranch);

// Follows the graph through a key's packets, and writes the branches that are wanted.
class RunBuilder {
 public:
  RunBuilder(const Config& config, BlockGraph& graph, const CodeSpace& space, RunKey key,
             RunBranch* branches)
      : config_(config),
        graph_(graph),
        space_(space),
        start_(key.address),
        branches_(branches),
        packets_(key.tnts()),
        tip_follows_(key.tip_follows()),
        address_(key.address) {}

  // False if it meets something that is the walker's business, or outgrows a Run.
  bool Build(Run& run) {
    constexpr unsigned kMaxBlocks = 128;
    BlockId id = graph_.At(space_.id, address_);
    for (unsigned blocks = 0;; ++blocks) {
      const Block& block = graph_.Disassembled(space_, id);
      if (blocks == kMaxBlocks || !Follow(block)) return false;
      if (end_ != Run::End::kAtBlock || (!HasOutcomes() && !tip_follows_)) break;
      id = graph_.Successor(id, address_);
    }
    if (depth_ > Run::kMaxPushes) return false;
    run.next = address_;
    std::copy_n(calls_.begin(), Run::kMaxPushes, run.pushes.begin());
    run.instructions = static_cast<std::uint16_t>(instructions_);
    run.instructions_after = static_cast<std::uint16_t>(instructions_ - counted_);
    run.end = end_;
    run.branch_count = static_cast<std::uint8_t>(count_);
    run.early_branches = static_cast<std::uint8_t>(early_);
    run.open_branch = static_cast<std::uint8_t>(count_ - (last_is_open_ ? 1 : 0));
    run.push_count = static_cast<std::uint8_t>(depth_);
    run.pops = pops_;
    run.bytes_used = static_cast<std::uint8_t>(bytes_begun_ - (outcomes_.count > 0 ? 1 : 0));
    run.rest = outcomes_.ToShortTnt();
    return true;
  }

 private:
  bool Follow(const Block& block) {
    instructions_ += block.shape.instructions;
    if (block.shape.ending == BlockEnd::kConditional) [[likely]] {
      if (!HasOutcomes()) return false;
      const bool taken = TakeOutcome();
      return GoTo(block, taken ? block.target_address() : block.next_address(), taken);
    }
    if (block.pushes_return()) {
      if (depth_ == calls_.size()) return false;
      calls_[depth_++] = Offset(block.next_address());
    }
    switch (block.shape.ending) {
      case BlockEnd::kPlain:
      case BlockEnd::kPageSwitch:
        return GoTo(block, block.next_address(), false);
      case BlockEnd::kJump:
      case BlockEnd::kCall:
        return GoTo(block, block.target_address(), true);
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
      pops_ = depth_ == 0;
      if (depth_ > 0) --depth_;
      return EndOpen(block, Run::End::kAtTip);
    }
    if (!TakeOutcome() || !config_.return_compression) return false;
    if (depth_ == 0) return EndOpen(block, Run::End::kAtReturn);
    return GoTo(block, start_ + static_cast<std::uint64_t>(calls_[--depth_]), true);
  }

  bool GoTo(const Block& block, std::uint64_t address, bool is_branch) {
    constexpr std::uint64_t kFarthest = 1 << 30;
    address_ = address;
    Emit(block, is_branch && IsWanted(block));
    return address - start_ + kFarthest < 2 * kFarthest &&
           IsKernelAddress(address) == IsKernelAddress(start_) &&
           address != config_.switch_address && count_ < Run::kMaxBranches;
  }

  bool EndOpen(const Block& block, Run::End end) {
    end_ = end;
    last_is_open_ = IsWanted(block);
    Emit(block, last_is_open_);
    return true;
  }

  // Writes it either way, since whether it is wanted cannot be predicted.
  void Emit(const Block& block, bool wanted) {
    branches_[count_] = {Offset(block.last_address()), Offset(address_), block.shape.flags,
                         block.shape.last_length, instructions_ - counted_};
    count_ += wanted ? 1 : 0;
    counted_ = wanted ? instructions_ : counted_;
    early_ = bytes_begun_ == 0 && end_ == Run::End::kAtBlock ? count_ : early_;
  }

  [[nodiscard]] std::int32_t Offset(std::uint64_t address) const {
    return static_cast<std::int32_t>(address - start_);
  }

  [[nodiscard]] bool IsWanted(const Block& block) const {
    return (block.shape.flags & config_.wanted_branches) != 0;
  }

  [[nodiscard]] bool HasOutcomes() const { return (outcomes_.count | packets_) != 0; }

  bool TakeOutcome() {
    if (outcomes_.count == 0) {
      outcomes_ = Outcomes::FromShortTnt(static_cast<std::uint8_t>(packets_));
      packets_ >>= 8;
      ++bytes_begun_;
    }
    return outcomes_.Take();
  }

  const Config& config_;
  BlockGraph& graph_;
  const CodeSpace& space_;
  const std::uint64_t start_;
  RunBranch* const branches_;

  std::uint32_t packets_;
  const bool tip_follows_;
  Outcomes outcomes_;
  unsigned bytes_begun_ = 0;

  std::uint64_t address_;
  Run::End end_ = Run::End::kAtBlock;
  std::array<std::int32_t, Run::kMaxDepth> calls_{};
  std::size_t depth_ = 0;
  bool pops_ = false;
  std::uint32_t instructions_ = 0;
  std::uint32_t counted_ = 0;  // By the branches so far.
  std::size_t count_ = 0;
  std::size_t early_ = 0;
  bool last_is_open_ = false;
};

// The same key without its last packet. False if that leaves none.
bool Shorten(std::uint32_t space, RunKey& key) {
  std::uint32_t tnts = key.tnts();
  if (!key.tip_follows()) tnts &= (1U << ((std::bit_width(tnts) - 1) / 8 * 8)) - 1;
  key = RunKey::Of(space, key.address, tnts, false);
  return tnts != 0;
}

}  // namespace

RunCache::RunCache(const Config& config, BlockGraph& graph, std::size_t max_bytes)
    : config_(config),
      graph_(graph),
      runs_(std::clamp(std::bit_floor(max_bytes / kBytesPerSlot), kFewestSlots, kMostSlots)),
      branches_(runs_.size() * kBranchesPerSlot) {}

RunCache::Table RunCache::table() const {
  return {runs_.begin(), static_cast<unsigned>(std::countl_zero(runs_.size()) + 1)};
}

[[gnu::flatten]] void RunCache::Add(const CodeSpace& space, RunKey key) {
  if (used_ + Run::kMaxBranches + Run::kGroup > branches_.size()) Clear();
  RunBranch* const branches = &branches_[used_];
  Run& run = runs_[table().SlotOf(space.id, key.address, key.tnts())];
  run.key = key;
  while (!RunBuilder(config_, graph_, space, key, branches).Build(run)) {
    if (Shorten(space.id, key)) continue;
    run.end = Run::End::kRefused;
    return;
  }
  run.branches = run.branch_count > 0 ? branches : branches_.begin();
  used_ += run.branch_count;
}

void RunCache::Clear() {
  for (Run& run : runs_) run.key = {};
  used_ = 0;
}

}  // namespace auxreel::pt
