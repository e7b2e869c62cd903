// Stock perf decodes our captures to the true path, and we decode its.

#include "tests/vm/support/guest_test.h"

namespace auxreel::test {
namespace {

constexpr std::string_view kWorkload = "workload cpu=0 work=300 signal cpu=1 work=400 bursts=2";
constexpr std::size_t kSteps = 800;

struct Mode {
  const char* name;
  const char* options;  // For both recorders.
  const char* our_options = "";
  const char* perfs_options = "";
  std::size_t steps = kSteps;  // That are traced as calls.
  decltype(&IsWholePath) holds = IsWholePath;
};

void PrintTo(const Mode& mode, std::ostream* out) { *out << mode.name; }

class StockPerfTest : public GuestTest, public testing::WithParamInterface<Mode> {
 protected:
  static bool Has(std::string_view option) {
    return std::string_view(GetParam().options).starts_with(option);
  }

  static Paths Truth() { return Has("--per-thread") ? TruePathAcrossCpus() : TruePaths(); }

  static void ExpectWeDecode(const std::string& file) {
    const Paths decoded = DecodeByUs(file).by_cpu;
    EXPECT_TRUE(GetParam().holds(decoded, Truth())) << file;
    EXPECT_EQ(CountSteps(decoded), GetParam().steps) << file;
  }
};

TEST_P(StockPerfTest, EachDecodesTheOthersCapture) {
  const Mode& mode = GetParam();
  Run(fmt::format("taskset -c 0 auxreel capture {} {} -- {}", mode.options, mode.our_options,
                  kWorkload));
  ExpectWeDecode("perf.data");

  // The recorder's own work on CPU 0 would take perf minutes to print.
  Paths truth = Truth();
  if (Has("-a")) truth.erase(0);
  EXPECT_TRUE(mode.holds(DecodeByPerf("perf.data", Has("-a") ? "-C 1" : "").by_cpu, truth));

  // With -C, perf misses the maps of a program that starts on another CPU.
  ResetTruePath();
  Run(fmt::format("taskset -c 1 perf record -B -N --no-bpf-event -o theirs.data {} {} -- {}",
                  mode.options, mode.perfs_options, kWorkload));
  ExpectWeDecode("theirs.data");
}

INSTANTIATE_TEST_SUITE_P(
    , StockPerfTest,
    testing::Values(
        Mode{.name = "Default", .options = "", .perfs_options = "-e intel_pt//u"},
        Mode{.name = "PerThread", .options = "--per-thread -e intel_pt/cyc/u"},
        Mode{.name = "AllCpus", .options = "-a -e intel_pt//u", .our_options = "--no-code"},
        Mode{.name = "OneCpu",
             .options = "-C 1 -e intel_pt//u",
             .our_options = "--no-code",
             .steps = 500},
        Mode{.name = "Snapshot",
             .options = "-e intel_pt//u",
             .our_options = "--snapshot",
             .perfs_options = "-Se",
             .holds = IsPieceOfPath},
        Mode{.name = "Filter",
             .options = "-e intel_pt//u --filter 'filter step / repeat @ /vm/bin/workload'"}),
    testing::PrintToStringParamName());

using StockPerfKernelTest = GuestTest;

TEST_F(StockPerfKernelTest, EachDecodesTheOthersCapture) {
  // perf reads the kernel's code when it decodes, and that changes when the last event closes.
  Process holder("exec auxreel capture -e cpu-clock -o held.data -- workload touch=up wait=done");
  Await("up");
  Run("auxreel capture -e intel_pt// --no-code -- workload work=300 signal");
  ExpectWholeCapture(300);
  const bool runs_bpf = !Run("sed -n /restrict_filesystems/p /proc/kallsyms").empty();
  if (!runs_bpf) {
    EXPECT_TRUE(IsWholePath(DecodeByPerf().by_cpu, TruePaths()));
  }

  ResetTruePath();
  Run("perf record -B -N --no-bpf-event -e intel_pt// -- workload work=300 signal");
  ExpectWholeCapture(300);
  Touch("done");
  EXPECT_EQ(holder.Wait().status, 0);
  if (runs_bpf) {
    GTEST_SKIP() << "perf's half: systemd runs a BPF program at each open(), where perf loses the "
                    "path in our capture";
  }
}

}  // namespace
}  // namespace auxreel::test
