#include "decoder/analysis/call_targets.h"

#include <algorithm>
#include <utility>

namespace auxreel {

void CallTargets::Refresh(CodeNumbers& space) {
  // To forget a version's number costs no more than learning its targets again.
  constexpr std::size_t kMaxVersions = 1 << 14;
  if (numbers_.size() >= kMaxVersions) numbers_.clear();
  const auto number = [&](std::int32_t pid) {
    std::uint32_t& known = numbers_[tasks_.VersionOf(pid, kEndOfTime).id];
    return known != 0 ? known : known = ++last_number_;
  };
  space = {space.pid, number(space.pid), number(TaskTable::kKernel), tasks_.map_changes()};
}

// At its largest it starts afresh, which also drops the targets of code that is gone.
void CallTargets::MakeRoom() {
  if (3 * ++used_ <= slots_.size()) return;
  if (shift_ == 64 - kMostBits) {
    std::ranges::fill(slots_, CallTarget{});
    used_ = 1;
    return;
  }
  const auto old = std::exchange(slots_, HugeVector<CallTarget>(2 * slots_.size()));
  --shift_;
  for (const CallTarget& target : old) {
    if (target.code == nullptr) continue;
    Known(slots_.data(), shift_, target.space).SlotOf(target.address) = target;
  }
}

CallTarget& CallTargets::Learn(CodeNumbers& space, std::uint64_t address, PerfTime time) {
  constexpr std::uint32_t kFarthest = (1 << 28) - 1;
  const Symbol symbol = symbols_.Resolve(space.pid, address, OrLatest(time));
  const Routine& code = routines_.Of(*symbol.function);
  const std::uint64_t reach =
      symbol.start != 0 ? symbol.start + symbol.function->size - address : 0;

  // An address that is not mapped may yet be, and the version would not tell.
  const bool lasting =
      symbol.function->id != 0 && symbols_.Lasts(space.pid, address, OrLatest(time));
  if (lasting) MakeRoom();
  const Known known = Near(space, address);
  CallTarget& target = lasting ? known.SlotOf(address) : passing_;
  target = {.address = address, .code = &code, .space = known.space()};
  target.reach = std::min<std::uint64_t>(reach, kFarthest) & kFarthest;
  target.at_start = code.bounded() && address == symbol.start;
  return target;
}

void CallTargets::AddEntry(CallTarget& target, std::int32_t pid, PerfTime time) {
  const Routine& code = *target.code;
  target.entry = code.bounded()
                     ? &code
                     : &routines_.CalledAt(*code.function, pid, target.address, OrLatest(time));
  target.plain = code.role == Routine::Role::kPlain && (target.at_start || !code.bounded());
  target.stub = code.stub() && target.at_start;
  target.named = code.named();
}

}  // namespace auxreel
