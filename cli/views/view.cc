#include "cli/views/view.h"

#include <utility>

#include <fmt/core.h>

#include "decoder/synth/sample_kind.h"

namespace auxreel {

View::View(const TaskTable& tasks, Symbolizer& symbols, ViewOptions options)
    : tasks_(tasks),
      symbols_(symbols),
      options_(std::move(options)),
      routines_(tasks),
      source_lines_(tasks),
      states_(*this),
      calls_(tasks, symbols, routines_, *this) {}

void View::OnSession(const Session& session) {
  session_ = &session;
  coverage_.emulated = session.emulated;
  coverage_.snapshot = session.pt && session.pt->snapshot;
  states_.OnSession(session);
  calls_.OnSession(session);
}

void View::OnSideband(const SidebandEvent& event) {
  Saw(event.sideband.id.time);
  states_.OnSideband(event);
  calls_.OnSideband(event);
}

void View::OnSample(const SampleEvent& event) {
  Saw(event.sample.time);
  if (KindOf(session_->events[event.event].attr) == SampleKind::kBranch) {
    calls_.OnSample(event);
    return;
  }
  ++coverage_.samples;
  states_.OnSample(event);
  OnOtherSample(event);
}

void View::OnBranches(const BranchRun& run) {
  if (run.branches.empty()) return;
  Saw(run.branches.front().time);
  Saw(run.branches.back().time);
  calls_.OnBranches(run);
}

void View::OnGap(const Gap& gap) {
  ++coverage_.summary.gaps[static_cast<std::size_t>(gap.cause)];
  calls_.OnGap(gap);
}

Result<> View::Finish(const Summary& summary) {
  coverage_.summary = summary;
  states_.EndAll(coverage_.last);
  return calls_.Finish(summary);
}

Coverage View::coverage() const {
  Coverage coverage = coverage_;
  coverage.trace = calls_.coverage();
  return coverage;
}

bool View::Selects(const Routine& routine) const {
  return options_.code.empty() ||
         (routine.function != nullptr && options_.code.TakesFunction(*routine.function));
}

void View::Saw(PerfTime time) {
  if (time.ns == 0 || time == kEndOfTime) return;
  Reach(time);
  if (coverage_.first.ns != 0) return;
  coverage_.first = time;
  const auto after = [&](std::chrono::nanoseconds offset) {
    return PerfTime{time.ns + static_cast<std::uint64_t>(offset.count())};
  };
  if (options_.from) range_.from = after(*options_.from);
  if (options_.to) range_.to = std::max(range_.from, after(*options_.to));
}

void View::PushFrame(const Sample& sample, std::uint64_t address) {
  if ((options_.inlined || options_.srcline) && !IsGuestMode(sample.misc)) {
    const std::span<const SourceFrame> frames = source_lines_.At(sample.pid, address);
    if (options_.srcline && stack_.empty() && !frames.empty()) {
      stack_.push_back(&Label(fmt::format("{}:{}", frames.front().file, frames.front().line)));
    }
    for (const SourceFrame& frame : frames) {
      if (options_.inlined && !frame.inlined_function.empty()) {
        stack_.push_back(&Label(frame.inlined_function));
      }
    }
  }
  stack_.push_back(&routines_.Of(*symbols_.Resolve(sample, address).function));
}

std::span<const Routine* const> View::StackOf(const SampleEvent& event) {
  const Sample& sample = event.sample;
  stack_.clear();
  bool has_user_frame = false;
  ForEachFrame(sample, [&](const ChainFrame& frame) {
    if (frame.address == 0) return;
    has_user_frame |= !IsKernelAddress(frame.address);
    if (frame.foreign) {
      stack_.push_back(&routines_.Of(symbols_.function(0)));
    } else {
      // A call that never returns may be the last instruction of its function.
      PushFrame(sample, frame.interrupted ? frame.address : frame.address - 1);
    }
  });
  if (stack_.empty()) {
    has_user_frame = !IsKernelAddress(sample.ip);
    PushFrame(sample, sample.ip);
  }
  const Attr& attr = session_->events[event.event].attr;
  if ((attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK) != 0 &&
      !sample.branch_stack.empty()) {
    if (!has_user_frame) PushFrame(sample, sample.branch_stack.front().to);
    for (const BranchEntry& call : sample.branch_stack) PushFrame(sample, call.from);
  }
  std::ranges::reverse(stack_);
  return stack_;
}

bool IsClock(const Attr& attr) {
  return attr.type == PERF_TYPE_SOFTWARE &&
         (attr.config == PERF_COUNT_SW_CPU_CLOCK || attr.config == PERF_COUNT_SW_TASK_CLOCK);
}

bool IsNamed(const Routine& routine, std::string_view wanted) {
  if (routine.name == wanted) return true;
  if (!routine.named()) return false;
  if (IsNamed(*routine.function, wanted)) return true;
  // The C library's functions have aliases, and the one that is shown is often an inner one.
  std::string_view name = routine.name;
  for (const std::string_view prefix : {"__GI_", "__", "libc_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return routine.dso_name().starts_with("libc.so") && name.substr(0, name.find('@')) == wanted;
}

}  // namespace auxreel
