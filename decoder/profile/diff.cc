#include "decoder/profile/diff.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/escape.h"
#include "decoder/profile/arrange.h"
#include "decoder/profile/profile_builder.h"

namespace auxreel {
namespace {

constexpr double kNoiseDeviations = 3;

// Each is followed by a number, by another of them, or by nothing.
constexpr auto kCopySuffixes =
    std::to_array<std::string_view>({".constprop", ".isra", ".part", ".cold", ".lto_priv", ".llvm",
                                     ".__uniq", ".localalias", ".specialized"});

// The costs of one side, as the noise needs them.
struct SideCost {
  std::uint64_t cost = 0;
  std::uint64_t samples = 0;

  void Add(std::uint64_t more, std::uint64_t more_samples) {
    cost += more;
    samples += more_samples;
  }
};
using SideCosts = std::array<SideCost, 2>;

class DiffScale {
 public:
  DiffScale(const DiffSide& before, const DiffSide& after, bool rates)
      : sampled_(!before.profile.traced || !after.profile.traced) {
    const std::array sides{&before, &after};
    for (std::size_t side = 0; side < 2; ++side) {
      if (rates) seconds_[side] = static_cast<double>(sides[side]->coverage.recorded) / 1e9;
      for (const Profile::Node& node : sides[side]->profile.nodes)
        whole_[side].Add(node.self, node.count);
    }
  }

  [[nodiscard]] bool sampled() const { return sampled_; }
  [[nodiscard]] CostChange Whole() const { return Of(whole_); }

  // Samples fall on a function as a Poisson process does. If both sides have one rate r, then a
  // side of T seconds whose samples weigh w each measures it with the variance r * w / T.
  [[nodiscard]] CostChange Of(const SideCosts& costs) const {
    const auto real = [](std::uint64_t number) { return static_cast<double>(number); };
    CostChange change{real(costs[0].cost) / seconds_[0], real(costs[1].cost) / seconds_[1]};
    if (!sampled_) return change;
    const double rate = real(costs[0].cost + costs[1].cost) / (seconds_[0] + seconds_[1]);
    double variance = 0;
    for (std::size_t side = 0; side < 2; ++side) {
      for (const SideCost& like : {costs[side], whole_[side], costs[1 - side]}) {
        if (like.samples == 0) continue;
        variance += rate * real(like.cost) / real(like.samples) / seconds_[side];
        break;
      }
    }
    change.noise = kNoiseDeviations * std::sqrt(variance);
    return change;
  }

 private:
  bool sampled_;
  std::array<double, 2> seconds_{1, 1};
  SideCosts whole_;
};

// Gives the routines of both sides that stand for one function the same Routine. They match by
// name. Files tell apart only namesakes that each side has in the same file, since a new build may
// have another path, or have moved the function to a library.
class RoutineMatcher {
 public:
  RoutineMatcher(const Profile& before, const Profile& after, RoutineStore& routines) {
    std::array<std::map<std::uint32_t, const Routine*>, 2> seen;
    const std::array profiles{&before, &after};
    for (std::size_t side = 0; side < 2; ++side) {
      for (const Profile::Node& node : profiles[side]->nodes) {
        if (node.depth > 0) seen[side].try_emplace(node.routine->id, node.routine);
      }
      for (const auto& [id, routine] : seen[side]) files_[side].insert(KeyOf(*routine));
    }
    // A row has the new side's file.
    for (const std::size_t side : {1U, 0U}) {
      for (const auto& [id, routine] : seen[side]) matched_[routine] = &Match(*routine, routines);
    }
  }

  [[nodiscard]] const Routine& operator()(const Routine* routine) const {
    return *matched_.at(routine);
  }

 private:
  using Key = std::pair<std::string_view, std::string_view>;

  static Key KeyOf(const Routine& routine) {
    return {SourceName(routine.name), routine.dso_name()};
  }

