#include "kernel-iface/capture/plan.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "kernel-iface/capture/plan_steps.h"
#include "kernel-iface/capture/target.h"

namespace auxreel {
namespace {

bool HasPresets(const CaptureSpec& spec) { return spec.sched || spec.power || spec.io; }

Result<Scope> ScopeOf(const CaptureSpec& spec) {
  const bool tasks = !spec.pids.empty() || !spec.tids.empty();
  const bool cgroup = !spec.cgroup.empty() || !spec.unit.empty();
  if ((tasks && (spec.all_cpus || cgroup)) || (!spec.cgroup.empty() && !spec.unit.empty())) {
    return Fail(ErrorKind::kUsage,
                "two kinds of target are named.\nGive one of -p or -t, -a, --cgroup and --unit.");
  }
  const bool cpus = spec.all_cpus || cgroup || !spec.cpus.empty();
  if (!tasks && !cpus && spec.command.empty() && !HasPresets(spec)) {
    return Fail(
        ErrorKind::kUsage,
        "there is nothing to record.\n"
        "Name a target: -p PID, -t TID, -a, -C CPUS, --cgroup PATH, --unit NAME, or -- CMD.");
  }
  const bool own_tasks = TargetsTasks(spec);
  if (!spec.per_thread) return own_tasks ? Scope::kTasks : Scope::kCpus;
  if (own_tasks && !cpus && !spec.power) return Scope::kThreads;
  return Fail(ErrorKind::kUsage,
              "--per-thread cannot record CPUs.\nUse it with a command, -p or -t, and without -a, "
              "-C, --cgroup, --unit and --power.");
}

class Planner {
 public:
  Planner(CaptureSpec spec, const KernelSourceOptions& options, const Host& host, bool wakeups)
      : spec_(std::move(spec)), options_(options), host_(host), wakeups_(wakeups) {}

  Result<Plan> Make() && {
    AUXREEL_ASSIGN(plan_.scope, ScopeOf(spec_));
    if (options_.user_only) AUXREEL_TRY(CheckUserOnly(spec_, plan_.scope));
    AUXREEL_TRY(ChooseCpus());
    if (spec_.events.empty() && !HasPresets(spec_)) {
      Notice(ChooseDefaultEvent(host_, plan_.scope != Scope::kCpus, spec_));
    }
    for (const CaptureSpec::Event& event : spec_.events) AUXREEL_TRY(AddNamed(event));
    AUXREEL_TRY(SetUpAux(spec_, host_, plan_));
    AUXREEL_TRY(AddPresets());
    for (EventConfig& event : plan_.events) AUXREEL_TRY(Configure(event));
    SetUpCountReads();
    AddSideband();
    AUXREEL_TRY(SetSharedFields());
    AUXREEL_TRY(DescribeTracepoints());
    return std::move(plan_);
  }

 private:
  void Notice(std::string text) {
    if (!text.empty() && std::ranges::count(plan_.notices, text) == 0) {
      plan_.notices.push_back(std::move(text));
    }
  }

  Result<> ChooseCpus() {
    if (host_.present_cpus.empty()) {
      return Fail("{} lists no CPUs.\nMount sysfs there.", host_.sysfs);
    }
    if (spec_.cpus.empty()) return {};
    AUXREEL_ASSIGN(plan_.cpus, ParseCpuList(spec_.cpus));
    for (const std::int32_t cpu : plan_.cpus) {
      if (std::ranges::binary_search(host_.online_cpus, cpu)) continue;
      return Fail(
          "CPU {} {}.\nThe online CPUs are {}.", cpu,
          std::ranges::binary_search(host_.present_cpus, cpu) ? "is offline" : "does not exist",
          FormatCpuList(host_.online_cpus));
    }
    return {};
  }

  Result<> AddNamed(const CaptureSpec::Event& named) {
    AUXREEL_ASSIGN(std::vector<EventConfig> events, ResolveEvents(named.text, host_.catalog));
    bool filtered = false;
    for (EventConfig& event : events) {
      if (named.filter.empty() || (!event.tracepoint && !event.writes_aux)) continue;
      filtered = true;
      event.filter = named.filter;
      if (event.writes_aux) AUXREEL_TRY(ResolveAddressFilter(options_, host_, event, plan_));
    }
    if (!named.filter.empty() && !filtered) {
      return Fail(ErrorKind::kUsage,
                  "'{}' takes no filter.\nPut --filter right after a tracepoint or intel_pt.",
                  named.text);
    }
    return Add(std::move(events));
  }

  Result<> Add(Result<std::vector<EventConfig>> events) {
    AUXREEL_TRY(events);
    plan_.events.insert(plan_.events.end(), events->begin(), events->end());
    if (plan_.events.size() <= kMaxEvents) return {};
    return Fail(ErrorKind::kUsage, "a recording has at most {} events.\nName fewer.", kMaxEvents);
  }

