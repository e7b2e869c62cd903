#include "decoder/analysis/switch_handover.h"

#include <algorithm>
#include <variant>

namespace auxreel {
namespace {

// If the record is lost or this late, the decoder's word stands.
constexpr std::size_t kMaxHeld = 1 << 14;

}  // namespace

void SwitchHandover::OnSideband(const Sideband& sideband) {
  const SampleId& id = sideband.id;
  const auto* change = std::get_if<SwitchRecord>(&sideband.body);
  if (change == nullptr && !std::holds_alternative<ExitRecord>(sideband.body)) return;
  if (change != nullptr) {
    records_ = change->cpu_wide ? SwitchSource::kCpuWide : SwitchSource::kPerTask;
  }
  if (change == nullptr || change->out) {
    if (change != nullptr || records_ == SwitchSource::kPerTask) left_[id.cpu] = id.tid;
    return;
  }
  left_.erase(id.cpu);
  const auto found = waiting_.find(id.cpu);
  if (found != waiting_.end() && !found->second.next) found->second.next = id.tid;
}

void SwitchHandover::OnBranches(BranchRun run) {
  if (records_ == SwitchSource::kNone || run.cpu < 0 || !traces_kernel_) return deliver_(run);
  if (Hold(run)) return;

  const auto left = left_.find(run.cpu);
  const bool cpu_wide = records_ == SwitchSource::kCpuWide;
  const bool has_left = left != left_.end() && (cpu_wide || left->second == run.tid);
  const auto begins = [](const Branch& branch) {
    return (branch.flags & branch_flag::kTraceBegin) != 0;
  };
  auto first = std::ranges::find_if(run.branches, [&](const Branch& branch) {
    return begins(branch) ? has_left && IsKernelAddress(branch.to) : SwitchesTask(branch);
  });
  if (first == run.branches.end()) return deliver_(run);
  Waiting& waiting = waiting_[run.cpu];
  waiting = {.previous = run.tid, .from_outside = cpu_wide && begins(*first)};
  if (!begins(*first)) ++first;
  left_.erase(run.cpu);
  Keep({first, run.branches.end()}, waiting);
  run.branches = {run.branches.begin(), first};
  if (!run.branches.empty()) deliver_(run);
}

std::uint64_t SwitchHandover::SwitchAddress() {
  if (!switch_address_) switch_address_ = tasks_.KernelSymbolAddress("__switch_to").value_or(0);
  return *switch_address_;
}

bool SwitchHandover::SwitchesTask(const Branch& branch) {
  return IsKernelAddress(branch.to) && branch.to == SwitchAddress() &&
         (branch.flags & branch_flag::kInterrupt) == 0;
}

// What a task outside the cgroup runs up to the switch is nobody's that was asked for.
void SwitchHandover::Keep(std::span<const Branch> branches, Waiting& waiting) {
  for (const Branch& branch : branches) {
    waiting.branches.push_back(branch);
    if (waiting.from_outside && SwitchesTask(branch)) waiting.branches.clear();
  }
}

// If it does not, what was held before has been delivered.
bool SwitchHandover::Hold(const BranchRun& run) {
  const auto found = waiting_.find(run.cpu);
  if (found == waiting_.end()) return false;
  auto& [previous, from_outside, next, branches] = found->second;
  if (!next && (from_outside || run.tid == previous) && branches.size() < kMaxHeld) {
    Keep(run.branches, found->second);
    return true;
  }
  // Otherwise they are those of a task that the selection leaves out.
  if (next.value_or(run.tid) == run.tid && !branches.empty()) {
    deliver_({run.event, run.cpu, run.pid, run.tid, branches});
  }
  waiting_.erase(found);
  return false;
}

void SwitchHandover::Drop(std::int32_t cpu) {
  if (cpu < 0) waiting_.clear();
  waiting_.erase(cpu);
}

}  // namespace auxreel
