#include <map>
#include <random>

#include <gmock/gmock.h>

#include "decoder/output/profiles/gzip.h"
#include "decoder/output/profiles/pprof.h"
#include "decoder/profile/arrange.h"
#include "decoder/profile/coverage_sum.h"
#include "decoder/profile/diff.h"
#include "decoder/profile/profile_copier.h"

namespace auxreel {
namespace {

using Index = StackProfile::Index;
using std::chrono::seconds;
using ::testing::ElementsAre;

// A trace and two sampled events. `base` is where its one program was loaded.
StackProfile RandomProfile(unsigned seed, std::uint64_t base) {
  std::mt19937 random(seed);
  ProfileBuilder builder;
  const StackProfile::Mapping mapping{base, base + 4096, 8192, builder.AddString("/bin/app"),
                                      builder.AddString("ab12")};
  std::vector<Index> nodes{builder.AddThread("one"), builder.AddThread("two")};
  for (int i = 0; i < 60; ++i) {
    const auto place = static_cast<std::uint32_t>(random() % 12);
    const Index name = builder.AddString(fmt::format("f{}", place / 2));
    std::vector<StackProfile::Line> lines{
        {builder.AddFunction({name, name, builder.AddString("a.c")}), place}};
    if (place % 3 == 0)
      lines.insert(lines.begin(), {builder.AddFunction({builder.AddString("inlined")}), 7});
    nodes.push_back(builder.AddChild(nodes[random() % nodes.size()],
                                     builder.AddLocation(mapping, base + 16 * place, lines)));
    builder.AddEvent("cpu-clock", false, CostUnit::kNanoseconds).Add(nodes.back(), {1, random()});
    builder.AddEvent("page-faults", false, CostUnit::kEvents).Add(nodes.back(), {random() % 2, 0});
    builder.AddEvent("trace", true, CostUnit::kNanoseconds)
        .Add(nodes.back(), {random() % 3, random(), random()});
  }
  StackProfile profile = std::move(builder.profile());
  profile.labels = {{"service", "a \"b\""}};
  profile.coverage.SetDates({Date(seconds(100)), Date(seconds(110))});
  profile.coverage.losses.lost_records = 5;
  return profile;
}

// Each stack in full, with its costs.
std::map<std::string, std::array<std::uint64_t, 3>> Spelled(const StackProfile& profile) {
  std::map<std::string, std::array<std::uint64_t, 3>> stacks;
  std::vector<std::string> paths(profile.nodes.size());
  for (Index node = 1; node < paths.size(); ++node) {
    const auto [parent, frame] = profile.nodes[node];
    paths[node] = parent == 0 ? profile.strings[frame] : paths[parent];
    if (parent == 0) continue;
    const StackProfile::Location& location = profile.locations[frame];
    const StackProfile::Mapping& mapping = profile.mappings[location.mapping];
    paths[node] += fmt::format(";{}+{}", profile.strings[mapping.build_id],
                               location.address - mapping.start + mapping.offset);
    for (const auto [function, number] : profile.LinesOf(location)) {
      paths[node] += fmt::format(" {} {}:{}", profile.strings[profile.functions[function].name],
                                 profile.strings[profile.functions[function].file], number);
    }
    for (const StackProfile::Event& event : profile.events) {
      const StackProfile::Cost cost = event.At(node);
      if (!cost.any()) continue;
      auto& sum = stacks[event.name + ' ' + paths[node]];
      sum = {sum[0] + cost.count, sum[1] + cost.self, sum[2] + cost.wall};
    }
  }
  return stacks;
}

TEST(Pprof, AProfileReadsBackAndAddsUpWhereverItsProgramWasLoaded) {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const StackProfile profile = RandomProfile(seed, 0x1000);
    const StackProfile read = ReadPprof(WritePprof(profile).gzip).value();
    auto expected = Spelled(profile);
    EXPECT_EQ(Spelled(read), expected);
    EXPECT_EQ(read.labels, profile.labels);
    EXPECT_EQ(read.coverage.dates, profile.coverage.dates);
    EXPECT_EQ(read.coverage.losses.lost_records, 5);

    ProfileBuilder sum;
    const CopyOptions whole;
    ASSERT_TRUE(ProfileCopier(read, sum, whole).CopyCosts());
    ASSERT_TRUE(ProfileCopier(RandomProfile(seed, 0x7000), sum, whole).CopyCosts());
    for (auto& [stack, costs] : expected) costs = {2 * costs[0], 2 * costs[1], 2 * costs[2]};
    EXPECT_EQ(Spelled(sum.profile()), expected);
    EXPECT_EQ(sum.profile().locations.size(), profile.locations.size());
  }
}

TEST(Pprof, ChangedBytesGiveAnErrorOrAProfileThatCanBeUsed) {
  const std::string packed = WritePprof(RandomProfile(1, 0x1000)).gzip;
  EXPECT_EQ(ReadPprof(packed.substr(0, packed.size() - 1)).error().kind, ErrorKind::kDamaged);
  EXPECT_FALSE(Gunzip(packed, 100));
  const std::string whole = Gunzip(packed, SIZE_MAX).value();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  int refused = 0;
  constexpr int kTries = 400;
  for (int i = 0; i < kTries; ++i) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    const Result<StackProfile> read = ReadPprof(bytes);
    refused += read ? 0 : 1;
    if (!read) continue;
    ProfileBuilder names;
    RoutineStore routines;
    ASSERT_TRUE(ProfileCopier(*read, names, {FrameDetail::kNames}).CopyCosts());
    EXPECT_FALSE(ArrangeProfiles(names.profile(), Weight::kCount, routines).empty());
  }
  EXPECT_THAT(refused, ::testing::AllOf(::testing::Gt(kTries / 4), ::testing::Lt(kTries)));
}

