#include "decoder/pipeline/thread_history.h"

#include <algorithm>

namespace auxreel {
namespace {

constexpr std::size_t kMaxCalls = 4096;

std::uint64_t ContextOf(std::uint64_t address) {
  return IsKernelAddress(address) ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;
}

}  // namespace

void ThreadHistory::Follow(const Branch& branch, std::size_t branches_kept) {
  const auto has = [&](std::uint16_t flag) { return (branch.flags & flag) != 0; };
  if (branches_kept > 0) {
    const std::uint64_t flags =
        (has(branch_flag::kInTransaction) ? 4U : 0U) | (has(branch_flag::kAbort) ? 8U : 0U);
    branches_.push_front({branch.from, branch.to, flags});
    if (branches_.size() > branches_kept) branches_.pop_back();
  }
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

void ThreadHistory::BranchStack(std::size_t size, std::vector<BranchEntry>& out) const {
  out.assign(branches_.begin(),
             branches_.begin() + static_cast<std::ptrdiff_t>(std::min(size, branches_.size())));
}

void ThreadHistory::BranchStackBefore(std::uint64_t ip, std::size_t size,
                                      std::vector<BranchEntry>& out) const {
  out.clear();
  const BranchEntry* later = nullptr;
  for (const BranchEntry& entry : branches_) {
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
