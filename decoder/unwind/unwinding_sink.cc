#include "decoder/unwind/unwinding_sink.h"

#include <algorithm>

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

}  // namespace

void UnwindingSink::OnSession(const Session& session) {
  attrs_.clear();
  if (IsX86(session.arch)) {
    for (const EventInfo& event : session.events) attrs_.push_back(event.attr);
  }
  next().OnSession(session);
}

void UnwindingSink::OnSample(const SampleEvent& event) {
  if (event.event >= attrs_.size() || !NeedsUnwinding(attrs_[event.event], event.sample)) {
    next().OnSample(event);
    return;
  }
  chain_.assign(event.sample.callchain.begin(), event.sample.callchain.end());
  chain_.push_back(kUserMarker);
  const Unwinder::End end = unwinder_.Unwind(attrs_[event.event], event.sample, chain_);
  ++unwound_;
  // A copy that is not full ends with the stack, or where a page was not in memory.
  if (end == Unwinder::End::kStackCopyTooShort &&
      event.sample.user_stack_valid >= event.sample.user_stack.size()) {
    ++cut_short_;
  }
  SampleEvent unwound = event;
  unwound.sample.callchain = chain_;
  next().OnSample(unwound);
}

std::optional<std::string> UnwindingSink::Notice() const {
  if (cut_short_ == 0) return std::nullopt;
  return fmt::format(
      "{} of {} stacks were deeper than the part that was recorded, and lack their outer callers.\n"
      "Record more of each with --call-graph dwarf,SIZE, up to 65528.",
      cut_short_, unwound_);
}

}  // namespace auxreel
