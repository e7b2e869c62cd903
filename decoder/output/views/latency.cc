#include <algorithm>
#include <array>
#include <ranges>
#include <tuple>
#include <vector>

#include "base/escape.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

struct Mark {
  std::string_view name;
  std::string_view key;
  double percent;
};
constexpr std::array<Mark, 4> kMarks{{{"p50", "p50_ns", 50},
                                      {"p90", "p90_ns", 90},
                                      {"p99", "p99_ns", 99},
                                      {"p99.9", "p999_ns", 99.9}}};

using CalleeRow = std::pair<const Routine*, Latencies::Callee>;

std::vector<CalleeRow> CalleesByTime(const Latencies& latencies) {
  std::vector<CalleeRow> rows(latencies.callees.begin(), latencies.callees.end());
  std::ranges::sort(rows, [](const CalleeRow& a, const CalleeRow& b) {
    return std::tie(b.second.time, a.first->name) < std::tie(a.second.time, b.first->name);
  });
  return rows;
}

// From, up to, and how many. Octaves with none are there too, so that an outlier stands apart.
std::vector<std::array<std::uint64_t, 3>> BarsOf(const Histogram& durations) {
  std::vector<std::array<std::uint64_t, 3>> bars;
  auto octaves = durations.Octaves();
  const std::uint64_t last = octaves.rbegin()->first;
  for (std::uint64_t from = octaves.begin()->first;; from = bars.back()[1]) {
    bars.push_back({from, std::max<std::uint64_t>(2 * from, 1), octaves[from]});
    if (from == last) return bars;
  }
}

std::string DrawHistogram(const Histogram& durations, CostUnit unit) {
  constexpr std::uint64_t kLongestBar = 40;
  const auto bars = BarsOf(durations);
  const std::uint64_t most = std::ranges::max(bars | std::views::elements<2>);
  std::string text;
  for (const auto& [from, to, count] : bars) {
    text += fmt::format("{:>10} .. {:<10} {:>10}", FormatCost(from, unit), FormatCost(to, unit),
                        FormatCount(count));
    if (count > 0) text += ' ' + std::string((count * kLongestBar + most - 1) / most, '#');
    text += '\n';
  }
  return text;
}

// "running 1.2 ms, waiting 0 ns, ..."
std::string DescribeSpent(const Spent& spent, CostUnit unit) {
  std::string text;
  for (const Activity activity : kActivities) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", NameOf(activity),
                        FormatCost(spent[activity], unit));
  }
  return text;
}

}  // namespace

std::string LatencyText(const Latencies& latencies) {
  const Coverage& covered = latencies.coverage;
  const Histogram& durations = latencies.durations;
  const auto cost = [&](std::uint64_t value) { return FormatCost(value, covered.unit()); };

  std::string text =
      fmt::format("{}: {}", TerminalText(latencies.function), Counted(durations.count(), "call"));
  if (latencies.incomplete > 0) {
    text += fmt::format(", and {} left out as incomplete", FormatCount(latencies.incomplete));
  }
  if (latencies.guessed > 0) {
    text += fmt::format(
        "\n{} of them waited beside others that the trace cannot tell from them. Their starts and "
        "ends are paired by guess,\nwhich the percentiles and the extremes depend on.",
        FormatCount(latencies.guessed));
  }
  text += fmt::format("\n\n  min {}   mean {}", cost(durations.min()),
                      cost(durations.sum() / durations.count()));
  for (const Mark& mark : kMarks) {
    text += fmt::format("   {} {}", mark.name, cost(durations.Percentile(mark.percent)));
  }
  text += fmt::format("   max {}\n\n{}", cost(durations.max()),
                      DrawHistogram(durations, covered.unit()));

  if (latencies.probed) {
    text += fmt::format("\n{} in all, in {}.\n", cost(durations.sum()),
                        cost(covered.Offset(covered.last)));
    for (const std::string& note : covered.notes) text += "# " + note + '\n';
    return text;
  }

  const std::uint64_t total = latencies.spent.sum();
  const auto row = [&](std::uint64_t time, const std::string& calls, std::string_view name) {
    text += fmt::format("{:6.2f}% {:>12} {:>11}  {}\n", Percent(time, total), cost(time), calls,
                        TerminalText(name));
  };
  text += fmt::format("\n{} in all: {}\n{:>7} {:>12} {:>11}  callee\n", cost(total),
                      DescribeSpent(latencies.spent, covered.unit()), "share", "time", "calls");
  for (const auto& [routine, callee] : CalleesByTime(latencies)) {
    row(callee.time, FormatCount(callee.calls), routine->name);
  }
  row(latencies.own_time, "", "(its own code)");
  text += '\n';
  for (const std::string& sentence : Sentences(covered)) text += "# " + sentence + '\n';
  return text;
}

std::string LatencyJson(const Latencies& latencies) {
  const Histogram& durations = latencies.durations;
  return JsonDocument(latencies.coverage, [&](JsonWriter& json) {
    json.Text("function", latencies.function);
    json.Number("calls", durations.count());
    json.Number("incomplete_calls", latencies.incomplete);
    json.Number("guessed_calls", latencies.guessed);
    json.Number("min_ns", durations.min());
    json.Number("mean_ns", durations.sum() / durations.count());
    for (const Mark& mark : kMarks) json.Number(mark.key, durations.Percentile(mark.percent));
    json.Number("max_ns", durations.max());
    json.OpenList("histogram");
    for (const auto& [from, to, count] : BarsOf(durations)) {
      json.OpenGroup("");
      json.Number("from_ns", from);
      json.Number("to_ns", to);
      json.Number("calls", count);
      json.Close();
    }
    json.Close();
    json.Number("total_ns", latencies.spent.sum());
    WriteSpent(json, latencies.spent);
    json.Number("self_ns", latencies.own_time);
    json.OpenList("callees");
    for (const auto& [routine, callee] : CalleesByTime(latencies)) {
      json.OpenGroup("");
      json.Text("name", routine->name);
      json.Number("calls", callee.calls);
      json.Number("total_ns", callee.time);
      json.Close();
    }
    json.Close();
  });
}

}  // namespace auxreel
