#include "cli/views/slowest_call.h"

#include <algorithm>
#include <utility>

#include "base/escape.h"

namespace auxreel {

Result<Explanation> SlowestCall::Explain() const {
  AUXREEL_TRY(times_.CheckAny(*this));
  if (!times_.slowest()) {
    return Fail(
        "every complete call of {} is inside another that is not.\n"
        "'auxreel latency' shows how long they took.",
        TerminalText(times_.function()));
  }
  Explanation explanation{.function = times_.function(),
                          .calls = times_.durations().count(),
                          .slowest = *times_.slowest(),
                          .typical = times_.Typical(/*not_slowest=*/true),
                          .coverage = coverage()};
  const CallRecord none;
  const CallRecord& typical = explanation.typical != nullptr ? *explanation.typical : none;
  explanation.suspects = FindSuspects(explanation.slowest.callees, typical.callees, false);
  return explanation;
}

class OutlierFinder::Timer final : public StackObserver {
 public:
  explicit Timer(OutlierFinder& finder) : finder_(finder) {}

  void Enter(const Routine& routine, PerfTime time) override { open_.emplace_back(&routine, time); }
  void Reveal(const Routine& /*routine*/, PerfTime time) override {
    open_.emplace_back(nullptr, time);
  }
  void Spend(Activity /*activity*/, PerfTime /*from*/, PerfTime /*to*/) override {}

  void Leave(PerfTime time, bool cut_short) override {
    const auto [routine, start] = open_.back();
    open_.pop_back();
    if (routine == nullptr || cut_short || !finder_.range().Holds(start)) return;
    if (routine->id >= finder_.times_.size()) finder_.times_.resize(routine->id + 1);
    Times& times = finder_.times_[routine->id];
    ++times.calls;
    times.sum += time.ns - start.ns;
    times.longest = std::max(times.longest, time.ns - start.ns);
  }

 private:
  OutlierFinder& finder_;
  std::vector<std::pair<const Routine*, PerfTime>> open_;
};

std::unique_ptr<StackObserver> OutlierFinder::Observe(const ThreadInfo& /*thread*/) {
  return std::make_unique<Timer>(*this);
}

Result<std::string> OutlierFinder::Function() const {
  // With fewer, there is no telling what is typical.
  constexpr std::uint64_t kLeastCalls = 10;
  const auto excess = [](const Times& times) {
    if (times.calls < kLeastCalls) return std::uint64_t{0};
    return times.longest - (times.sum - times.longest) / (times.calls - 1);
  };
  const auto worst = std::ranges::max_element(times_, {}, excess);
  if (worst != times_.end() && excess(*worst) > 0) {
    return routines()[static_cast<std::size_t>(worst - times_.begin())].name;
  }
  if (coverage().trace.branches > 0) {
    return Fail(
        "no function is called often enough to have a typical call.\nName one with --func.");
  }
  return Fail(
      "the recording has no trace and is not a snapshot, so it shows no single call.\n"
      "Record with -e intel_pt//u or --emulate, or catch a slow call with 'auxreel watch'.");
}

}  // namespace auxreel
