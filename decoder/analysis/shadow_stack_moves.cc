// What it takes to have a ShadowStack for each goroutine, and to move them between threads.

#include <utility>

#include "decoder/analysis/shadow_stack.h"

namespace auxreel {

std::unique_ptr<ShadowStack> ShadowStack::Sibling() const { return Sibling(observers_, doubts_); }

std::unique_ptr<ShadowStack> ShadowStack::Sibling(StackObserverFactory& observers,
                                                  StackDoubts& doubts) const {
  return std::make_unique<ShadowStack>(*thread_, observers, untraced_callers_, doubts);
}

// The observers hold on to the ThreadInfo, so that goes with them.
std::unique_ptr<ShadowStack> ShadowStack::HandOver() {
  std::unique_ptr<ShadowStack> heir = Sibling();
  std::swap(heir->thread_, thread_);
  std::swap(heir->stack_, stack_);
  std::swap(heir->parked_, parked_);
  return heir;
}

void ShadowStack::MoveTo(const ThreadInfo& thread) {
  const bool renamed = thread.comm != thread_->comm;
  *thread_ = thread;
  if (!renamed) return;
  for (const Stack& stack : parked_) stack.observer->Rename();
  if (stack_.observer) stack_.observer->Rename();
}

void ShadowStack::Guess() const {
  if (stack_.observer) stack_.observer->Guess();
}

void ShadowStack::End(PerfTime time) {
  PopTo(stack_, 0, time, false);
  Cut(time);
}

// A signal handler can make it seem that the code it interrupted has called a function, as Go's
// does to preempt a goroutine. That returns to the first of the pauses below it.
std::vector<ShadowStack::OpenCall> ShadowStack::OpenCalls(std::size_t most) const {
  const std::vector<Frame>& frames = stack_.frames;
  std::vector<OpenCall> calls;
  for (std::size_t i = frames.size(); i-- > 1 && calls.size() < most;) {
    const Frame& frame = frames[i];
    if (frame.kind == Kind::kEntry) {
      while (i > 1 && frames[i - 1].paused()) --i;
    } else if (frame.kind != Kind::kCall) {
      continue;
    }
    calls.push_back({frames[i - 1].running, frame.code, frames[i].site.first});
  }
  return calls;
}

}  // namespace auxreel
