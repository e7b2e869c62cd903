// Holds each fast way to a view equal to the careful one, on random branches.

#include <algorithm>
#include <deque>
#include <random>
#include <tuple>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "decoder/analysis/views/call_times.h"
#include "decoder/analysis/views/profiler.h"
#include "decoder/output/views/formats.h"
#include "decoder/pipeline/pipeline.h"
#include "tests/support/stage.h"

namespace auxreel::test {
namespace {

namespace flag = branch_flag;
using namespace std::chrono_literals;
using ::testing::Contains;
using ::testing::HasSubstr;

const std::vector<std::string> kPlainFunctions{"main", "a", "b", "c", "d"};
const std::vector<std::string> kOddFunctions{
    "a.cold", "_dl_runtime_resolve", "_setjmp", "longjmp", "swapcontext", "__x86_return_thunk"};
const std::vector<std::string> kKernelFunctions{"sys_a",    "sys_b",      "sys_c",
                                                "__SCT__a", "__schedule", "__switch_to"};

std::vector<std::string> UserFunctions() {
  std::vector<std::string> all = kPlainFunctions;
  all.insert(all.end(), kOddFunctions.begin(), kOddFunctions.end());
  return all;
}

// What one thread ran between two events of others.
struct Turn {
  std::int32_t tid = 0;
  std::vector<Branch> branches;
  bool ends_in_gap = false;
};

// Two threads that mostly call, return and loop as programs do, and now and then do anything.
class RandomThreads {
 public:
  RandomThreads(const Stage& stage, unsigned seed, bool timed)
      : stage_(stage), random_(seed), time_(timed ? 1000 : 0) {}

  std::vector<Turn> Make(int turns) {
    std::vector<Turn> all;
    for (int i = 0; i < turns; ++i) {
      const std::size_t which = random_() % threads_.size();
      Turn& turn = all.emplace_back(Stage::kPid + static_cast<std::int32_t>(which));
      for (auto left = 1 + random_() % 80; left > 0; --left)
        turn.branches.push_back(Next(threads_[which]));
      turn.ends_in_gap = OneIn(40);
      if (turn.ends_in_gap) threads_[which].tracing = false;
    }
    return all;
  }

 private:
  struct Thread {
    std::uint64_t ip = 0;
    std::vector<std::uint64_t> returns;
    bool tracing = false;
  };

  bool OneIn(unsigned count) { return random_() % count == 0; }
  std::uint64_t OneOf(const std::vector<std::string>& names) {
    return stage_.At(names[random_() % names.size()]);
  }

  [[nodiscard]] bool IsStub(std::uint64_t start) const {
    return start == stage_.At("_dl_runtime_resolve") || start == stage_.At("__SCT__a");
  }

  std::uint64_t Callee(const Thread& thread) {
    if (IsKernelAddress(thread.ip)) {
      return OneIn(30) ? OneOf(kKernelFunctions) : stage_.At(kKernelFunctions[random_() % 4]);
    }
    if (OneIn(6)) return Stage::kStripped + random_() % 4 * 0x10;
    return OneIn(6)    ? stage_.At("_dl_runtime_resolve")
           : OneIn(20) ? OneOf(kOddFunctions)
                       : OneOf(kPlainFunctions) + (OneIn(40) ? 8 : 0);
  }