  Result<> AddPresets() {
    // Of a process, the side-band's switch records tell most of what the tracepoints would.
    const bool tracepoints =
        host_.catalog.tracefs && host_.rights.raw_tracepoints() && !options_.user_only;
    if (spec_.sched && ((tracepoints && wakeups_) || plan_.scope == Scope::kCpus)) {
      AUXREEL_TRY(Add(SchedulerEvents(host_)));
    } else if (spec_.sched && !tracepoints) {
      Notice("switches are recorded but no wake-ups, which need tracepoints: see 'auxreel doctor'");
    }
    if (spec_.power) AUXREEL_TRY(Add(PowerEvents(host_)));
    if (spec_.io) AUXREEL_TRY(Add(IoEvents(host_)));
    return {};
  }

  Result<> Configure(EventConfig& event) {
    Attr& attr = event.attr;
    if (!event.privilege_given && !event.tracepoint &&
        (options_.user_only || !host_.rights.kernel())) {
      attr.exclude_kernel = attr.exclude_hv = 1;
      if (!options_.user_only && host_.rights.paranoid == 2) {
        Notice("recording user space only: kernel.perf_event_paranoid is 2");
      }
    }
    if (event.writes_aux) {
      attr.freq = 0;
      attr.sample_period = 1;
    } else {
      AUXREEL_TRY(ApplySampleOptions(spec_, host_, event));
    }
    // Newer kernels want the right to see kernel frames even of an event that can have none.
    if (attr.exclude_kernel && attr.Has(PERF_SAMPLE_CALLCHAIN)) attr.exclude_callchain_kernel = 1;
    if (attr.freq && attr.sample_freq > host_.max_sample_rate) {
      attr.sample_freq = host_.max_sample_rate;
      Notice(fmt::format("sampling at {} Hz, which is kernel.perf_event_max_sample_rate",
                         host_.max_sample_rate));
    }
    if (options_.user_only) return RestrictToUserSpace(host_, event);
    return {};
  }

  // With :S, one event of a group samples, and reads the counts of all.
  void SetUpCountReads() {
    auto& events = plan_.events;
    for (auto leader = events.begin(); leader != events.end();) {
      const auto end =
          std::find_if_not(leader + 1, events.end(), std::mem_fn(&EventConfig::member));
      const std::span group(std::exchange(leader, end), end);
      const auto sampler = std::ranges::find(group, false, &EventConfig::writes_aux);
      if (sampler == group.end() || !sampler->reads_counts) continue;
      sampler->attr.sample_type |= PERF_SAMPLE_READ;
      if (group.size() > 1) sampler->attr.read_format |= PERF_FORMAT_GROUP;
      for (EventConfig& event : group) {
        event.inherit = false;
        if (&event == &*sampler || event.writes_aux) continue;
        // Readers make a sample of each member from the sampler's record, by the member's attr.
        Attr& attr = event.attr;
        attr.freq = 0;
        attr.sample_period = 0;
        attr.sample_type |=
            sampler->attr.sample_type & ~std::uint64_t{PERF_SAMPLE_AUX | PERF_SAMPLE_BRANCH_STACK};
        attr.read_format = sampler->attr.read_format;
      }
      if (plan_.scope == Scope::kTasks)
        Notice("events with :S do not follow new threads and children");
    }
  }

  // Whether the kernel knows an optional bit of the attr.
  bool Knows(void (*set)(Attr&)) const {
    Attr probe = DummyAttr();
    set(probe);
    return host_.accepts(probe);
  }

  Attr& AddDummy(EventConfig event) {
    event.attr = DummyAttr();
    event.name = "dummy:u";
    event.sideband = true;
    return plan_.events.emplace_back(std::move(event)).attr;
  }

  void AddSideband() {
    const bool kernel = plan_.sees_kernel();
    const bool data_maps = plan_.wants_data_maps();
    const bool traces_kernel = plan_.pt && !plan_.events.front().attr.exclude_kernel;
    const bool switches = plan_.pt || (spec_.sched && plan_.scope != Scope::kCpus);
    const bool narrowed =
        !plan_.cpus.empty() || (!spec_.tids.empty() && plan_.scope == Scope::kTasks);
    const bool watch_kernel =
        traces_kernel && plan_.scope != Scope::kThreads && host_.rights.cpu_wide();

    // A library that is loaded on another CPU, or by another thread, may run on ours.
    Attr& tasks = AddDummy({.everywhere = narrowed});
    tasks.mmap = tasks.mmap2 = tasks.comm = tasks.comm_exec = tasks.task = 1;
    tasks.mmap_data = data_maps;
    tasks.build_id = Knows([](Attr& attr) { attr.build_id = 1; });
    tasks.ksymbol = tasks.bpf_event = kernel && !watch_kernel;
    if (switches) (narrowed ? AddDummy({}) : tasks).context_switch = 1;

    // Any task can change the kernel's code.
    if (watch_kernel) {
      Attr& code = AddDummy({.everywhere = true, .cpu_wide = true});
      code.ksymbol = code.bpf_event = 1;
      code.text_poke = Knows([](Attr& attr) { attr.text_poke = 1; });
    }
  }

