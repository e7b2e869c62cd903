#include "decoder/pt/flow.h"

#include <utility>

namespace auxreel::pt {
namespace {

constexpr std::uint64_t kMaxDirectBranches = 100'000;

bool IsDirect(BlockEnd ending) {
  return ending == BlockEnd::kJump || ending == BlockEnd::kPtwriteJump || ending == BlockEnd::kCall;
}

bool IsNoBranch(BlockEnd ending) {
  return ending == BlockEnd::kPlain || ending == BlockEnd::kPageSwitch;
}

bool NeedsPacket(const Block& block) {
  return !IsNoBranch(block.shape.ending) && !IsDirect(block.shape.ending);
}

}  // namespace

// Remembers a target for ever longer intervals, so a loop of any length meets it again.
bool Flow::LoopWatch::Repeats(std::uint64_t target) {
  const std::uint64_t index = jumps++;
  if (index > kMaxDirectBranches || (index > 1 && target == checkpoint)) return true;
  if (index == renew_at) {
    checkpoint = target;
    renew_at += ++interval;
  }
  return false;
}

template <typename Stop>
Flow::Outcome Flow::RunUntil(Exit& exit, When when, std::optional<std::uint64_t> address,
                             Stop stop) {
  for (LoopWatch watch;;) {
    const Outcome outcome = RunToExit(exit, when, address);
    if (outcome != Outcome::kAtExit || stop(exit.block)) return outcome;
    if (!TakeDirect(exit, when, watch)) return Outcome::kFailed;
  }
}

void Flow::FollowOutcomes() {
  Position& at = state_.position;
  while (at.outcomes.count > 0) {
    const When when = at.outcomes_begun ? When::kAtPacket : When::kBeforePacket;
    Exit exit;
    const auto stop = [](const Block& block) {
      return NeedsPacket(block) || block.shape.ending == BlockEnd::kPtwriteJump;
    };
    if (RunUntil(exit, when, std::nullopt, stop) == Outcome::kFailed) return;
    const BlockEnd ending = exit.block.shape.ending;
    if (ending == BlockEnd::kPtwriteJump) {
      LoopWatch watch;
      at.ptwrite_due = TakeDirect(exit, when, watch);
      return;
    }
    if (ending != BlockEnd::kConditional && ending != BlockEnd::kReturn) {
      at.tip_deferred = true;
      return;
    }
    if (!TakeOutcome(exit)) return;
  }
  at.outcomes_begun = false;
  reporter_.Settle();
}

bool Flow::TakeOutcome(const Exit& exit) {
  Position& at = state_.position;
  const bool taken = at.outcomes.Take();
  at.outcomes_begun = true;
  std::optional<std::uint64_t> return_to;
  auto [kinds, branch] = Retire(exit, &return_to);
  if (exit.block.shape.ending == BlockEnd::kReturn) {
    if (taken && !return_to && at.calls_unseen && config_.return_compression) {
      // The trace is sound. It is the missing code that hides the caller.
      Fail(TraceError::kNoCode);
      at.wants_whole_ip = false;
      return false;
    }
    if (!taken || !return_to || !config_.return_compression) {
      Fail(TraceError::kMismatch);
      return false;
    }
    at.ip = branch.to = *return_to;
  } else if (taken) {
    at.ip = branch.to = exit.block.target_address();
    kinds |= step_kind::kDirect;
  } else {
    at.ip = exit.block.next_address();
    if (config_.counts) {
      reporter_.Count({branch.from, at.ip, exit.block.shape.flags, branch.length});
    }
    kinds &= ~step_kind::kBranch;
  }
  if (kinds != 0) {
    reporter_.Report(When::kAtPacket, kinds, branch);
  } else {
    state_.cycles.MarkStale();
  }
  return true;
}

std::optional<Flow::PendingBranch> Flow::ToIndirectBranch() {
  Exit exit;
  if (RunUntil(exit, When::kBeforePacket, std::nullopt, NeedsPacket) == Outcome::kFailed) {
    return std::nullopt;
  }
  const PendingBranch pending = Retire(exit);
  if (exit.block.shape.ending != BlockEnd::kConditional) return pending;
  Fail(TraceError::kMismatch);
  return std::nullopt;
}

std::optional<Flow::PendingBranch> Flow::ToLastBranch(std::optional<std::uint64_t> target) {
  const auto leaves_to = [&](std::uint64_t address) {
    return address == target || reporter_.IsFilteredOut(address);
  };
  const auto stop = [&](const Block& block) {
    if (block.shape.ending == BlockEnd::kPageSwitch) return config_.bare && !target;
    return NeedsPacket(block) ||
           (IsDirect(block.shape.ending) && leaves_to(block.target_address()));
  };
  Exit exit;
  if (RunUntil(exit, When::kBeforePacket, std::nullopt, stop) == Outcome::kFailed) {
    return std::nullopt;
  }
  PendingBranch pending = Retire(exit);
  const Block& block = exit.block;
  if (block.shape.ending != BlockEnd::kConditional) {
    pending.branch.to = IsDirect(block.shape.ending) ? block.target_address() : target.value_or(0);
  } else if (block.next_address() == target) {
    pending.branch.to = *target;
  } else if (leaves_to(block.target_address())) {
    pending.branch.to = block.target_address();
  } else {
    Fail(TraceError::kMismatch);
    return std::nullopt;
  }
  return pending;
}

bool Flow::ToAddress(std::uint64_t address) {
  Exit exit;
  const Outcome outcome = RunUntil(exit, When::kBeforePacket, address, NeedsPacket);
  if (outcome != Outcome::kAtExit) return outcome == Outcome::kAtAddress;
  Retire(exit);
  if (config_.errata.fup_after_branch && exit.block.shape.ending != BlockEnd::kConditional &&
      exit.block.next_address() == address) {
    return true;
  }
  Fail(TraceError::kMismatch);
  return false;
}

bool Flow::CanReach(std::uint64_t address) {
  LoopWatch watch;
  for (std::uint64_t ip = state_.position.ip; !watch.Repeats(ip);) {
    const Block block = BlockAt(ip).block;
    if (address >= ip && address <= block.last_address()) return true;
    if (NeedsPacket(block)) return false;
    ip = IsDirect(block.shape.ending) ? block.target_address() : block.next_address();
  }
  return false;
}

bool Flow::HasCodeAt(std::uint64_t address) {
  return BlockAt(address).block.shape.ending != BlockEnd::kUnknown ||
         reporter_.IsUprobeSlot(address);
}

bool Flow::AtVmEntry() {
  const BlockShape shape = BlockAt(state_.position.ip).block.shape;
  return shape.instructions == 1 && (shape.flags & branch_flag::kVmEntry) != 0;
}

void Flow::Fail(TraceError error) {
  Position& at = state_.position;
  CountUnfinishedBlock();
  reporter_.ReportFault(error, at.ip);
  at.phase = Position::Phase::kSeekingIp;
  at.outcomes = {};
  at.outcomes_begun = at.tip_deferred = at.ptwrite_due = at.fup_only_locates = false;
  at.awaiting_fup = 0;
  at.next_transaction.reset();
  state_.held = {};
  // Calls and returns are about to be skipped, so later ones would go to the wrong callers.
  state_.returns.addresses.clear();
  if (error == TraceError::kNoCode) {
    at.ip = 0;
    at.wants_whole_ip = at.calls_unseen = true;
  }
}

Flow::Outcome Flow::RunToExit(Exit& exit, When when, std::optional<std::uint64_t> address) {
  std::uint64_t& ip = state_.position.ip;
  while (ip != address) {
    exit = BlockAt(ip);
    if (state_.retired == state_.retired_at_count) state_.uncounted_from = ip;
    const Block& block = exit.block;
    if (block.shape.ending == BlockEnd::kUnknown) {
      if (!reporter_.IsUprobeSlot(ip)) {
        Fail(TraceError::kNoCode);
        return Outcome::kFailed;
      }
      exit.block.shape = ShapeOfSlot(address);
    }
    std::uint64_t countdown = state_.period.Countdown(config_, state_.retired, Ticks());
    exit.sampled = countdown == block.shape.instructions;
    const bool stops_inside = address && *address - ip <= block.shape.last_offset;
    if (!stops_inside && countdown >= block.shape.instructions) {
      state_.retired += block.shape.instructions - 1U;
      ip = block.last_address();
      return Outcome::kAtExit;
    }
    // One instruction at a time, to the address or the sample. The rest is another block.
    for (unsigned length = block.shape.first_length; length != 0;
         length = graph_.ShapeAt(reporter_.SpaceAt(ip), ip, 1).first_length) {
      const Branch here{
          .from = ip, .flags = ContextFlags(), .length = static_cast<std::uint16_t>(length)};
      ++state_.retired;
      ip += length;
      if (countdown == 1 || ip == address) CountBlock(here.from);
      if (--countdown == 0) {
        Sample();
        reporter_.Report(when, step_kind::kInstruction, here);
      }
      if (countdown == 0 || ip == address) break;
      if (ip == block.last_address()) return Outcome::kAtExit;
    }
  }
  return Outcome::kAtAddress;
}

// A slot whose trap this stream has not seen, because the thread was switched out or moved after
// it. The kernel runs one instruction there, and the packet that follows tells enough of it: the
// FUP of the single step gives its length. Of branches, the kernel emulates all but the indirect
// ones.
BlockShape Flow::ShapeOfSlot(std::optional<std::uint64_t> next_fup) {
  const Position& at = state_.position;
  if (next_fup && *next_fup - at.ip <= kLongestInstruction) {
    const auto length = static_cast<std::uint8_t>(*next_fup - at.ip);
    return {.instructions = 1,
            .first_length = length,
            .last_length = length,
            .ending = BlockEnd::kPlain};
  }
  BlockShape shape{.flags = branch_flag::kBranch | branch_flag::kReturn,
                   .instructions = 1,
                   .first_length = 1,
                   .last_length = 1,
                   .ending = BlockEnd::kReturn};
  if (at.outcomes.count > 0 || FollowsCall(at.last_ip)) return shape;
  state_.returns.addresses.clear();  // It may have been a call.
  shape.flags = branch_flag::kBranch;
  shape.ending = BlockEnd::kIndirectJump;
  return shape;
}

bool Flow::FollowsCall(std::uint64_t address) {
  constexpr std::uint64_t kShortestCall = 2;
  constexpr std::uint64_t kLongestCall = 7;  // Without prefixes.
  for (std::uint64_t length = kShortestCall; length <= kLongestCall; ++length) {
    const Block block = BlockAt(address - length).block;
    if (block.pushes_return() && block.next_address() == address) return true;
  }
  return false;
}

bool Flow::TakeDirect(const Exit& exit, When when, LoopWatch& watch) {
  auto [kinds, branch] = Retire(exit);
  if (IsNoBranch(exit.block.shape.ending)) {
    state_.position.ip = exit.block.next_address();
    if (exit.sampled) reporter_.Report(when, step_kind::kInstruction, branch);
    return true;
  }
  state_.position.ip = branch.to = exit.block.target_address();
  if (watch.Repeats(branch.to)) {
    Fail(TraceError::kEndlessLoop);
    return false;
  }
  reporter_.Report(when, kinds | step_kind::kDirect, branch);
  return true;
}

Flow::PendingBranch Flow::Retire(const Exit& exit, std::optional<std::uint64_t>* return_to) {
  const Block& block = exit.block;
  ++state_.retired;
  CountBlock(block.last_address());
  if (exit.sampled) Sample();
  if (block.pushes_return() && config_.return_compression)
    state_.returns.Push(block.next_address());
  if (block.shape.ending == BlockEnd::kReturn) {
    const auto caller = state_.returns.Pop();
    if (return_to != nullptr) *return_to = caller;
  }
  return {.kinds = step_kind::kBranch | (exit.sampled ? step_kind::kInstruction : 0),
          .branch = {.from = block.last_address(),
                     .flags = static_cast<std::uint16_t>(block.shape.flags | ContextFlags()),
                     .length = block.shape.last_length}};
}

void Flow::CountUnfinishedBlock() {
  const auto count = static_cast<unsigned>(state_.retired - state_.retired_at_count);
  if (count == 0) return;
  const std::uint64_t from = state_.uncounted_from;
  CountBlock(from + graph_.ShapeAt(reporter_.SpaceAt(from), from, count).last_offset);
}

void Flow::CountBlock(std::uint64_t last_address) {
  const std::uint64_t before = std::exchange(state_.retired_at_count, state_.retired);
  if (!config_.counts) return;
  reporter_.Count({.from = last_address,
                   .instructions = static_cast<std::uint32_t>(state_.retired - before),
                   .last_offset = static_cast<std::uint16_t>(last_address - state_.uncounted_from),
                   .mode = state_.position.mode});
}

void Flow::Sample() { state_.period.OnSample(config_, state_.retired, Ticks()); }

std::uint64_t Flow::Ticks() const {
  return state_.clock.now().ticks + (state_.retired - state_.retired_at_clock);
}

std::uint16_t Flow::ContextFlags() const {
  return state_.position.in_transaction ? branch_flag::kInTransaction : 0;
}

Flow::Exit Flow::BlockAt(std::uint64_t address) {
  if (state_.position.in_guest) return {.block = {.address = address}};
  const CodeSpace& space = reporter_.SpaceAt(address);
  return {.block = graph_.Disassembled(space, graph_.At(space.id, address))};
}

}  // namespace auxreel::pt