  Branch Next(Thread& thread) {
    if (time_ != 0 && OneIn(12)) time_ += 1 + random_() % 200;
    const std::uint64_t function = thread.ip & ~std::uint64_t{0xff};
    Branch branch{function + random_() % 0xe0,
                  0,
                  flag::kBranch,
                  5,
                  static_cast<std::uint32_t>(1 + random_() % 20),
                  {time_}};
    const auto chance = random_() % 200;
    if (!std::exchange(thread.tracing, true)) {
      branch = {
          0,      thread.ip == 0 || OneIn(3) ? Callee(thread) : thread.ip, flag::kTraceBegin, 0, 0,
          {time_}};
    } else if ((IsStub(function) && chance < 180) || (chance >= 175 && chance < 194)) {
      branch.to = Callee(thread);
    } else if (chance < 60) {
      branch.to = function + random_() % 0x100;
    } else if (chance < 115 || (chance < 175 && thread.returns.empty())) {
      branch.flags |= flag::kCall;
      branch.to = Callee(thread);
      thread.returns.push_back(branch.from + branch.length);
    } else if (chance < 175) {
      branch.flags |= flag::kReturn;
      branch.to = thread.returns.back();
      thread.returns.pop_back();
    } else if (chance < 196) {
      if (OneIn(2)) branch.flags |= flag::kReturn;
      branch.to = OneOf(kPlainFunctions) + random_() % 3 * 5;
    } else if (chance < 198) {
      const bool enters = !IsKernelAddress(thread.ip);
      branch.flags |= flag::kSyscall | (enters ? flag::kCall : flag::kReturn);
      branch.to = enters ? stage_.At("sys_a") : OneOf(kPlainFunctions) + 5;
    } else {
      branch.flags |= flag::kTraceEnd;
      branch.length = 0;
      thread.tracing = false;
    }
    if (branch.from != 0 && branch.to != 0 && IsKernelAddress(branch.from ^ branch.to)) {
      branch.flags |= flag::kSyscall;
    }
    thread.ip = branch.to != 0 ? branch.to : branch.from;
    return branch;
  }

  const Stage& stage_;
  std::mt19937 random_;
  std::uint64_t time_;
  std::array<Thread, 2> threads_;
};

// As the decoder does when it is told where functions are.
std::vector<Turn> WithoutInnerJumps(std::vector<Turn> turns) {
  for (Turn& turn : turns) {
    std::vector<Branch> kept;
    std::uint32_t owed = 0;
    for (Branch& branch : turn.branches) {
      branch.instructions += std::exchange(owed, 0);
      const bool inner = branch.flags == flag::kBranch && (branch.from ^ branch.to) < 0x100;
      const bool goes_on = !kept.empty() && kept.back().time == branch.time &&
                           &branch != &turn.branches.back() && !IsKernelAddress(branch.to);
      if (inner && goes_on) {
        owed = branch.instructions;
      } else {
        kept.push_back(branch);
      }
    }
    turn.branches = std::move(kept);
  }
  return turns;
}

// Writes down all that it is told, a line for each stack.
class Transcript final : public AnalysisListener, public StackObserverFactory {
 public:
  Transcript(Analysis& /*analysis*/, Detail detail) : detail_(detail) {}

  std::deque<std::string> stacks;
  std::uint64_t shortcuts = 0;

 private:
  class Writer final : public StackObserver {
   public:
    explicit Writer(Transcript& view) : view_(view), text_(view.stacks.emplace_back()) {}

    void Enter(const Routine& routine, PerfTime time) override { Add('+' + routine.name, time); }
    void Join(const Routine& routine, PerfTime time) override { Add('&' + routine.name, time); }
    void Reveal(const Routine& routine, PerfTime time) override { Add('?' + routine.name, time); }
    void Leave(PerfTime time, bool cut_short) override { Add(cut_short ? "!" : "-", time); }
    void Suspend(PerfTime time) override { Add("~", time); }
    void Spend(Activity activity, PerfTime from, PerfTime to) override {
      spent_[activity] += to.ns - from.ns;
    }
    void Pass(std::span<const Branch> branches) override {
      for (const Branch& branch : branches) text_ += fmt::format("{:x} ", branch.to);
    }
    void Follow(const StackChanges& run) override {
      view_.shortcuts += run.changes.size();
      StackObserver::Follow(run);
    }

   private:
    void Add(const std::string& what, PerfTime time) {
      const Spent spent = std::exchange(spent_, {});
      text_ += fmt::format("{}/{} {}@{} ", spent[Activity::kRunning], spent.sum(), what, time.ns);
    }