  Result<> SetSharedFields() {
    if (spec_.watermark && spec_.wakeup_events) {
      return Fail(
          ErrorKind::kUsage,
          "a watermark and a count of wake-up events exclude each other.\nGive one of them.");
    }
    const bool counts_lost = Knows([](Attr& attr) { attr.read_format = PERF_FORMAT_LOST; });
    const bool own_command =
        plan_.scope != Scope::kCpus && spec_.pids.empty() && spec_.tids.empty();
    bool leader_inherits = false;
    for (EventConfig& event : plan_.events) {
      Attr& attr = event.attr;
      attr.sample_type |= PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
                          PERF_SAMPLE_TIME | PERF_SAMPLE_CPU;
      attr.sample_id_all = 1;
      attr.read_format |= PERF_FORMAT_ID | (counts_lost ? std::uint64_t{PERF_FORMAT_LOST} : 0);
      // TraceWriters compares these times.
      if (plan_.has_aux()) attr.read_format |= PERF_FORMAT_TOTAL_TIME_RUNNING;
      const bool on_tasks = plan_.scope != Scope::kCpus && !event.cpu_wide;
      attr.disabled = !event.member;
      attr.enable_on_exec = !event.member && on_tasks && own_command;
      if (!event.member)
        leader_inherits = on_tasks && plan_.scope == Scope::kTasks && event.inherit.value_or(true);
      attr.inherit = leader_inherits;
      attr.watermark = spec_.watermark.has_value();
      attr.wakeup_events = static_cast<std::uint32_t>(std::min<std::uint64_t>(
          spec_.watermark.value_or(spec_.wakeup_events.value_or(0)), INT32_MAX));

      // The drain must be able to read the clock, to set the watermarks.
      attr.use_clockid = !plan_.pt || !plan_.pt->time;
      if (attr.use_clockid) attr.clockid = CLOCK_MONOTONIC;
    }
    return {};
  }

  Result<> DescribeTracepoints() {
    std::vector<KernelTracepoint> tracepoints;
    for (const EventConfig& event : plan_.events) {
      if (event.tracepoint) tracepoints.push_back(*event.tracepoint);
    }
    if (tracepoints.empty()) return {};
    AUXREEL_ASSIGN(plan_.tracing_data, host_.catalog.tracefs->Describe(tracepoints));
    return {};
  }

  CaptureSpec spec_;
  const KernelSourceOptions& options_;
  const Host& host_;
  bool wakeups_;
  Plan plan_;
};

// Whatever the limit: each event also takes over a kilobyte of the kernel's memory, and a call to
// another CPU to open, to enable and to close.
constexpr std::uint64_t kMaxEventsOpen = 1 << 17;

}  // namespace

bool Plan::sees_kernel() const {
  return std::ranges::any_of(events,
                             [](const EventConfig& event) { return !event.attr.exclude_kernel; });
}

bool Plan::wants_data_maps() const {
  return std::ranges::any_of(events, [](const EventConfig& event) {
    return event.attr.Has(PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_STACK_USER);
  });
}

bool TargetsTasks(const CaptureSpec& spec) {
  const bool cpus =
      spec.all_cpus || !spec.cgroup.empty() || !spec.unit.empty() || !spec.cpus.empty();
  return !spec.pids.empty() || !spec.tids.empty() || (!cpus && !spec.command.empty());
}

Result<Plan> MakePlan(CaptureSpec spec, const KernelSourceOptions& options, const Host& host,
                      bool wakeups) {
  return Planner(std::move(spec), options, host, wakeups).Make();
}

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
  const std::uint64_t budget =
      std::min({host.rights.descriptor_limit / 4 * 3, kMaxEventsOpen,
                options.descriptors ? options.descriptors->left() : kUnlimited});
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
  const char* remedy = options.descriptors
                           ? "Use -t or fewer events, or stop another recording of yours."
                           : "Use --unit, --cgroup, -t or fewer events, or raise the hard limit "
                             "(ulimit -Hn; LimitNOFILE= in the unit).";
  return Failure(Error{.message = cause + ".\n" + remedy, .errnum = EMFILE});
}

}  // namespace auxreel
