#include "decoder/resolve/sample_stacks.h"

#include <algorithm>

#include <fmt/core.h>

namespace auxreel {
namespace {

constexpr std::uint64_t kNeededFields =
    PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
constexpr auto kUserMarker = static_cast<std::uint64_t>(PERF_CONTEXT_USER);

bool IsX86(std::string_view arch) {
  return arch.empty() || arch == "x86_64" || (arch.starts_with('i') && arch.ends_with("86"));
}

bool NeedsUnwinding(const Attr& attr, const Sample& sample) {
  return (attr.sample_type & kNeededFields) == kNeededFields && sample.user_regs.abi != 0 &&
         !IsGuestMode(sample.misc) && std::ranges::count(sample.callchain, kUserMarker) == 0;
}

// The kernel's perf_callchain_store() stops at the limit, which does not count context markers, and
// leaves no sign. A recording that names no limit had the sysctl's, which is nearly always this.
bool ReachesDepthLimit(const Attr& attr, const Sample& sample) {
  const std::size_t limit =
      attr.sample_max_stack != 0 ? attr.sample_max_stack : PERF_MAX_STACK_DEPTH;
  const auto is_frame = [](std::uint64_t word) { return word < PERF_CONTEXT_MAX; };
  return sample.callchain.size() >= limit &&
         static_cast<std::size_t>(std::ranges::count_if(sample.callchain, is_frame)) == limit;
}

}  // namespace

void SampleStacks::Complete(const Session& session, const Attr& attr, SampleEvent& event) {
  if (!attr.Has(PERF_SAMPLE_CALLCHAIN)) return;
  ++stacks_;
  if (ReachesDepthLimit(attr, event.sample)) {
    event.stack_cut = true;
    ++past_the_depth_;
  }
  if (!NeedsUnwinding(attr, event.sample)) return;
  if (IsX86(session.arch)) {
    Unwind(attr, event);
  } else {
    event.stack_cut = true;
  }
}

void SampleStacks::Unwind(const Attr& attr, SampleEvent& event) {
  Sample& sample = event.sample;
  chain_.assign(sample.callchain.begin(), sample.callchain.end());
  chain_.push_back(kUserMarker);
  const Unwinder::End end = unwinder_.Unwind(attr, sample, chain_);
  sample.callchain = chain_;
  event.stack_cut |= end != Unwinder::End::kComplete;
  // A copy that is not full ends where a page was not in memory: a larger one would not help.
  if (end == Unwinder::End::kStackCopyTooShort &&
      sample.user_stack_valid >= sample.user_stack.size()) {
    ++past_the_copy_;
  }
}

std::optional<std::string> SampleStacks::Advice() const {
  if (past_the_copy_ + past_the_depth_ == 0) return std::nullopt;
  return fmt::format(
      "{} of {} stacks were deeper than the part that was recorded, and lack their outer "
      "callers.\n{}",
      std::min(past_the_copy_ + past_the_depth_, stacks_), stacks_,
      past_the_copy_ >= past_the_depth_
          ? "Record more of each with --call-graph dwarf,SIZE, up to 65528."
          : "Record more of each with --call-graph fp,DEPTH, up to kernel.perf_event_max_stack.");
}

}  // namespace auxreel
