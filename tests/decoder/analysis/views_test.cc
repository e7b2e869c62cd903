#include <csignal>
#include <functional>
#include <random>

#include <gmock/gmock.h>

#include "decoder/analysis/views/outlier_finder.h"
#include "decoder/analysis/views/trigger_window.h"
#include "decoder/output/views/formats.h"
#include "tests/support/stage.h"

namespace auxreel::test {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::vector<std::string> Names(const std::vector<const Routine*>& routines) {
  std::vector<std::string> names;
  names.reserve(routines.size());
  for (const Routine* routine : routines) names.push_back(routine->name);
  return names;
}

class Views : public ::testing::Test {
 protected:
  // Starts a new analysis, with one view.
  template <typename V, typename... More>
  V& Make(More&&... more) {
    analysis = std::make_unique<Analysis>(stage.tasks, stage.symbols, ledger, options);
    return analysis->Add<V>(std::forward<More>(more)...);
  }

  std::string Folded(Profiler& profiler, Weight weight) const {
    EXPECT_TRUE(analysis->Finish(ledger));
    MemorySink sink;
    EXPECT_TRUE(WriteFolded(profiler.Take(weight).at(0), sink));
    return sink.text();
  }

  // request > parse > work, and request > lookup, in which `slow` happens.
  static void Request(Walk& walk, const std::function<void()>& slow = [] {}) {
    walk.Call("request").Call("parse").Call("work").Return().Return().Call("lookup");
    slow();
    walk.Return().Return();
  }

  // The first slow path of 20 requests, of which one is slow.
  SlowPath Blame(const CallTimes& view, const std::function<void(Walk&)>& slow) {
    Walk walk(stage, *analysis);
    walk.Begin("main").Jump("main", 8);
    for (int i = 0; i < 20; ++i) {
      Request(walk, [&] {
        walk.Call("work").Return();
        if (i == 12) slow(walk);
      });
    }
    EXPECT_TRUE(analysis->Finish(ledger));
    return view.ExplainSlowest().value().slow_paths.at(0);
  }