  const Routine& Match(const Routine& routine, RoutineStore& routines) {
    const Key key = KeyOf(routine);
    const bool in_both = files_[0].contains(key) && files_[1].contains(key);
    std::string name(key.first);
    // Code without a symbol goes by its offset, which another build moves.
    if (!in_both && !routine.named() && !key.second.empty() && !name.starts_with('[')) {
      return routines.Get(fmt::format("[{}]", key.second), routine.dso());
    }
    const bool whole_file = !routine.named() && name.starts_with('[');
    const Routine*& row = rows_[{name, in_both && !whole_file ? key.second : ""}];
    if (row == nullptr) row = &routines.Get(name, routine.dso(), routine.named());
    return *row;
  }

  std::array<std::set<Key>, 2> files_;
  std::map<std::pair<std::string, std::string_view>, const Routine*> rows_;
  std::unordered_map<const Routine*, const Routine*> matched_;
};

void SortChanges(std::vector<Diff::Row>& rows) {
  const auto key = [](const Diff::Row& row) {
    return std::tuple(-std::abs(row.own.difference()), -row.own.difference(), -row.own.after,
                      std::string_view(row.routine->name), row.routine->id);
  };
  std::ranges::sort(rows, {}, key);

  // A busy CPU gives one function what it takes from the others. Where chance alone decides which
  // of two such changes is the larger, the function that grew is the cause.
  const auto grown = std::ranges::find_if(rows, [](const Diff::Row& row) {
    return row.own.difference() > 0 && !row.own.within_noise();
  });
  if (grown == rows.end()) return;
  const CostChange& first = rows.front().own;
  if (-first.difference() - grown->own.difference() < std::hypot(first.noise, grown->own.noise) &&
      first.difference() < 0) {
    std::rotate(rows.begin(), grown, grown + 1);
  }
}

// Without its modifiers and terms: "cycles" of "cycles:u" and of "cycles/period=1000/".
std::string_view EventStem(std::string_view event) {
  const std::size_t colon = event.rfind(':');
  const bool modifiers = colon != std::string_view::npos &&
                         event.find_first_not_of("ukhpPGH", colon + 1) == std::string_view::npos;
  // The first slash of "cpu/event=0x3c/" comes before what names the event.
  constexpr std::size_t kAfterCpuPmu = std::string_view("cpu/").size();
  return event.substr(0, std::min(modifiers ? colon : event.size(), event.find('/', kAfterCpuPmu)));
}

bool HasSimulatedTimes(const DiffSide& side) {
  return side.coverage.emulated && side.profile.unit == CostUnit::kNanoseconds;
}

bool MeasureTheSame(const DiffSide& before, const DiffSide& after) {
  const Profile& a = before.profile;
  const Profile& b = after.profile;
  if (a.traced != b.traced || a.unit != b.unit) return false;
  if (HasSimulatedTimes(before) != HasSimulatedTimes(after)) return false;
  if (a.traced) return true;
  return a.spent_unit == b.spent_unit &&
         (a.spent_unit != CostUnit::kEvents || EventStem(a.event) == EventStem(b.event));
}

std::string DescribeMeasure(const DiffSide& side) {
  const Profile& profile = side.profile;
  if (HasSimulatedTimes(side)) return "the emulator's simulated times";
  if (!profile.traced) return "samples of " + TerminalText(profile.event);
  return profile.unit == CostUnit::kInstructions ? "a trace's instructions" : "a trace's times";
}

}  // namespace

std::string_view SourceName(std::string_view name) {
  name = name.substr(0, name.find(" [clone "));
  for (const std::string_view suffix : kCopySuffixes) {
    const std::size_t at = name.find(suffix);
    if (at == std::string_view::npos || at == 0) continue;
    // In Go, "main.part" is a function.
    const std::string_view rest = name.substr(at + suffix.size());
    const bool numbered = rest.starts_with('.') && rest.find_first_of("0123456789") == 1;
    if (numbered || (rest.empty() && (suffix == ".cold" || suffix == ".localalias"))) {
      name = name.substr(0, at);
    }
  }
  constexpr std::size_t kRustHash = std::string_view("::h0123456789abcdef").size();
  if (name.size() > kRustHash && name.substr(name.size() - kRustHash).starts_with("::h") &&
      ParseUnsigned(name.substr(name.size() - kRustHash + 3), 16)) {
    name.remove_suffix(kRustHash);
  }
  return name;
}

std::vector<std::string> WithCopies(const std::vector<std::string>& symbols) {
  std::vector<std::string> patterns = symbols;
  for (const std::string& symbol : symbols) {
    patterns.push_back(symbol + ".cold");
    for (const std::string_view suffix : kCopySuffixes) {
      patterns.push_back(fmt::format("{}{}.[0-9]*", symbol, suffix));
    }
  }
  return patterns;
}

Result<> CheckComparable(const DiffSide& before, const DiffSide& after) {
  if (MeasureTheSame(before, after)) return {};
  return Fail(
      ErrorKind::kUsage,
      "the old side has {}, and the new side {}.\nRecord both in the same way, or select an "
      "event that both have with --event.",
      DescribeMeasure(before), DescribeMeasure(after));
}

Diff CompareFunctions(const DiffSide& before, const DiffSide& after, bool rates,
                      RoutineStore& routines) {
  const DiffScale scale(before, after, rates);
  const RoutineMatcher match(before.profile, after.profile, routines);
  std::unordered_map<const Routine*, SideCosts> costs;
  const std::array profiles{&before.profile, &after.profile};
  for (std::size_t side = 0; side < 2; ++side) {
    for (const Profile::Node& node : profiles[side]->nodes) {
      if (node.depth > 0 && node.self > 0)
        costs[&match(node.routine)][side].Add(node.self, node.count);
    }
  }
  Diff diff{after.profile.event, after.profile.unit, scale.sampled(), rates, scale.Whole()};
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): they are sorted next.
  for (const auto& [routine, both] : costs) diff.functions.push_back({routine, scale.Of(both)});
  SortChanges(diff.functions);
  return diff;
}

