#include "decoder/analysis/lines/flow_graph.h"

#include <map>
#include <random>

#include <gmock/gmock.h>

namespace auxreel::test {
namespace {

// Lays out random nests of loops and tests as a compiler might, runs them, and knows their trips.
class RandomNest {
 public:
  struct Truth {
    std::uint64_t entries = 0;
    std::uint64_t trips = 0;
    bool repeated = false;
  };

  explicit RandomNest(unsigned seed) : random_(seed) {
    const Statement top = Make(0);
    for (int call = 0; call < 5; ++call) {
      position_ = kEntry;
      Execute(top);
      Jump(next_, 0);
    }
  }

  static constexpr std::uint64_t kEntry = 0x1000;
  FlowGraph::Run run;
  std::map<std::uint64_t, Truth> loops;  // By their headers.

 private:
  enum class Kind { kSequence, kIf, kWhile, kDoWhile };
  struct Statement {
    Kind kind = Kind::kSequence;
    std::uint64_t first = 0;  // Its jump before the body, and its test after it.
    std::uint64_t last = 0;
    std::vector<Statement> body;
  };
  static constexpr std::uint64_t kStep = 12;

  Statement Make(int depth) {
    Statement made{depth == 0 ? Kind::kSequence : static_cast<Kind>(random_() % 4), next_ += kStep};
    next_ += kStep;
    for (auto count = depth < 4 ? random_() % 3 : 0; count > 0; --count)
      made.body.push_back(Make(depth + 1));
    made.last = next_ += kStep;
    next_ += kStep;
    return made;
  }

  void Jump(std::uint64_t from, std::uint64_t to) {
    run.straights.push_back({std::exchange(position_, to), from + 1, 1});
    run.jumps.push_back({from, to, 1});
  }

  void Execute(const Statement& statement) {
    const auto [kind, first, last, body] =
        std::tie(statement.kind, statement.first, statement.last, statement.body);
    const std::uint64_t top = first + 2;
    const std::uint64_t trips = kind == Kind::kSequence ? 1
                                : kind == Kind::kIf     ? random_() % 2
                                                        : random_() % 4 + (kind == Kind::kDoWhile);
    if (kind == Kind::kIf && trips == 0) Jump(first, last);
    if (kind == Kind::kWhile) Jump(first, last - 2);
    for (std::uint64_t trip = 0; trip < trips; ++trip) {
      if (kind == Kind::kWhile || trip > 0) Jump(last, top);
      for (const Statement& inner : body) Execute(inner);
    }
    if (kind != Kind::kWhile && kind != Kind::kDoWhile) return;
    Truth& truth = loops[kind == Kind::kWhile ? last - 2 : top];
    truth = {truth.entries + 1, truth.trips + trips,
             truth.repeated || trips > (kind == Kind::kDoWhile)};
  }

  std::mt19937 random_;
  std::uint64_t next_ = kEntry;
  std::uint64_t position_ = 0;
};

TEST(FlowGraph, FindsEachLoopThatWentRoundWithItsEntriesAndTrips) {
  std::size_t checked = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    const RandomNest nest(seed);
    std::map<std::uint64_t, std::pair<std::uint64_t, std::uint64_t>> expected;
    for (const auto& [header, truth] : nest.loops) {
      if (truth.repeated) expected[header] = {truth.entries, truth.trips};
    }
    const FlowGraph graph(RandomNest::kEntry, std::span(&nest.run, 1));
    decltype(expected) found;
    for (const FlowGraph::Loop& loop : graph.loops) {
      found[graph.nodes[loop.header].start] = {loop.entries[0], loop.trips[0]};
    }
    ASSERT_EQ(found, expected) << "seed " << seed;
    checked += found.size();
  }
  EXPECT_GT(checked, 300);
}

}  // namespace
}  // namespace auxreel::test
