#include "decoder/pipeline/thread_history.h"

#include <algorithm>

namespace auxreel {
namespace {

constexpr std::size_t kMaxCalls = 4096;

std::uint64_t ContextOf(std::uint64_t address) {
  return IsKernelAddress(address) ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;
}

}  // namespace

void ThreadHistory::KeepBranches(std::span<const Branch> branches, std::size_t most) {
  branches = branches.last(std::min(branches.size(), most));
  const std::size_t staying = std::min(kept_, most - branches.size());
  if (newest_ < branches.size()) {
    branches_.resize(2 * most);
    const std::span<const BranchEntry> old = BranchStack(staying);
    std::copy_backward(old.begin(), old.end(), branches_.end());
    newest_ = branches_.size() - staying;
  }
  BranchEntry* entry = branches_.data() + newest_;
  for (const Branch& branch : branches) {
    const std::uint64_t flags = ((branch.flags & branch_flag::kInTransaction) != 0 ? 4U : 0U) |
                                ((branch.flags & branch_flag::kAbort) != 0 ? 8U : 0U);
    *--entry = {branch.from, branch.to, flags};
  }
  newest_ -= branches.size();
  kept_ = staying + branches.size();
}

void ThreadHistory::FollowCalls(std::span<const Branch> branches) {
  for (const Branch& branch : branches) FollowCall(branch);
}

void ThreadHistory::FollowCall(const Branch& branch) {
  const auto has = [&](std::uint16_t flag) { return (branch.flags & flag) != 0; };
  if (has(branch_flag::kCall)) {
    const std::uint64_t returns_to = branch.from + branch.length;
    if (branch.to == 0 || branch.to == returns_to) return;
    if (calls_.size() == kMaxCalls) {
      calls_.pop_front();
      forgot_oldest_ = true;
    }
    calls_.push_back({returns_to, has(branch_flag::kTraceEnd)});
  } else if (has(branch_flag::kTraceBegin)) {
    UnwindTo(branch.to);
    while (!calls_.empty() && calls_.back().left_the_trace) calls_.pop_back();
  } else if (has(branch_flag::kReturn)) {
    UnwindTo(branch.to);
  }
}

// Not only the newest call may match: longjmp skips some.
void ThreadHistory::UnwindTo(std::uint64_t address) {
  for (std::size_t depth = calls_.size(); depth > 0; --depth) {
    if (calls_[depth - 1].returns_to == address) return calls_.resize(depth - 1);
  }
}

bool ThreadHistory::Callchain(std::uint64_t ip, std::size_t size,
                              std::vector<std::uint64_t>& out) const {
  out = {ContextOf(ip), ip};
  return AppendCallers(calls_.size(), ContextOf(ip), size, out);
}

bool ThreadHistory::CallchainBefore(std::uint64_t ip, std::size_t size,
                                    std::vector<std::uint64_t>& out) const {
  std::size_t depth = calls_.size();
  while (depth > 0 && IsKernelAddress(calls_[depth - 1].returns_to) &&
         calls_[depth - 1].returns_to != ip) {
    --depth;
  }
  out.clear();
  const bool whole = AppendCallers(depth, 0, size, out);
  if (out.empty()) out = {ContextOf(ip), ip};
  return whole;
}

bool ThreadHistory::AppendCallers(std::size_t depth, std::uint64_t context, std::size_t size,
                                  std::vector<std::uint64_t>& out) const {
  for (; depth > 0 && out.size() <= size; --depth) {
    const std::uint64_t address = calls_[depth - 1].returns_to;
    if (ContextOf(address) != context) {
      if (out.size() == size) return false;
      out.push_back(context = ContextOf(address));
    }
    out.push_back(address);
  }
  return depth == 0 && !forgot_oldest_;
}

std::span<const BranchEntry> ThreadHistory::BranchStack(std::size_t size) const {
  return std::span(branches_).subspan(newest_, std::min(size, kept_));
}

void ThreadHistory::BranchStackBefore(std::uint64_t ip, std::size_t size,
                                      std::vector<BranchEntry>& out) const {
  out.clear();
  const BranchEntry* later = nullptr;
  for (const BranchEntry& entry : BranchStack(kept_)) {
    const bool into_user_space = entry.to != 0 && !IsKernelAddress(entry.to);
    const bool led_to_ip = later != nullptr && entry.to <= ip && ip <= later->from;
    const bool precedes =
        into_user_space || (IsKernelAddress(ip) && (led_to_ip || !IsKernelAddress(entry.from)));
    if (precedes || !out.empty()) out.push_back(entry);
    if (out.size() == size) return;
    later = &entry;
  }
}

}  // namespace auxreel