DiffTree ComparePaths(const DiffSide& before, const DiffSide& after, bool rates,
                      RoutineStore& routines) {
  using Index = StackProfile::Index;
  const DiffScale scale(before, after, rates);
  const RoutineMatcher match(before.profile, after.profile, routines);
  ProfileBuilder builder;
  const Index root = builder.AddThread("all threads");
  std::vector<SideCosts> costs(root + 1);
  const std::array profiles{&before.profile, &after.profile};
  for (std::size_t side = 0; side < 2; ++side) {
    std::vector<Index> path{root};
    for (const Profile::Node& node : profiles[side]->nodes) {
      path.resize(std::max(node.depth, 1U));
      if (node.depth > 0) {
        const Routine& routine = match(node.routine);
        const Index frame =
            builder.AddFrame(routine.name, routine.named() ? routine.name : "", routine.dso());
        path.push_back(builder.AddChild(path.back(), frame));
      }
      costs.resize(builder.profile().nodes.size());
      costs[path.back()][side].Add(node.self, node.count);
    }
  }

  // An arranged node keeps its count, so that carries the index which leads back to its costs.
  constexpr double kRateDigits = 1000;
  StackProfile::Event& event = builder.AddEvent(after.profile.event, false, after.profile.unit);
  for (Index node = root; node < costs.size(); ++node) {
    const CostChange own = scale.Of(costs[node]);
    const double weight = std::max(own.before, own.after) * (rates ? kRateDigits : 1);
    event.Add(node, {.count = node, .self = static_cast<std::uint64_t>(std::ceil(weight))});
  }
  for (auto node = static_cast<Index>(costs.size() - 1); node > root; --node) {
    SideCosts& caller = costs[builder.profile().nodes[node].parent];
    for (const std::size_t side : {0U, 1U})
      caller[side].Add(costs[node][side].cost, costs[node][side].samples);
  }
  DiffTree tree{ArrangeProfiles(builder.profile(), Weight::kCpu, routines).front()};
  for (Profile::Node& node : tree.shape.nodes) {
    tree.totals.push_back(scale.Of(costs[std::exchange(node.count, 0)]));
  }
  return tree;
}

}  // namespace auxreel
