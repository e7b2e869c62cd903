// The stacks and states that the views make of trace with the kernel in it. This guest has the
// kernel's default mitigations, so its calls go through retpolines and return thunks.

#include <algorithm>
#include <cstdint>
#include <map>

#include "proto/wire/value.h"
#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

using ::testing::EndsWith;
using ::testing::IsEmpty;
using ::testing::Not;

using Stack = std::vector<std::string_view>;  // Innermost first.

constexpr std::uint64_t kSecond = 1'000'000'000;

// One event's `tree` in the JSON of `report --tree`, which must outlive it.
class Tree {
 public:
  explicit Tree(const Value& event) {
    std::vector<const Value*> path;
    for (const Value& row : event["tree"].items) {
      path.resize(row["depth"].number());
      if (!path.empty()) callers_[&row] = path.back();
      path.push_back(&row);
      rows_[row["name"].text].push_back(&row);
    }
  }

  std::vector<const Value*>& RowsOf(std::string_view function) { return rows_[function]; }

  // Without the thread's name.
  [[nodiscard]] Stack StackOf(const Value* row) const {
    Stack stack;
    for (; callers_.contains(row); row = callers_.at(row)) stack.push_back((*row)["name"].text);
    return stack;
  }

  // A trace also has the callers that were left by a tail call, which no unwinder can find.
  bool Has(const Stack& unwound) {
    return std::ranges::any_of(RowsOf(unwound.front()), [&](const Value* row) {
      std::size_t found = 0;
      for (const std::string_view name : StackOf(row)) {
        if (found < unwound.size() && name == unwound[found]) ++found;
      }
      return found == unwound.size();
    });
  }

 private:
  std::map<const Value*, const Value*> callers_;
  std::map<std::string_view, std::vector<const Value*>> rows_;
};

// From the outermost entry into the kernel on, and without what a trace's stacks leave out.
Stack KernelCallsOf(Stack stack) {
  while (!stack.empty() && stack.back() != "do_syscall_64" && !stack.back().starts_with("asm_")) {
    stack.pop_back();
  }
  std::erase_if(stack, [](std::string_view name) {
    return name.starts_with("__SCT__") || name.ends_with(".cold") ||
           name.find("_thunk") != std::string_view::npos;
  });
  return stack;
}

void ExpectThreeSleepsOfASecond(Tree& trace, const Value& coverage) {
  std::uint64_t calls = 0;
  std::uint64_t running = 0;
  for (const Value* row : trace.RowsOf("nap")) {
    calls += (*row)["calls"].number();
    running += (*row)["total"].number();
  }
  EXPECT_EQ(calls, 3);
  EXPECT_LT(running, kSecond);
  EXPECT_GT(coverage["blocked_ns"].number(), 2 * kSecond);
  EXPECT_LT(coverage["untraced_ns"].number(), kSecond);

  // The threads share a CPU, and each sleeps under its own callers.
  EXPECT_TRUE(trace.Has({"__schedule", "do_nanosleep", "nap", "main"}));
  EXPECT_TRUE(trace.Has({"__schedule", "do_nanosleep", "nap", "start_thread"}));
}

void ExpectTheStacksOfTheKernelsUnwinder(Tree& trace, const Value& sampled) {
  const Tree samples(sampled);
  int compared = 0;
  for (const Value& row : sampled["tree"].items) {
    const Stack unwound = KernelCallsOf(samples.StackOf(&row));
    if (row["samples"].number() == 0 || unwound.empty()) continue;
    ++compared;
    EXPECT_TRUE(trace.Has(unwound)) << testing::PrintToString(unwound);
  }
  EXPECT_GT(compared, 3);
}

// The parameter is the target.
class KernelStacksTest : public GuestTest, public testing::WithParamInterface<const char*> {};

TEST_P(KernelStacksTest, AreWholeAndASleepIsBlocked) {
  Run(
      fmt::format("auxreel capture {} -e intel_pt// --aux-size 16M -e cpu-clock:k -F 100 -g -- "
                  "workload cpu=0 threads=2 bursts=5 getppid=1000 signal nap=1000",
                  GetParam()));
  const Value report =
      ParseJson(Run("auxreel report perf.data --comm workload --tree --format json")).value();
  ASSERT_EQ(ToJson(report["coverage"]["gaps"]), "{}");
  Tree trace(report["events"].items.at(0));
  ExpectThreeSleepsOfASecond(trace, report["coverage"]);
  ExpectTheStacksOfTheKernelsUnwinder(trace, report["events"].items.at(1));

  // The kernel calls it through a pointer.
  EXPECT_THAT(trace.RowsOf("hrtimer_interrupt"), Not(IsEmpty()));
  for (const Value* row : trace.RowsOf("hrtimer_interrupt")) {
    EXPECT_THAT(trace.StackOf(row).at(1), EndsWith("apic_timer_interrupt"));
  }
  EXPECT_THAT(trace.RowsOf("__x86_indirect_thunk_rax"), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(OfTasksAndOfCpus, KernelStacksTest, testing::Values("", "-a"));

}  // namespace
}  // namespace auxreel::test
