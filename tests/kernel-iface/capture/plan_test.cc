#include "kernel-iface/capture/buffer_sizes.h"
#include "kernel-iface/capture/diagnosis.h"
#include "kernel-iface/capture/open_errors.h"
#include "tests/kernel-iface/capture/fixture_host.h"

namespace auxreel {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

using PlanTest = test::FixtureHost;

TEST_F(PlanTest, TheDefaultIsPtOrElseSamplingWithANotice) {
  accepts_ = [](const Attr& attr) { return attr.type != PERF_TYPE_HARDWARE; };
  const Plan sampled = PlanOf("");
  EXPECT_EQ(sampled.events[0].name, "cpu-clock");
  EXPECT_TRUE(sampled.events[0].attr.Has(PERF_SAMPLE_STACK_USER));
  EXPECT_THAT(sampled.notices, ElementsAre(HasSubstr("--emulate")));
  spec_.call_graph = "fp";
  EXPECT_FALSE(AttrOf("").Has(PERF_SAMPLE_STACK_USER));
  EXPECT_TRUE(AttrOf("").Has(PERF_SAMPLE_CALLCHAIN));

  AddPt();
  const Plan traced = PlanOf("");
  EXPECT_EQ(traced.events[0].name, "intel_pt//u");
  EXPECT_THAT(traced.notices, IsEmpty());
  EXPECT_EQ(traced.pt->switches, SwitchSource::kPerTask);
  EXPECT_EQ(traced.pt->tsc_ctc_numerator, 200U);
  EXPECT_FALSE(traced.events[0].attr.use_clockid);
}

TEST_F(PlanTest, PtWithoutTheTscClockIsTimeless) {
  AddPt();
  tsc_time_.reset();
  EXPECT_THAT(PlanOf("").notices, ElementsAre(HasSubstr("--per-thread")));
  EXPECT_TRUE(AttrOf("").use_clockid);
}

TEST_F(PlanTest, TargetsDecideTheScope) {
  const auto scope = [&](CaptureSpec spec) {
    spec_ = std::move(spec);
    return PlanOf("cs").scope;
  };
  EXPECT_EQ(scope({.command = {"x"}}), Scope::kTasks);
  EXPECT_TRUE(AttrOf("cs").enable_on_exec);
  EXPECT_EQ(scope({.command = {"x"}, .pids = {1}}), Scope::kTasks);
  EXPECT_FALSE(AttrOf("cs").enable_on_exec);
  EXPECT_EQ(scope({.command = {"x"}, .cpus = "1"}), Scope::kCpus);
  EXPECT_EQ(scope({.tids = {1}, .per_thread = true}), Scope::kThreads);
  EXPECT_EQ(scope({.unit = "x"}), Scope::kCpus);

  for (const auto& [spec, message] : std::initializer_list<std::pair<CaptureSpec, const char*>>{
           {{}, "nothing to record"},
           {{.pids = {1}, .all_cpus = true}, "two kinds"},
           {{.all_cpus = true, .per_thread = true}, "--per-thread"},
           {{.cpus = "3-1"}, "not a list of CPUs"},
           {{.cpus = "9"}, "The online CPUs are 0-3"},
           {{.pids = {1}, .frequency = 1, .period = 1}, "-F and -c"},
           {{.pids = {1}, .call_graph = "dwarf,1M"}, "bytes of stack"},
           {{.pids = {1}, .user_regs = "ax,zz"}, "'zz' is not a register"},
           {{.pids = {1}, .snapshot = true}, "--snapshot needs Intel PT"},
           {{.pids = {1}, .events = {{"cpu-clock"}}, .aux_size = 1 << 20},
            "--aux-size needs Intel PT"},
       }) {
    spec_ = spec;
    EXPECT_THAT(ErrorOf("cs"), HasSubstr(message));
  }
}

TEST_F(PlanTest, SampleOptionsReachTheAttr) {
  spec_ = {.pids = {1},
           .period = 100,
           .call_graph = "dwarf,1001",
           .data_address = true,
           .branch_any = true,
           .weight = true,
           .transaction = true,
           .phys_data = true,
           .intr_regs = "AX,r15",
           .watermark = 4096};
  const Plan plan = PlanOf("cycles,cs/freq=99999,call-graph=no/");
  const Attr& attr = plan.events[0].attr;
  for (const std::uint64_t field :
       {PERF_SAMPLE_ADDR, PERF_SAMPLE_DATA_SRC, PERF_SAMPLE_BRANCH_STACK, PERF_SAMPLE_WEIGHT_STRUCT,
        PERF_SAMPLE_TRANSACTION, PERF_SAMPLE_PHYS_ADDR, PERF_SAMPLE_REGS_USER,
        PERF_SAMPLE_REGS_INTR}) {
    EXPECT_TRUE(attr.Has(field)) << field;
  }
  EXPECT_FALSE(attr.Has(PERF_SAMPLE_PERIOD));
  EXPECT_EQ(attr.sample_period, 100U);
  EXPECT_EQ(attr.sample_stack_user, 1008U);
  EXPECT_EQ(attr.sample_regs_intr, 0x800001U);
  EXPECT_TRUE(attr.watermark && attr.wakeup_watermark == 4096);
  EXPECT_FALSE(plan.events[1].attr.Has(PERF_SAMPLE_CALLCHAIN));
  EXPECT_EQ(plan.events[1].attr.sample_freq, 50000U);
  EXPECT_TRUE(plan.events[2].attr.mmap_data);
}

TEST_F(PlanTest, AnOlderKernelGetsNoBitsThatItLacks) {
  spec_.weight = true;
  EXPECT_TRUE(PlanOf("cs").events[1].attr.build_id);
  accepts_ = [](const Attr& attr) {
    return !attr.build_id && (attr.read_format & PERF_FORMAT_LOST) == 0 &&
           !attr.Has(PERF_SAMPLE_WEIGHT_STRUCT);
  };
  const Plan plan = PlanOf("cs");
  for (const EventConfig& event : plan.events) EXPECT_TRUE(accepts_(event.attr));
  EXPECT_TRUE(plan.events[0].attr.Has(PERF_SAMPLE_WEIGHT));
}

TEST_F(PlanTest, WithoutRightsEventsBecomeUserOnly) {
  rights_ = {};
  EXPECT_TRUE(AttrOf("cycles").exclude_kernel);
  EXPECT_THAT(PlanOf("cycles").notices, ElementsAre(HasSubstr("user space only")));
  EXPECT_FALSE(AttrOf("cycles:k").exclude_kernel);
}

TEST_F(PlanTest, UserOnlyRefusesEveryWayToAKernelAddress) {
  AddCore();
  AddPt();
  AddTracepoints();
  AddPmu("kprobe", {{"type", "9"}});
  options_.user_only = true;
  const Plan plan = PlanOf("intel_pt//,cycles/call-graph=fp/");
  for (const EventConfig& event : plan.events) {
    EXPECT_TRUE(event.attr.exclude_kernel && !event.attr.ksymbol && !event.attr.text_poke);
  }
  EXPECT_TRUE(plan.events[1].attr.exclude_callchain_kernel);
  for (const char* event :
       {"cycles:k", "intel_pt//uk", "sched:sched_switch:u", "kprobe//u", "cycles/call-graph=lbr/",
        "cycles/branch_type=any/", "mem:0xffffffff81000000:u", "{intel_pt//,cycles/aux-output/}"}) {
    EXPECT_THAT(ErrorOf(event), HasSubstr("user space only")) << event;
  }
  for (const CaptureSpec& spec : {CaptureSpec{.all_cpus = true},
                                  {.unit = "x"},
                                  {.pids = {1}, .io = true},
                                  {.pids = {1}, .phys_data = true},
                                  {.pids = {1}, .intr_regs = "ip"}}) {
    spec_ = spec;
    EXPECT_THAT(ErrorOf("cs"), HasSubstr("user space only"));
  }
  spec_ = {.pids = {1}, .sched = true};
  EXPECT_THAT(PlanOf("").tracing_data, IsEmpty());
}

TEST_F(PlanTest, Presets) {
  spec_.sched = true;
  EXPECT_TRUE(AttrOf("").context_switch);
  EXPECT_THAT(PlanOf("").notices, ElementsAre(HasSubstr("no wake-ups")));
  AddTracepoints();
  spec_ = {.sched = true, .power = true, .io = true, .frequency = 10};
  const Plan plan = PlanOf("");
  EXPECT_EQ(plan.scope, Scope::kCpus);
  std::vector<std::string> names;
  for (const EventConfig& event : plan.events) {
    names.push_back(event.name);
    EXPECT_TRUE(!event.attr.freq && event.attr.sample_period == 1);
  }
  EXPECT_THAT(names, ElementsAre("sched:sched_switch", "sched:sched_wakeup", "power:cpu_idle",
                                 "syscalls:sys_enter_read", "syscalls:sys_exit_read", "dummy:u"));
}

TEST_F(PlanTest, AuxSamplesJoinTheTracesGroup) {
  AddPt();
  spec_.aux_sample = 0;
  const Plan plan = PlanOf("branch-misses:u,intel_pt//u");
  EXPECT_TRUE(plan.overwrite_aux && !plan.pt->snapshot && plan.events[1].member);
  EXPECT_EQ(plan.events[0].attr.config, 0xe601U);
  EXPECT_EQ(plan.events[1].attr.aux_sample_size, 4096U);
  EXPECT_THAT(ErrorOf("intel_pt//u"), HasSubstr("another event"));
  spec_.aux_sample = 64 << 10;
  EXPECT_THAT(ErrorOf("intel_pt//u,cs"), HasSubstr("at most 60 KiB"));
}

TEST_F(PlanTest, AddressFilters) {
  AddPt();
  const std::string file = std::filesystem::canonical(dir_.Write("x", std::string(0x800, 'x')));
  options_.locate_symbol = [](const std::string& /*file*/, std::string_view symbol) {
    return FileRange{symbol == "main" ? 0x100U : 0x200U, 0x20};
  };
  const auto resolved = [&](const std::string& filter) {
    filter_ = filter;
    const Result<Plan> plan = TryPlan("intel_pt//u");
    return plan ? plan->pt->filter : plan.error().message;
  };
  EXPECT_EQ(resolved("filter main @ " + file), "filter 0x100/0x20@" + file);
  EXPECT_EQ(resolved("filter main / last @" + file + ", tracestop 0x10/8@" + file),
            fmt::format("filter 0x100/0x120@{0},stop 0x10/0x8@{0}", file));
  EXPECT_EQ(resolved("filter * @ " + file), "filter 0x0/0x800@" + file);
  EXPECT_THAT(resolved("filter last / main @ " + file), HasSubstr("lies before"));
  EXPECT_THAT(resolved("filter 0x10 @ " + file), HasSubstr("no size"));
  EXPECT_THAT(resolved("filter 1/1"), HasSubstr("Name the file"));
  EXPECT_THAT(resolved("filter 1/1 filter 2/1 filter 3/1"), HasSubstr("has 2 address filters"));
  EXPECT_THAT(resolved("main"), HasSubstr("cannot read"));
  filter_ = "filter 0x401000/16@" + file;
  EXPECT_THAT(PlanOf("intel_pt//u").notices, Contains(HasSubstr("never")));
  spec_ = {.all_cpus = true};
  EXPECT_THAT(resolved("filter main @ " + file), HasSubstr("only for tasks"));
}

TEST_F(PlanTest, DefaultBuffersFitTheLockLimit) {
  AddPt();
  const Plan plan = PlanOf("");
  EXPECT_EQ(ChooseBufferSizes({}, plan, 4, kUnlimited)->aux, 4U << 20);
  for (const std::size_t cpus : {1U, 2U, 64U, 256U}) {
    for (const std::uint64_t limit : {0U, 64U << 10, 8U << 20}) {
      const std::uint64_t lockable = cpus * (516 << 10) + limit;
      const std::uint64_t total = ChooseBufferSizes({}, plan, cpus, lockable)->Total(cpus);
      EXPECT_LE(total, lockable);
      EXPECT_GT(total, std::min<std::uint64_t>(lockable / 2, 4 << 20));
    }
  }
  const BufferSizes asked =
      *ChooseBufferSizes({.aux_size = 30 << 20, .ring_size = 500'000}, plan, 1, 8 << 20);
  EXPECT_EQ(LockLimitFailure(plan, asked, 1, {.lock_limit = 8 << 20}).value().message,
            "cannot map the buffers for 1 CPU: they need 32.5 MiB of locked memory and 8 MiB is "
            "allowed.\n"
            "Use --aux-size 4M, or raise the limit (ulimit -l; LimitMEMLOCK= in the unit).");
}

TEST_F(PlanTest, NotPermittedAndNoSuchHardwareAreToldApart) {
  const EventConfig cycles = PlanOf("cycles").events[0];
  const auto why = [&](int errnum, int tid) {
    return ExplainOpenFailure(errnum, cycles, tid, MakeHost()).value().message;
  };
  EXPECT_THAT(why(ENOENT, 1), AllOf(HasSubstr("no hardware counters"), HasSubstr("cpu-clock")));
  rights_ = {};
  EXPECT_THAT(why(EACCES, -1), HasSubstr("paranoid=0"));
  EXPECT_THAT(why(EACCES, 1), HasSubstr("paranoid=1"));
  accepts_ = [](const Attr& /*attr*/) { return false; };
  EXPECT_THAT(why(EPERM, 1), HasSubstr("seccomp"));
  rights_ = {.paranoid = 3, .perfmon = true};
  EXPECT_THAT(why(EACCES, 1),
              AllOf(HasSubstr("CAP_PERFMON is not enough"), HasSubstr("paranoid=2")));
}

TEST_F(PlanTest, TheDoctorSaysWhyAndWhatHelps) {
  const auto verdict = [&](const std::string& subject, CpuTraits cpu = {}) {
    const std::vector<Diagnosis> all = Diagnose(MakeHost(), cpu);
    const auto found = std::ranges::find(all, subject, &Diagnosis::subject);
    return (found->works ? "yes: " : "no: ") + found->text;
  };
  EXPECT_THAT(verdict("Intel PT"), HasSubstr("no: only Intel's"));
  EXPECT_THAT(verdict("Intel PT", {.intel = true, .virtual_machine = true}),
              HasSubstr("hypervisor"));
  EXPECT_THAT(verdict("Intel PT", {.intel = true, .has_pt = true}),
              HasSubstr("the kernel has no intel_pt"));
  EXPECT_THAT(verdict("Tracepoints"), HasSubstr("mount -t tracefs"));
  AddPt();
  EXPECT_EQ(verdict("Intel PT"), "yes: with cyc, mtc, 2 address filters");
  rights_ = {.lock_pool = 4 * (516 << 10), .lock_limit = 64 << 10, .descriptor_limit = 1024};
  EXPECT_THAT(verdict("Locked memory"),
              AllOf(HasSubstr("no: "), HasSubstr("256 KiB of trace"), HasSubstr("ulimit -l")));
  EXPECT_THAT(verdict("Descriptors"), HasSubstr("no: the hard limit of 1024"));
  EXPECT_THAT(verdict("Whole CPUs"), HasSubstr("paranoid=0"));
}

}  // namespace
}  // namespace auxreel
