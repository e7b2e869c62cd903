#include "recorder/options/option_table.h"

#include <gmock/gmock.h>

namespace auxreel {
namespace {

std::string RefusedIn(std::string_view parameters) {
  RecordingSpec spec;
  Arguments keys("", "");
  DeclareOptions(keys, spec, ~0U);
  EXPECT_TRUE(ApplySettings(ParseJson(parameters).value(), keys.options())) << parameters;
  return BeyondAMember(spec).value_or("");
}

TEST(OptionTable, EveryRowSaysWhetherMembersMayUseIt) {
  RecordingSpec spec;
  const std::vector<OptionRow> rows = OptionTable(spec);
  ASSERT_FALSE(rows.empty());
  for (const OptionRow& row : rows) {
    EXPECT_NE(row.members.use, MemberRight::Use::kUndecided) << row.option.names;
  }
}

TEST(OptionTable, MembersMayGoUpToEachLimit) {
  EXPECT_EQ(RefusedIn(R"({"pid":"1,2,3,4,5,6,7,8","tid":"1,2,3,4,5,6,7,8","events":["cycles"],
                          "aux_size":"16M","mmap_pages":"16M","jobs":1,"user_regs":true,
                          "all_cpus":false,"sched":false,"intr_regs":false,"cgroup":""})"),
            "");
}

TEST(OptionTable, ARefusalSaysWhatIsForAdmins) {
  for (const auto& [parameters, what] : std::vector<std::pair<std::string, std::string>>{
           {R"({"pid":"1,2,3,4,5,6,7,8,9","tid":"1,2,3,4,5,6,7,8"})", "name over 16 targets"},
           {R"({"all_cpus":true})", "record whole CPUs"},
           {R"({"cpu":0})", "record whole CPUs"},
           {R"({"cgroup":"a"})", "record a cgroup or a unit"},
           {R"({"unit":"a"})", "record a cgroup or a unit"},
           {R"({"events":")" + std::string(513, 'e') + "\"}", "name events in over 512 bytes"},
           {R"({"events":[{"event":"a","filter":"b"},"c"]})",
            "set an event's filter, which can name a file"},
           {R"({"sched":true})", "record tracepoints"},
           {R"({"power":true})", "record tracepoints"},
           {R"({"io":true})", "record tracepoints"},
           {R"({"phys_data":true})", "record physical addresses"},
           {R"({"intr_regs":""})", "record registers at the interrupt"},
           {R"({"aux_size":"32M"})", "use buffers over 16 MiB"},
           {R"({"mmap_pages":8192})", "use buffers over 16 MiB"},
           {R"({"mmap_pages":",32M"})", "use buffers over 16 MiB"},
           {R"({"jobs":2})", "decode on several threads"},
           {R"({"symfs":"/"})", "use --symfs"},
       }) {
    EXPECT_EQ(RefusedIn(parameters), what) << parameters;
  }
}

}  // namespace
}  // namespace auxreel