    Transcript& view_;
    std::string& text_;
    Spent spent_;
  };

  std::unique_ptr<StackObserver> Observe(const ThreadInfo& /*thread*/) override {
    return std::make_unique<Writer>(*this);
  }
  [[nodiscard]] std::optional<Detail> Needs() const override { return detail_; }

  Detail detail_;
};

testing::AssertionResult Same(const std::string& found, const std::string& expected) {
  if (found == expected) return testing::AssertionSuccess();
  const auto at =
      static_cast<std::size_t>(std::ranges::mismatch(found, expected).in1 - found.begin());
  const std::size_t from = std::max<std::size_t>(at, 100) - 100;
  return testing::AssertionFailure() << "\n"
                                     << found.substr(from, 200) << "\nis not\n"
                                     << expected.substr(from, 200);
}

class FastStacks : public ::testing::TestWithParam<unsigned> {
 protected:
  FastStacks() { stage.tasks.Apply({CommRecord{Stage::kPid, Stage::kPid + 1, "app"}}); }

  Analysis& Analyze(const ViewOptions& options) {
    Analysis& analysis = analyses.emplace_back(stage.tasks, stage.symbols, ledger, options);
    return analysis;
  }

  // In runs of random lengths. Returns how many turns were read.
  std::size_t Play(Analysis& analysis, const std::vector<Turn>& turns) {
    DecodeOptions decode{.itrace = {.branches = true}};
    analysis.Configure(decode);
    analysis.OnSession(stage.session);
    std::size_t read = 0;
    for (const Turn& turn : turns) {
      if (decode.satisfied && decode.satisfied()) break;
      ++read;
      const std::int32_t cpu = turn.tid - Stage::kPid;
      for (std::span<const Branch> rest = turn.branches; !rest.empty();) {
        const auto run = rest.first(std::min<std::size_t>(rest.size(), 1 + cuts() % 50));
        analysis.OnBranches({Stage::kBranches, cpu, Stage::kPid, turn.tid, run});
        rest = rest.subspan(run.size());
      }
      if (turn.ends_in_gap) {
        analysis.OnGap(
            {.cause = GapCause::kOverflow, .cpu = cpu, .pid = Stage::kPid, .tid = turn.tid});
      }
    }
    EXPECT_TRUE(analysis.Finish(ledger));
    return read;
  }

  std::vector<Turn> Turns(bool timed = true) {
    stage.session.pt.emplace();
    return RandomThreads(stage, GetParam(), timed).Make(100);
  }

  // With the coverage as its last line.
  std::string Transcribe(const ViewOptions& options, const std::vector<Turn>& turns,
                         Detail detail = Detail::kCalls) {
    Analysis& analysis = Analyze(options);
    const auto& view = analysis.Add<Transcript>(detail);
    Play(analysis, turns);
    EXPECT_EQ(view.shortcuts > 50, !options.careful) << view.shortcuts;
    std::vector<std::string> lines(view.stacks.begin(), view.stacks.end());
    std::ranges::sort(lines);
    Coverage coverage = analysis.coverage();
    coverage.trace.branches = 1;
    lines.push_back(JsonDocument(coverage, [](JsonWriter& /*json*/) {}));
    return fmt::format("{}", fmt::join(lines, "\n"));
  }

  using Row = std::tuple<std::string, std::uint64_t, std::uint64_t, std::uint64_t>;
  static std::vector<Row> Rows(const Profile& profile, bool totals = true) {
    std::vector<Row> rows;
    for (const RoutineCost& cost : CostsByRoutine(profile)) {
      const std::uint64_t total = totals ? cost.total : cost.self;
      if (total + cost.count > 0)
        rows.emplace_back(cost.routine->name, cost.self, total, cost.count);
    }
    std::ranges::sort(rows);
    return rows;
  }

