#include <array>

#include "kernel-iface/capture/plan_steps.h"
#include "kernel-iface/pmu/intel_pt.h"

namespace auxreel {
namespace {

constexpr std::array kIoCalls{"read",     "pread64",   "readv",    "preadv",     "write",
                              "pwrite64", "writev",    "pwritev",  "sync",       "sync_file_range",
                              "fsync",    "fdatasync", "msync",    "recvfrom",   "recvmsg",
                              "recvmmsg", "sendto",    "sendmsg",  "sendmmsg",   "poll",
                              "ppoll",    "select",    "pselect6", "epoll_wait", "epoll_pwait"};

Result<std::vector<EventConfig>> EveryHitOf(const std::vector<KernelTracepoint>& tracepoints,
                                            std::string_view option, const Host& host) {
  const auto& tracefs = host.catalog.tracefs;
  if (!tracefs) return WithContext(tracefs.error(), std::string(option));
  std::vector<EventConfig> events;
  for (const KernelTracepoint& tracepoint : tracepoints) {
    if (auto event = MakeTracepointEvent(*tracefs, tracepoint)) {
      event->attr.sample_period = 1;
      events.push_back(*std::move(event));
    }
  }
  if (!events.empty()) return events;
  return Fail("{} needs tracepoints such as {}, and this kernel shows none.\nSee 'auxreel list'.",
              option, tracepoints.front().FullName());
}

}  // namespace

Result<std::vector<EventConfig>> SchedulerEvents(const Host& host) {
  return EveryHitOf(
      {{"sched", "sched_switch"}, {"sched", "sched_wakeup"}, {"sched", "sched_wakeup_new"}},
      "--sched", host);
}

Result<std::vector<EventConfig>> PowerEvents(const Host& host) {
  AUXREEL_ASSIGN(auto events,
                 EveryHitOf({{"power", "cpu_idle"}, {"power", "cpu_frequency"}}, "--power", host));
  for (EventConfig& event : events) event.cpu_wide = true;
  return events;
}

Result<std::vector<EventConfig>> IoEvents(const Host& host) {
  std::vector<KernelTracepoint> tracepoints;
  for (const char* call : kIoCalls) {
    tracepoints.push_back({"syscalls", fmt::format("sys_enter_{}", call)});
    tracepoints.push_back({"syscalls", fmt::format("sys_exit_{}", call)});
  }
  AUXREEL_ASSIGN(auto events, EveryHitOf(tracepoints, "--io", host));
  for (EventConfig& event : events) event.others_only = true;
  return events;
}

std::string ChooseDefaultEvent(const Host& host, bool task_target, CaptureSpec& spec) {
  if (host.catalog.pmus.Find(kIntelPt) != nullptr) {
    spec.events = {{"intel_pt//u"}};
    return {};
  }
  Attr cycles = DummyAttr();
  cycles.type = PERF_TYPE_HARDWARE;
  cycles.config = PERF_COUNT_HW_CPU_CYCLES;
  cycles.sample_period = 1'000'000;
  spec.aux_size.reset();  // It is for hosts whose default is PT.
  spec.events = {{host.accepts(cycles) ? "cycles" : "cpu-clock"}};

  // Most of a distribution's programs have no frame pointers. A copy of the stack is large, though:
  // it gets a lower rate, and is not taken of a whole host.
  if (spec.call_graph.empty()) {
    spec.call_graph = task_target ? "dwarf" : "fp";
    if (task_target && !spec.period && !spec.frequency) spec.frequency = 999;
  }
  return fmt::format(
      "this host has no Intel PT: sampling {} with call chains instead (for exact calls, use "
      "'auxreel capture --emulate -- CMD')",
      spec.events.front().text);
}

}  // namespace auxreel