  Stage stage{
      {"main", "request", "parse", "lookup", "work", "reindex", "read", "lock", "epoll_wait"}};
  LossLedger ledger;
  ViewOptions options;
  std::unique_ptr<Analysis> analysis;
};

TEST(Histogram, PercentilesAreWithinHalfAPercent) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  std::vector<std::uint64_t> values(10'000);
  Histogram histogram;
  for (std::uint64_t& value : values) histogram.Add(value = random() >> (20 + random() % 44));
  std::ranges::sort(values);
  for (const std::size_t percent : {1U, 50U, 90U, 99U}) {
    const auto exact = static_cast<double>(values[100 * percent - 1]);
    EXPECT_NEAR(static_cast<double>(histogram.Percentile(static_cast<double>(percent))), exact,
                exact / 250);
  }
  EXPECT_EQ(histogram.min(), values.front());
  EXPECT_EQ(histogram.max(), values.back());
}

TEST_F(Views, RecursionCountsOnceInATotal) {
  auto& profiler = Make<Profiler>();
  Walk(stage, *analysis).Begin("main").Jump("main", 8).Call("work").Call("work").Return().Return();
  ASSERT_TRUE(analysis->Finish(ledger));
  const RoutineCost work = CostsByRoutine(profiler.Take(Weight::kCpu).at(0)).at(1);
  EXPECT_EQ(std::tuple(work.routine->name, work.count, work.self, work.total),
            std::tuple("work", 2, 30, 30));
}

TEST_F(Views, SeveralViewsShareOneAnalysis) {
  auto& profiler = Make<Profiler>();
  auto& times = analysis->Add<CallTimes>("parse");
  Walk(stage, *analysis).Begin("main").Jump("main", 8).Call("parse").Call("work").Return().Return();
  EXPECT_EQ(Folded(profiler, Weight::kCount),
            "app;main 1\napp;main;parse 1\napp;main;parse;work 1\n");
  EXPECT_EQ(times.Summarize().value().durations.max(), 30);
}

TEST_F(Views, WeightsAndSelections) {
  const auto folded = [&](Weight weight) {
    auto& profiler = Make<Profiler>();
    Walk walk(stage, *analysis);
    walk.Begin("work", 8).Jump("work", 16).ReturnTo("main", 8).Call("parse").Syscall().Wait(100);
    walk.Continue().Return();
    return Folded(profiler, weight);
  };
  EXPECT_EQ(folded(Weight::kCpu), "app;main 10\napp;main;parse 20\napp;main;work 20\n");
  EXPECT_EQ(folded(Weight::kWall), "app;main 10\napp;main;parse 130\napp;main;work 20\n");
  EXPECT_EQ(folded(Weight::kCount), "app;main;parse 1\n");
  options = {.from = 15ns, .to = 25ns};
  EXPECT_EQ(folded(Weight::kCpu), "app;main 5\napp;main;work 5\n");
  options = {.code = {.symbols = {"pa*"}}};
  EXPECT_EQ(folded(Weight::kCpu), "app;main;parse 20\n");
}

TEST_F(Views, WhatAThreadDidStaysUnderTheNameThatItHadThen) {
  auto& profiler = Make<Profiler>();
  Walk walk(stage, *analysis);
  walk.Begin("request", 8).Jump("request", 16).Call("parse").Return();
  analysis->OnSideband({{CommRecord{Stage::kPid, Stage::kPid, "later"}}});
  walk.Call("lookup").Return().ReturnTo("main", 8);
  EXPECT_EQ(Folded(profiler, Weight::kCount),
            "app;main;request;parse 1\nlater;main;request;lookup 1\n");
}

TEST_F(Views, AThreadThatIsSelectedByNameCostsNothingUnderItsOtherNames) {
  options.threads.comms = {"app"};
  auto& profiler = Make<Profiler>();
  Walk walk(stage, *analysis);
  const auto rename = [&](std::string_view name) {
    walk.Syscall();
    const Sideband record{CommRecord{Stage::kPid, Stage::kPid, name}, {.time = {walk.time + 1}}};
    stage.tasks.Apply(record);
    analysis->OnSideband({record});
    walk.Continue();
  };
  walk.Begin("main").Jump("main", 8).Call("parse");
  rename("other");
  walk.Return().Call("work").Wait(50'000).Return().Call("lookup");
  rename("app");
  walk.Jump("lookup", 8).Return();
  EXPECT_EQ(Folded(profiler, Weight::kWall),
            "app;main 20\napp;main;lookup 20\napp;main;parse 10\n");
}

TEST_F(Views, ARecordingOfSomeCpusSaysThatThreadsMayRunOnTheOthers) {
  Attr attr;
  attr.context_switch = 1;
  const std::size_t event = stage.session.events.Add({attr, "dummy", {{.id = 102, .cpu = 0}}});
  stage.session.cpus_online = 2;
  Make<Profiler>();
  Walk(stage, *analysis).Begin("main").Jump("main", 8);
  EXPECT_THAT(analysis->coverage().notes, ElementsAre(HasSubstr("on 1 of 2 CPUs")));
  stage.session.events.AddInstance(event, {.id = 103, .cpu = 1});
  analysis->OnSession(stage.session);
  EXPECT_THAT(analysis->coverage().notes, ElementsAre());
}

TEST_F(Views, TraceThatWasNotDecodedIsNotTakenForNoTrace) {
  ledger = {.trace_bytes = 4096, .undecoded_trace_bytes = 4096};
  auto& latency = Make<CallTimes>("request");
  auto& finder = analysis->Add<OutlierFinder>();
  ASSERT_TRUE(analysis->Finish(ledger));
  EXPECT_THAT(latency.Summarize().error().message, HasSubstr("no branch of the recording's trace"));
  EXPECT_THAT(finder.Choose().error().message, HasSubstr("no branch of the recording's trace"));
}

TEST_F(Views, ACutStackShowsWhereItIsCutAndIsCounted) {
  auto& profiler = Make<Profiler>();
  analysis->OnSession(stage.session);
  SampleEvent cut = stage.SampleIn({"lookup", "work"}, 1000);
  cut.stack_cut = true;
  ledger.cut_stacks = 1;
  analysis->OnSample(cut);
  EXPECT_THAT(Sentences(analysis->coverage()).at(0), HasSubstr("1 stack cut"));
  EXPECT_EQ(Folded(profiler, Weight::kCount), "app;[cut stack];lookup;work 1\n");
}

TEST_F(Views, ATreeThatIsTooDeepSaysSoInThePictureItself) {
  auto& profiler = Make<Profiler>();
  Walk walk(stage, *analysis);
  walk.Begin("main").Jump("main", 8);
  for (std::size_t i = 0; i <= CallTree::kMaxDepth; ++i) walk.Call("work");
  ledger.undecoded_trace_bytes = 4096;
  ASSERT_TRUE(analysis->Finish(ledger));
  const Profile profile = profiler.Take(Weight::kCpu).at(0);
  MemorySink sink;
  ASSERT_TRUE(WriteFlameGraph(profile,
                              {.notes = Sentences(analysis->coverage()), .min_percent = 50}, sink));
  EXPECT_THAT(sink.text(), AllOf(HasSubstr("totals may fall short"), HasSubstr("not decoded"),
                                 HasSubstr("Frames under 50% are not drawn")));
}

// A server's loop waits in `wait` in one of two ways, and one request is slow in one of two.
TEST_F(Views, ExplainPassesOverTheWaitForWork) {
  for (const std::string wait : {"read", "epoll_wait"}) {
    for (const bool blocks : {false, true}) {
      auto& finder = Make<OutlierFinder>();
      Walk walk(stage, *analysis);
      walk.Begin("main").Jump("main", 8);
      for (int i = 0; i < 20; ++i) {
        walk.Call("reindex");
        if (wait == "read" || i == 3) {
          walk.Call(wait).Syscall().Wait(i == 3 ? 900'000 : 50).Continue().Return();
        }
        walk.Call("request").Wait(i == 12 && !blocks ? 9000 : 0).Jump("request", 8);
        if (i == 12 && blocks) walk.Call("lock").Syscall().Wait(9000).Continue().Return();
        walk.Return().Return();
      }
      ASSERT_TRUE(analysis->Finish(ledger));
      const OutlierFinder::Choice choice = finder.Choose().value();
      EXPECT_EQ(choice.function->name, "request") << wait << blocks;
      EXPECT_NE(choice.passed_over, nullptr);
    }
  }
}

// The queue is seldom empty, so the wait for work looks like a slow disk.
TEST_F(Views, ExplainPicksARareReadOnlyIfNoCallRanForLong) {
  for (const bool runs_long : {false, true}) {
    auto& finder = Make<OutlierFinder>();
    Walk walk(stage, *analysis);
    walk.Begin("main").Jump("main", 8);
    for (int i = 0; i < 20; ++i) {
      walk.Call("lookup");
      if (i == 3) walk.Call("read").Syscall().Wait(9'000'000).Continue().Return();
      walk.Return().Call("request").Wait(i == 12 && runs_long ? 90'000 : 0).Return();
    }
    ASSERT_TRUE(analysis->Finish(ledger));
    EXPECT_EQ(finder.Choose().value().function->name, runs_long ? "request" : "lookup");
  }
}

TEST_F(Views, AStartPastTheEndIsRefused) {
  options.from = 1s;
  Make<Profiler>();
  Walk(stage, *analysis).Begin("main").Jump("main", 8);
  EXPECT_THAT(analysis->Finish(ledger).error().message, HasSubstr("--from is past the end"));
}

TEST_F(Views, ExplainNamesTheDeepestCallHoweverLongItsPath) {
  auto& view = Make<CallTimes>("request");
  Blame(view, [](Walk& walk) {
    for (int i = 0; i < 50; ++i) walk.Call("reindex").Call("parse");
    walk.Call("parse").Call("work").Wait(900'000);
    for (int i = 0; i < 102; ++i) walk.Return();
  });
  const Explanation explanation = view.ExplainSlowest().value();
  EXPECT_THAT(ExplanationText(explanation, "f"),
              AllOf(HasSubstr("is in work:\n  request > lookup > reindex > "),
                    HasSubstr(" > reindex > parse (2 deep) > work\n")));
  EXPECT_THAT(ExplanationJson(explanation),
              HasSubstr(R"("cause":{"name":"work","extra_ns":900010,)"));
}

TEST_F(Views, ALiveProfileGoesOnFromTheOpenCalls) {
  auto& profiler = Make<Profiler>();
  Walk walk(stage, *analysis);
  walk.Begin("main").Jump("main", 8).Call("work").Jump("work", 8);
  EXPECT_EQ(profiler.Take(Weight::kCpu).at(0).total, 30);
  walk.Jump("work", 16);
  EXPECT_EQ(Folded(profiler, Weight::kCpu), "app;main;work 10\n");
}

TEST_F(Views, LatencyLeavesOutACallThatTouchesAGap) {
  auto& latency = Make<CallTimes>("request");
  Walk walk(stage, *analysis);
  walk.Begin("main").Jump("main", 8);
  Request(walk);
  walk.Call("request").Lose(GapCause::kOverflow).Wait(5000).Begin("main", 8);
  ASSERT_TRUE(analysis->Finish(ledger));
  EXPECT_THAT(
      LatencyJson(latency.Summarize().value()),
      AllOf(HasSubstr(R"("calls":1,"incomplete_calls":1,"guessed_calls":0,"min_ns":70,)"),
            HasSubstr(R"("max_ns":70,)"),
            HasSubstr(R"("self_ns":30,"callees":[{"name":"parse","calls":1,"total_ns":30},)")));
}

TEST_F(Views, ExplainNamesTheOutermostCalleeThatATypicalCallLacks) {
  auto& view = Make<CallTimes>("request");
  const SlowPath slow_path = Blame(
      view, [](Walk& walk) { walk.Call("reindex").Call("work").Wait(9000).Return().Return(); });
  EXPECT_THAT(Names(slow_path.path), ElementsAre("lookup", "reindex"));
  EXPECT_THAT(Names(slow_path.mostly_in), ElementsAre("work"));
  EXPECT_EQ(slow_path.extra(), 9030);
}

TEST_F(Views, ExplainNamesACalleeThatIsCalledMoreOften) {
  auto& view = Make<CallTimes>("request");
  const SlowPath slow_path = Blame(view, [](Walk& walk) {
    for (int i = 0; i < 99; ++i) walk.Call("work").Wait(20).Return();
  });
  EXPECT_THAT(Names(slow_path.path), ElementsAre("lookup", "work"));
  EXPECT_EQ(std::pair(slow_path.slow_calls, slow_path.typical_calls), std::pair(100UL, 1UL));
}

TEST_F(Views, ExplainAddsUpACauseThatRecurs) {
  const auto& view = Make<CallTimes>("request");
  Walk walk(stage, *analysis);
  walk.Begin("main").Jump("main", 8);
  for (int i = 0; i < 20; ++i) {
    Request(walk, [&] {
      for (int depth = 0; depth < 30; ++depth) {
        if (i == 12) walk.Call("reindex").Return();
        walk.Call("lookup");
      }
      for (int depth = 0; depth < 30; ++depth) walk.Return();
    });
  }
  ASSERT_TRUE(analysis->Finish(ledger));
  const std::vector<SlowPath> paths = view.ExplainSlowest().value().slow_paths;
  const auto cause = std::ranges::find(paths, false, &SlowPath::own_code);
  ASSERT_NE(cause, paths.end());
  EXPECT_THAT(Names(cause->path), ElementsAre("lookup", "reindex"));
  EXPECT_GE(cause->slow_calls, 28) << "the last levels are too short to be passed through";
}

TEST_F(Views, ExplainTellsWaitingFromBlocked) {
  auto& view = Make<CallTimes>("request");
  const SlowPath slow_path = Blame(view, [&](Walk& walk) {
    for (const bool preempted : {true, false}) {
      walk.Syscall().Wait(7);
      analysis->OnSideband(Stage::Switch(walk.time, {.out = true, .preempted = preempted}));
      analysis->OnSideband(Stage::Switch(walk.Wait(preempted ? 1000 : 4000).time, {}));
      walk.Continue();
    }
  });
  EXPECT_THAT(Names(slow_path.path), ElementsAre("lookup"));
  EXPECT_EQ(slow_path.slow[Activity::kWaiting], 1000);
  EXPECT_EQ(slow_path.slow[Activity::kBlocked], 4000);
  EXPECT_EQ(slow_path.slow[Activity::kUntraced], 34);
}

TEST_F(Views, ASnapshotNamesTheLoopThatRanLonger) {
  auto& view = Make<TriggerWindow>(Trigger{"request > 5us", "request", 7, 7, {5000}, {14'000}});
  Walk walk(stage, *analysis);
  walk.Begin("main").Jump("main", 8);
  for (const int trips : {3, 3, 900}) {
    if (trips == 900) walk.time = 5000;
    walk.Call("request");
    for (int trip = 1; trip < trips; ++trip) {
      walk.ip = stage.At("request", 40);
      walk.Jump("request", 8);
    }
    walk.ip = stage.At("request", 48);
    walk.Return();
  }
  ASSERT_TRUE(analysis->Finish(ledger));
  EXPECT_THAT(ExplanationText(view.Explain(), "f"),
              HasSubstr("A loop made 900 trips against 3, which cost"));
}

TEST_F(Views, ASnapshotWhoseTraceStartsInsideTheSlowCall) {
  auto& view =
      Make<TriggerWindow>(Trigger{"request > 5us", "request", 7, 7, {400}, {7035}, 0, 0, 600});
  Walk walk(stage, *analysis);
  walk.Begin("work", 8).Wait(6000).Jump("work", 16).ReturnTo("reindex", 8).ReturnTo("request", 8);
  walk.ReturnTo("main", 8);
  Request(walk);
  ASSERT_TRUE(analysis->Finish(ledger));
  const Explanation explanation = view.Explain();
  EXPECT_THAT(Names(explanation.slow_paths.at(0).path), ElementsAre("reindex"));
  EXPECT_EQ(explanation.slowest.Split()[Activity::kUntraced], 600);
  EXPECT_THAT(ExplanationText(explanation, "f"), AllOf(HasSubstr("Up to 600 ns of it is missing"),
                                                       HasSubstr("a typical one took 70 ns")));
}

TEST_F(Views, ASnapshotOfSamples) {
  auto& view = Make<TriggerWindow>(Trigger{"request > 5us", "request", 7, 7, {2000}, {12'000}});
  analysis->OnSession(stage.session);
  analysis->OnSample(stage.SampleIn({"main", "request", "lookup", "work"}, 1000));
  for (std::uint64_t i = 0; i < 3; ++i) {
    analysis->OnSample(stage.SampleIn({"main", "request", "lookup", "reindex", "work"}, 3000 + i));
  }
  analysis->OnSample(stage.SampleIn({"main", "parse"}, 4000));  // After a tail call.
  analysis->OnSideband(Stage::Switch(10'000, {.out = true}));
  ASSERT_TRUE(analysis->Finish(ledger));
  const Explanation explanation = view.Explain();
  ASSERT_EQ(explanation.slow_paths.size(), 3);
  EXPECT_THAT(Names(explanation.slow_paths[0].path), ElementsAre("lookup", "reindex"));
  EXPECT_EQ(explanation.slow_paths[0].extra(), 6000);
  EXPECT_THAT(Names(explanation.slow_paths[1].path), ElementsAre("parse"));
  EXPECT_EQ(explanation.slowest.Split()[Activity::kBlocked], 2000);
}

TEST_F(Views, ASnapshotOfACrashShowsTheStackAndTheLastCalls) {
  auto& view = Make<TriggerWindow>(Trigger{"signal:SEGV", "", 7, 7, {}, {5000}, SIGSEGV});
  Walk walk(stage, *analysis);
  walk.Begin("main").Jump("main", 8).Call("parse").Return().Call("lookup").Call("work").Interrupt();
  ASSERT_TRUE(analysis->Finish(ledger));
  const Explanation explanation = view.Explain();
  EXPECT_THAT(Names(explanation.stack), ElementsAre("work", "lookup", "main"));
  EXPECT_EQ(explanation.last_calls.at(2).routine->name, "parse");
  EXPECT_THAT(ExplanationText(explanation, "f"), HasSubstr("signal:SEGV (SIGSEGV)"));
}

}  // namespace
}  // namespace auxreel::test
