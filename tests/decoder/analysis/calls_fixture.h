#pragma once

#include <deque>

#include <gtest/gtest.h>

#include "decoder/analysis/call_tracker.h"
#include "tests/support/stage.h"

// For tests of the stacks that made-up branches give.
namespace auxreel::test {

// Spells each stack as "main(a()b())". A call that was not seen to begin has '?' before its name,
// one that is cut short ends in '!', and '~' is where another fiber runs.
class Recorder final : public StackObserverFactory {
 public:
  std::unique_ptr<StackObserver> Observe(const ThreadInfo& /*thread*/) override {
    return std::make_unique<Speller>(*this, stacks.emplace_back());
  }

  std::deque<std::string> stacks;
  std::map<std::string, int> calls;
  std::map<std::string, Spent> spent;
  std::vector<std::pair<std::string, std::uint64_t>> entries;
  std::size_t deepest = 0;
  int open = 0;

 private:
  class Speller final : public StackObserver {
   public:
    Speller(Recorder& recorder, std::string& text) : all_(recorder), text_(text) {}

    void Enter(const Routine& routine, PerfTime time) override {
      text_ += routine.name + '(';
      ++all_.calls[routine.name];
      all_.entries.emplace_back(routine.name, time.ns);
      Push(routine, time);
    }
    void Join(const Routine& routine, PerfTime time) override {
      text_ += '?' + routine.name + '(';
      Push(routine, time);
    }
    void Reveal(const Routine& routine, PerfTime time) override {
      EXPECT_TRUE(names_.empty());
      text_ = '?' + routine.name + '(' + text_;
      Push(routine, time);
    }
    void Leave(PerfTime time, bool cut_short) override {
      text_ += cut_short ? "!" : ")";
      names_.pop_back();
      --all_.open;
      Reach(time);
    }
    void Spend(Activity activity, PerfTime from, PerfTime to) override {
      Reach(from);
      Reach(to);
      all_.spent[names_.back()][activity] += to.ns - from.ns;
    }
    void Suspend(PerfTime /*time*/) override { text_ += '~'; }

   private:
    void Push(const Routine& routine, PerfTime time) {
      names_.push_back(routine.name);
      ++all_.open;
      all_.deepest = std::max(all_.deepest, names_.size());
      Reach(time);
    }
    void Reach(PerfTime time) { EXPECT_LE(std::exchange(now_, time).ns, time.ns); }

    Recorder& all_;
    std::string& text_;
    std::vector<std::string> names_;
    PerfTime now_;
  };
};

class CallsFixture : public ::testing::Test {
 protected:
  explicit CallsFixture(const std::vector<std::string>& functions,
                        const std::vector<std::string>& kernel_functions = {})
      : stage(functions, kernel_functions) {}

  // Ends the trace, and gives its stacks with a '|' between them.
  std::string Stacks() {
    EXPECT_TRUE(tracker.Finish({}));
    EXPECT_EQ(seen.open, 0);
    std::string text;
    for (const std::string& stack : seen.stacks) text += (text.empty() ? "" : "|") + stack;
    return text;
  }

  // In main, and known to have every branch.
  Walk& Main() { return walk.Begin("main").Jump("main", 0x10); }

  Stage stage;
  Routines routines{stage.tasks};
  Recorder seen;
  CallTracker tracker{stage.tasks, stage.symbols, routines, seen};
  Walk walk{stage, tracker};
};

}  // namespace auxreel::test
