#include <linux/hw_breakpoint.h>

#include "kernel-iface/capture/event_listing.h"
#include "proto/perfdata/tracing_data.h"
#include "tests/kernel-iface/capture/fixture_host.h"

namespace auxreel {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::Not;

class EventSyntaxTest : public test::FixtureHost {
 protected:
  // "NAME TYPE:CONFIG CPUS", after a '+' for a group's member.
  [[nodiscard]] std::vector<std::string> Resolved(const std::string& text) const {
    std::vector<std::string> lines;
    for (const EventConfig& event : PlanOf(text).events) {
      if (event.sideband) continue;
      lines.push_back(fmt::format("{}{} {}:{:x} {}", event.member ? "+" : "", event.name,
                                  event.attr.type, event.attr.config,
                                  event.cpus.empty() ? "all" : FormatCpuList(event.cpus)));
    }
    return lines;
  }
};

TEST_F(EventSyntaxTest, GenericRawAndPmuEvents) {
  AddCore();
  EXPECT_THAT(
      Resolved("cycles, cs:u,LLC-store-misses,r1a8,cpu/event=0x1c2,umask=3,name='x'/k,mem-loads"),
      ElementsAre("cycles 0:0 all", "cs:u 1:3 all", "LLC-store-misses 3:10102 all",
                  "r1a8 4:1a8 all", "x 4:1000003c2 all", "mem-loads 4:1cd all"));
  EXPECT_EQ(AttrOf("cpu/mem-loads,ldlat=30/").config1, 30U);
  EXPECT_EQ(AttrOf("cpu/event=1/").size, 128U);
  EXPECT_EQ(AttrOf("cpu/wide=1/").size, 136U);
}

TEST_F(EventSyntaxTest, Modifiers) {
  const Attr attr = AttrOf("cycles:uppDH");
  EXPECT_TRUE(attr.exclude_kernel && attr.exclude_hv && !attr.exclude_user);
  EXPECT_TRUE(attr.pinned && attr.exclude_guest && !attr.exclude_host);
  EXPECT_EQ(attr.precise_ip, 2U);
  accepts_ = [](const Attr& probe) { return probe.precise_ip <= 1; };
  EXPECT_EQ(AttrOf("cycles:P").precise_ip, 1U);
}

TEST_F(EventSyntaxTest, AGroupWithSReadsAllCountsInItsLeadersSamples) {
  const Plan plan = PlanOf("{cycles,instructions:k}:Su,cs");
  const Attr& leader = plan.events[0].attr;
  const Attr& member = plan.events[1].attr;
  EXPECT_TRUE(leader.Has(PERF_SAMPLE_READ) && (leader.read_format & PERF_FORMAT_GROUP) != 0);
  EXPECT_TRUE(leader.exclude_kernel && !member.exclude_kernel && !member.exclude_user);
  EXPECT_EQ(member.sample_period, 0U);
  EXPECT_TRUE(!leader.inherit && !member.inherit && plan.events[2].attr.inherit);
}

TEST_F(EventSyntaxTest, Breakpoints) {
  const Plan plan = PlanOf("mem:0x1000/8:w:u,mem:4096:x,mem:0x20");
  const auto breakpoint = [&](std::size_t index) {
    const Attr& attr = plan.events[index].attr;
    return std::vector<std::uint64_t>{attr.bp_addr, attr.bp_len, attr.bp_type, attr.exclude_kernel};
  };
  EXPECT_THAT(breakpoint(0), ElementsAre(0x1000, 8, HW_BREAKPOINT_W, 1));
  EXPECT_THAT(breakpoint(1), ElementsAre(0x1000, 8, HW_BREAKPOINT_X, 0));
  EXPECT_THAT(breakpoint(2), ElementsAre(0x20, 4, HW_BREAKPOINT_RW, 0));
}

TEST_F(EventSyntaxTest, TracepointsTakeWildcardsAndAFilter) {
  EXPECT_THAT(ErrorOf("sched:sched_switch"), HasSubstr("mount -t tracefs"));
  AddTracepoints();
  filter_ = "common_pid > 1";
  EXPECT_THAT(Resolved("sch?d:*"),
              ElementsAre("sched:sched_switch 2:65 all", "sched:sched_wakeup 2:66 all"));
  const Plan plan = PlanOf("sched:*");
  EXPECT_EQ(plan.events[1].filter, filter_);
  EXPECT_TRUE(plan.events[1].attr.Has(PERF_SAMPLE_RAW) && !plan.events[1].attr.freq);
  EXPECT_EQ(TracepointName(*ParseTracingData(plan.tracing_data), 102), "sched:sched_wakeup");
  EXPECT_THAT(ErrorOf("cycles"), HasSubstr("takes no filter"));
}

TEST_F(EventSyntaxTest, AHybridCpuGetsAnEventForEachCoreType) {
  AddHybridCores();
  AddPt();
  EXPECT_THAT(
      Resolved("cycles:u,cpu-clock,r3c"),
      ElementsAre("cpu_atom/cycles/u 0:a00000000 2-3", "cpu_core/cycles/u 0:400000000 0-1",
                  "cpu-clock 1:0 all", "cpu_atom/r3c/ 10:3c 2-3", "cpu_core/r3c/ 4:3c 0-1"));
  EXPECT_THAT(Resolved("{cs,branches}"),
              ElementsAre("cs 1:3 2-3", "+cpu_atom/branches/ 0:a00000004 2-3", "cs 1:3 0-1",
                          "+cpu_core/branches/ 0:400000004 0-1"));
  EXPECT_THAT(Resolved("cpu_atom/cycles/"), ElementsAre("cpu_atom/cycles/ 0:a00000000 2-3"));
  EXPECT_THAT(Resolved("{intel_pt//,cycles}"),
              ElementsAre("intel_pt// 8:300e601 all", "+cpu_atom/cycles/ 0:a00000000 2-3",
                          "+cpu_core/cycles/ 0:400000000 0-1"));
}

TEST_F(EventSyntaxTest, PtStartsFromPerfsDefaults) {
  AddPt();
  EXPECT_EQ(AttrOf("intel_pt//u").config, 0x300e601U);
  EXPECT_EQ(AttrOf("intel_pt/cyc,mtc=0,mtc_period=0,psb_period=5/").config, 0x5002403U);
  AddPmu("intel_pt", {{"caps/mtc_periods", "240"}, {"caps/psb_periods", "3"}});
  EXPECT_EQ(AttrOf("intel_pt//").config, 0x101a601U);
  AddPmu("intel_pt", {{"caps/mtc", "0"}, {"caps/psb_cyc", "0"}});
  EXPECT_EQ(AttrOf("intel_pt//").config, 0x2401U);
}

TEST_F(EventSyntaxTest, MistakesAreNamed) {
  EXPECT_THAT(ErrorOf("intel_pt//u"), AllOf(HasSubstr("no Intel PT"), HasSubstr("--emulate")));
  AddCore();
  AddPt();
  AddTracepoints();
  for (const auto& [text, message] : std::initializer_list<std::pair<const char*, const char*>>{
           {"cylces", "Did you mean 'cycles'?"},
           {"cycles:z", "'z' is not a modifier"},
           {"cycles:pppp", "'ppp'"},
           {"sched:sched_swich", "Did you mean 'sched:sched_switch'?"},
           {"intel_pt", "Write intel_pt//u"},
           {"intel-pt//u", "Did you mean 'intel_pt'?"},
           {"intel_pt/ptw/", "cannot do 'ptw'"},
           {"intel_pt/mtc_period=4/", "It allows 0, 3, 6, 9."},
           {"intel_pt/mtc_period=16/", "from 0 to 15"},
           {"intel_pt/mtc_perod=3/", "Did you mean 'mtc_period'?"},
           {"intel_pt/cyc", "a closing '/'"},
           {"{cycles,cs", "expected '}'"},
           {"{{cycles}}", "an event's name"},
           {"cycles,", "an event's name at the end"},
           {"cycles/period=0/", "1 or more"},
           {"mem:zz", "not a breakpoint"},
           {"intel_pt//,intel_pt//", "one AUX area"},
           {"{cycles,intel_pt//}", "must lead"},
           {"cycles/aux-output/", "{intel_pt//u,cycles/aux-output/}"},
       }) {
    EXPECT_THAT(ErrorOf(text), HasSubstr(message)) << text;
  }
}

TEST_F(EventSyntaxTest, TooManyEventsAreRefused) {
  std::string list = "cs";
  for (std::size_t count = 0; count < kMaxEvents; ++count) list += ",cs";
  EXPECT_THAT(ErrorOf(list), HasSubstr("at most 4096"));
}

TEST_F(EventSyntaxTest, AllThatIsListedCanBeNamed) {
  AddCore();
  AddPt();
  AddTracepoints();
  accepts_ = [](const Attr& attr) { return attr.type != PERF_TYPE_HW_CACHE; };
  const std::vector<ListedEvent> events = ListEvents(MakeHost());
  for (const ListedEvent& event : events) {
    if (event.name == "rNNNN") continue;
    EXPECT_EQ(ErrorOf(event.name), "no error");
  }
  for (const char* name : {"cycles", "cpu/mem-loads/", "intel_pt//", "power:cpu_idle"}) {
    EXPECT_THAT(events, Contains(Field(&ListedEvent::name, name)));
  }
  EXPECT_THAT(events, Not(Contains(Field(&ListedEvent::kind, "cache"))));
}

}  // namespace
}  // namespace auxreel
