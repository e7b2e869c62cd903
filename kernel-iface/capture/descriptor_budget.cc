#include "kernel-iface/capture/descriptor_budget.h"

#include <algorithm>

#include "kernel-iface/capture/target.h"

namespace auxreel {
namespace {

// Whatever the limit: each event also takes over a kilobyte of the kernel's memory, and a call to
// another CPU to open, to enable and to close.
constexpr std::uint64_t kMaxEventsOpen = 1 << 17;

}  // namespace

std::uint64_t DescriptorsOf(const Plan& plan, const Host& host, std::uint64_t threads) {
  const std::uint64_t cpus = host.present_cpus.size();
  std::uint64_t count = 0;
  for (const EventConfig& event : plan.events) {
    const std::uint64_t places = plan.cpus.empty() || event.everywhere ? cpus : plan.cpus.size();
    if (plan.scope == Scope::kCpus || event.cpu_wide) {
      count += places;
    } else {
      count += plan.scope == Scope::kThreads ? threads : threads * places;
    }
  }
  return count;
}

Result<Plan> MakePlanThatFits(const CaptureSpec& spec, const KernelSourceOptions& options,
                              const Host& host) {
  AUXREEL_ASSIGN(Plan whole, MakePlan(spec, options, host));
  if (spec.pids.empty() && spec.tids.empty()) return whole;
  AUXREEL_ASSIGN(Target target, Target::Resolve(spec, options, whole.scope, {}, host.procfs));
  const std::uint64_t threads = target.Threads().size();

  // The rest is for the files of the code, and for other recordings.
  const std::uint64_t budget = std::min(host.rights.descriptor_limit / 4 * 3, kMaxEventsOpen);
  const std::uint64_t wanted = DescriptorsOf(whole, host, threads);
  if (wanted <= budget) return whole;
  const std::string cause =
      fmt::format("{} threads on {} CPUs would take {} descriptors, and a recording may have {}",
                  threads, host.present_cpus.size(), wanted, budget);

  for (const bool per_thread : {false, true}) {
    for (const bool wakeups : {true, false}) {
      CaptureSpec smaller = spec;
      smaller.per_thread |= per_thread;
      Result<Plan> plan = MakePlan(smaller, options, host, wakeups);
      if (!plan || DescriptorsOf(*plan, host, threads) > budget) continue;
      plan->attaches_new_threads = per_thread && !spec.per_thread && !spec.pids.empty();
      plan->notices.push_back(fmt::format(
          "{}, so{}{}; --unit and --cgroup need far fewer", cause,
          per_thread ? " each thread has a buffer of its own, and a new one is recorded late" : "",
          wakeups      ? ""
          : per_thread ? ", with no wake-ups"
                       : " wake-ups are not recorded"));
      return plan;
    }
  }
  return Failure(Error{
      .message = cause + ".\nUse --unit, --cgroup, -t or fewer events, or raise the hard limit "
                         "(ulimit -Hn; LimitNOFILE= in the unit).",
      .errnum = EMFILE});
}

}  // namespace auxreel
