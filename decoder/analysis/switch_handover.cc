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
    if (records_ == SwitchSource::kPerTask) left_[id.cpu] = id.tid;
    return;
  }
  left_.erase(id.cpu);
  const auto found = waiting_.find(id.cpu);
  if (found != waiting_.end() && !found->second.next) found->second.next = id.tid;
}

void SwitchHandover::OnBranches(BranchRun run) {
  if (records_ == SwitchSource::kNone || run.cpu < 0) return deliver_(run);
  if (Hold(run)) return;

  const auto left = left_.find(run.cpu);
  const bool has_left = left != left_.end() && left->second == run.tid;
  const auto begins = [](const Branch& branch) {
    return (branch.flags & branch_flag::kTraceBegin) != 0;
  };
  auto first = std::ranges::find_if(run.branches, [&](const Branch& branch) {
    return IsKernelAddress(branch.to) && (begins(branch) ? has_left : SwitchesTask(branch));
  });
  if (first == run.branches.end()) return deliver_(run);
  if (!begins(*first)) ++first;
  left_.erase(run.cpu);
  waiting_[run.cpu] = {.previous = run.tid, .branches = {first, run.branches.end()}};
  run.branches = {run.branches.begin(), first};
  if (!run.branches.empty()) deliver_(run);
}

bool SwitchHandover::SwitchesTask(const Branch& branch) {
  if (!switch_address_) switch_address_ = tasks_.KernelSymbolAddress("__switch_to").value_or(0);
  return branch.to == *switch_address_ && (branch.flags & branch_flag::kInterrupt) == 0;
}

// If it does not, what was held before has been delivered.
bool SwitchHandover::Hold(const BranchRun& run) {
  const auto found = waiting_.find(run.cpu);
  if (found == waiting_.end()) return false;
  auto& [previous, next, branches] = found->second;
  if (!next && run.tid == previous && branches.size() < kMaxHeld) {
    branches.insert(branches.end(), run.branches.begin(), run.branches.end());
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