  Stage stage{UserFunctions(), kKernelFunctions};
  LossLedger ledger;
  std::deque<Analysis> analyses;
  std::mt19937 cuts{GetParam()};
};

TEST_P(FastStacks, PlainBranchesGiveWhatTheFullRulesGive) {
  for (const auto& [timed, options] : std::vector<std::pair<bool, ViewOptions>>{
           {true, {}}, {false, {}}, {true, {.from = 5us, .instructions = true}}}) {
    const std::vector<Turn> turns = Turns(timed);
    ViewOptions careful = options;
    careful.careful = true;
    const auto expected = Transcribe(careful, turns);
    EXPECT_TRUE(Same(Transcribe(options, turns), expected));
    EXPECT_TRUE(Same(Transcribe(options, WithoutInnerJumps(turns)), expected));
    EXPECT_TRUE(Same(Transcribe(options, turns, Detail::kEveryBranch),
                     Transcribe(careful, turns, Detail::kEveryBranch)));
  }
}

TEST_P(FastStacks, TotalsWithoutATreeAreThoseOfTheTree) {
  for (const Weight weight : {Weight::kCpu, Weight::kWall}) {
    Analysis& analysis = Analyze({.from = 3us, .to = 25us});
    auto& tree = analysis.Add<Profiler>();
    auto& flat = analysis.Add<Profiler>(weight);
    Play(analysis, Turns());
    const Profile expected = tree.Take(weight).at(0);
    const Profile found = flat.Take(weight).at(0);
    EXPECT_TRUE(found.flat);
    EXPECT_EQ(found.total, expected.total);
    EXPECT_EQ(Rows(found), Rows(expected));
  }
}

TEST_P(FastStacks, AWindowThatStopsReadingHasTheCostsOfOneThatReadsOn) {
  struct ReadsOn final : AnalysisListener {
    explicit ReadsOn(Analysis& /*analysis*/) {}
    [[nodiscard]] bool Awaits(PerfTime /*time*/) const override { return true; }
  };
  const std::vector<Turn> turns = Turns();
  for (const Weight weight : {Weight::kWall, Weight::kInstructions}) {
    const ViewOptions options{
        .from = 2us, .to = 6us, .instructions = weight == Weight::kInstructions};
    Analysis& stopping = Analyze(options);
    Analysis& whole = Analyze(options);
    auto& found = stopping.Add<Profiler>();
    auto& expected = whole.Add<Profiler>();
    whole.Add<ReadsOn>();
    EXPECT_LT(Play(stopping, turns), turns.size() / 2);
    EXPECT_EQ(Play(whole, turns), turns.size());
    EXPECT_EQ(Rows(found.Take(weight).at(0), false), Rows(expected.Take(weight).at(0), false));
    EXPECT_THAT(stopping.coverage().notes, Contains(HasSubstr("was read only as far")));
  }
}

TEST_P(FastStacks, WindowsOfInstructionsAddUpToTheWhole) {
  const std::vector<Turn> turns = Turns();
  const auto count = [&](ViewOptions options) {
    options.instructions = true;
    Analysis& analysis = Analyze(options);
    auto& profiler = analysis.Add<Profiler>(Weight::kInstructions);
    Play(analysis, turns);
    return profiler.Take(Weight::kInstructions).at(0).total;
  };
  const std::uint64_t first = count({.to = 10us});
  EXPECT_GT(first, 0);
  EXPECT_EQ(first + count({.from = 10us + 1ns}), count({}));
}

TEST_P(FastStacks, LatenciesNeedOnlyTheDirectCallees) {
  Analysis& analysis = Analyze({});
  const auto& all = analysis.Add<CallTimes>("a");
  const auto& direct = analysis.Add<CallTimes>("a", CallTimes::Keeps::kCallees);
  Play(analysis, Turns());
  EXPECT_EQ(LatencyJson(direct.Summarize().value()), LatencyJson(all.Summarize().value()));
}

INSTANTIATE_TEST_SUITE_P(Seeds, FastStacks, ::testing::Range(1U, 9U));

}  // namespace
}  // namespace auxreel::test
