// Shows a view the inlined calls of a trace as calls of their own. Where one is entered again after
// a piece of other code, the view hears Join(). Owned by an Analysis, on its thread.
#pragma once

#include <memory>

#include "decoder/analysis/inlined_code.h"
#include "decoder/analysis/stack_observer.h"

namespace auxreel {

// Its observers must be passed every branch. They pass them on only if the view `wants_branches`.
class InlineSplitter final : public StackObserverFactory {
 public:
  InlineSplitter(InlinedCode& code, StackObserverFactory& view, bool wants_branches)
      : code_(code), view_(view), wants_branches_(wants_branches) {}

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& thread) override;

 private:
  class Observer;

  InlinedCode& code_;
  StackObserverFactory& view_;
  const bool wants_branches_;
};

}  // namespace auxreel
