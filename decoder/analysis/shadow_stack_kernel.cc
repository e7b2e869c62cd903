// What is special to the kernel's stacks. It has no fibers and throws nothing, but it runs the code
// that switches its own tracing off and on. A task's trace ends and begins like this:
//
//   __schedule > __perf_event_task_sched_out > ... > pt_event_stop > native_write_msr
//   __schedule > finish_task_switch > ... > pt_event_start > native_write_msr
//
// The calls down to __schedule go on. Those of the second line were made while tracing was off, and
// show one by one as returns reach them, so they are put side by side under one label.

#include "decoder/analysis/shadow_stack.h"

namespace auxreel {

// Only among the calls of the innermost interrupt: one that stops the tracing may have hit
// anywhere.
ShadowStack::Index ShadowStack::FindRestarter() const {
  const std::vector<Frame>& frames = stack_.frames;
  for (std::size_t i = frames.size(); i > 0 && !frames[i - 1].paused(); --i) {
    if (frames[i - 1].shown && frames[i - 1].code->role == Routine::Role::kRestarter) return i - 1;
  }
  return std::nullopt;
}

void ShadowStack::StopInKernel() {
  if (const Index restarter = FindRestarter()) PopTo(stack_, *restarter + 1, now_, true);
}

void ShadowStack::ResumeInKernel(const CallStep& step) {
  DropPauses();
  if (!FindRestarter()) {
    StartOver();
    Reveal(step);
    return;
  }
  StopInKernel();
  if (stack_.frames.back().IsIn(step.code)) return;
  Join(step, untraced_callers_);
  Join(step, *step.code);
}

// To an address that no open call would return to.
void ShadowStack::ReturnInKernel(const CallStep& step) {
  std::vector<Frame>& frames = stack_.frames;
  if (frames.empty()) {
    Reveal(step);
    return;
  }
  if (step.far() && frames.back().running == step.code) return;  // iret_to_self(), to serialize.

  const std::size_t call = InnermostCall();
  if (call > 1 && frames[call - 1].routine == &untraced_callers_) {
    const bool back = frames[call - 2].IsIn(step.code);
    PopTo(back ? call - 1 : call);
    if (!back) Join(step, *step.code);
  } else if (frames[call].kind == Kind::kEntry) {
    PopTo(call);
    Jump(step);  // To a caller from before the trace, or where fixup_exception() sends a fault.
  } else if (step.at_start) {
    Jump(step);  // To the trampoline of a return probe, which returns for the call in its turn.
  } else if (!Land(step)) {
    StartOver();
    Reveal(step);
  }
}

void ShadowStack::Join(const CallStep& step, const Routine& routine) {
  const bool shown = !routine.stub();
  stack_.frames.push_back({Kind::kEntry, shown, {}, &routine, &routine, &routine, step.branch.to});
  if (!shown) return;
  ++stack_.shown;
  Observer().Join(routine, now_);
}

}  // namespace auxreel