TEST(CoverageSum, ItTellsEachHoleWhateverTheOrderOfItsParts) {
  const auto span = [](int start, int end) {
    return DateSpan{Date(seconds(start)), Date(seconds(end))};
  };
  CoverageSum sum;
  for (const DateSpan& dates :
       {span(50, 60), span(10, 20), span(30, 40), span(20, 30), span(35, 45)}) {
    Coverage part{.notes = {fmt::format("{} sleeps.", dates.start.time_since_epoch().count())}};
    part.SetDates(dates);
    sum.Add(part);
  }
  EXPECT_THAT(sum.Total().missing, ElementsAre(span(45, 50)));
  EXPECT_THAT(sum.Total(span(5, 70)).missing, ElementsAre(span(5, 10), span(45, 50), span(60, 70)));
  EXPECT_THAT(sum.Total(span(15, 47)).missing, ElementsAre(span(45, 47)));
  EXPECT_EQ(sum.Total().notes.size(), 1);
}

class Differences : public ::testing::Test {
 protected:
  struct Samples {
    std::string name;
    std::uint64_t count = 0;
    std::string dso = "/bin/app";
  };

  // Of 10 ms each.
  DiffSide Side(int length, const std::vector<Samples>& functions) {
    DiffSide side{{.event = "cpu-clock", .unit = CostUnit::kNanoseconds}};
    side.coverage.SetDates({Date(), Date(seconds(length))});
    for (const auto& [name, count, dso] : functions) {
      side.profile.nodes.push_back(
          {&routines.Get(name, dso, true), 1, count * 10'000'000, 0, count});
    }
    return side;
  }

  RoutineStore routines;
};

TEST_F(Differences, ChanceIsMarkedAsNoiseAndATrueChangeIsNot) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  const auto draw = [&](double mean) {
    return std::poisson_distribution<std::uint64_t>(mean)(random);
  };
  std::vector<Samples> before;
  std::vector<Samples> after;
  for (int i = 0; i < 1000; ++i) {
    const int rate = 1 + i % 20;
    before.push_back({fmt::format("f{}", i), draw(rate * 60)});
    after.push_back({fmt::format("f{}", i), draw(rate * (i == 19 ? 1.5 : 1) * 20)});
  }
  const Diff diff = CompareFunctions(Side(60, before), Side(20, after), /*rates=*/true, routines);
  EXPECT_EQ(diff.functions.front().routine->name, "f19");
  EXPECT_FALSE(diff.functions.front().own.within_noise());
  // Three standard deviations leave about 3 in 1000.
  EXPECT_LE(std::ranges::count_if(diff.functions,
                                  [](const auto& row) { return !row.own.within_noise(); }),
            10);
}

TEST_F(Differences, OnABusyCpuWhatGrewGoesBeforeWhatItDisplaced) {
  const Diff diff = CompareFunctions(Side(10, {{"a", 500}, {"b", 500}}),
                                     Side(10, {{"a", 195}, {"b", 800}}), true, routines);
  EXPECT_EQ(diff.functions.front().routine->name, "b");
}

TEST_F(Differences, UnlikeThingsAreRefusedEitherWayRound) {
  const auto side = [](const char* event, CostUnit spent, CostUnit unit, bool emulated = false) {
    return DiffSide{{.event = event, .traced = *event == '\0', .spent_unit = spent, .unit = unit},
                    {.emulated = emulated}};
  };
  using enum CostUnit;
  const std::vector sides{side("cpu-clock", kNanoseconds, kNanoseconds),
                          side("cpu-clock", kNanoseconds, kEvents),
                          side("page-faults", kEvents, kEvents),
                          side("cycles:u", kEvents, kEvents),
                          side("", kNanoseconds, kNanoseconds),
                          side("", kNanoseconds, kNanoseconds, /*emulated=*/true),
                          side("", kInstructions, kInstructions)};
  for (const DiffSide& before : sides) {
    for (const DiffSide& after : sides) {
      EXPECT_EQ(CheckComparable(before, after).has_value(), &before == &after);
    }
  }
  EXPECT_TRUE(CheckComparable(sides[0], side("task-clock", kNanoseconds, kNanoseconds)));
  EXPECT_TRUE(CheckComparable(sides[3], side("cycles", kEvents, kEvents)));
  EXPECT_TRUE(CheckComparable(sides[6], side("", kInstructions, kInstructions, /*emulated=*/true)));
}

TEST_F(Differences, FunctionsMatchAcrossBuilds) {
  const Diff diff = CompareFunctions(Side(1, {{"parse", 1, "/v1/app"},
                                              {"moved", 2, "/v1/app"},
                                              {"init", 3, "/a.so"},
                                              {"init", 4, "/b.so"},
                                              {"main.part", 5}}),
                                     Side(1, {{"parse.constprop.0", 1, "/v2/app2"},
                                              {"moved", 2, "/lib.so"},
                                              {"init", 3, "/a.so"},
                                              {"init", 4, "/b.so"},
                                              {"main.part", 5}}),
                                     true, routines);
  ASSERT_EQ(diff.functions.size(), 5);
  for (const Diff::Row& row : diff.functions)
    EXPECT_EQ(row.own.difference(), 0) << row.routine->name;
  EXPECT_EQ(diff.functions.front().routine->name, "main.part");
  EXPECT_EQ(SourceName("app::run::h0123456789abcdef"), "app::run");
}

}  // namespace
}  // namespace auxreel
