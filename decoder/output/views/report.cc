#include <array>
#include <iterator>

#include <fmt/core.h>

#include "base/escape.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

// Calls `visit` with the cost and the depth of each row that is to be shown.
void ForEachRow(const Profile& profile, const ReportOptions& options, auto visit) {
  std::size_t left = options.limit;
  const auto offer = [&](const RoutineCost& cost, std::size_t depth) {
    if (left == 0 || Percent(cost.total, profile.total) < options.min_percent) return;
    --left;
    visit(cost, depth);
  };
  if (options.tree) {
    for (const Profile::Node& node : profile.nodes) {
      offer({node.routine, node.self, node.total, node.count}, node.depth);
    }
    return;
  }
  std::vector<RoutineCost> costs = CostsByRoutine(profile);
  if (!options.children) {
    for (RoutineCost& cost : costs) cost.total = cost.self;
  }
  std::erase_if(costs, [](const RoutineCost& cost) { return cost.total == 0 && cost.count == 0; });
  SortCosts(costs, options.order);
  for (const RoutineCost& cost : costs) offer(cost, 0);
}

// " 25.59%       7.82 ms ". Most of a large program's rows round to nothing, and formatting a
// double is most of the time that a row takes.
void AppendCost(std::string& row, std::uint64_t cost, const Profile& profile) {
  const double percent = Percent(cost, profile.total);
  row += percent < 0.004 ? "  0.00" : fmt::format("{:6.2f}", percent);
  fmt::format_to(std::back_inserter(row), "% {:>13} ", FormatCost(cost, profile.unit));
}

}  // namespace

std::string TableTitle(const Profile& profile) {
  return fmt::format("{}: {} in all", TerminalText(profile.event),
                     FormatCost(profile.total, profile.unit));
}

std::string TableHeading(const Profile& profile, bool children) {
  const std::string totals = children ? fmt::format("{:>7} {:>13} ", "total%", "total") : "";
  return fmt::format("{:>7} {:>13} {}{:>11}  function", "self%", "self", totals,
                     profile.count_name());
}

std::string TableRow(const Profile& profile, const RoutineCost& cost, std::size_t indent,
                     bool children) {
  std::string row;
  AppendCost(row, cost.self, profile);
  if (children) AppendCost(row, cost.total, profile);
  fmt::format_to(std::back_inserter(row), "{:>11}  ", FormatCount(cost.count));
  row.append(indent, ' ');
  AppendTerminalText(row, cost.routine->name);
  if (cost.routine->named()) row += "  (" + TerminalText(cost.routine->dso_name()) + ')';
  if (cost.routine->role == Routine::Role::kInlined) row += "  (inlined)";
  return row;
}

void WriteReportText(std::span<const Profile> profiles, const Coverage& coverage,
                     const ReportOptions& options, ChunkWriter& out) {
  const auto put_line = [&](const std::string& line) {
    out.buffer().Put(line);
    out.buffer().Put('\n');
    out.AddedOther();
  };
  for (const std::string& sentence : Sentences(coverage)) put_line("# " + sentence);
  for (const Profile& profile : profiles) {
    put_line("\n# " + TableTitle(profile));
    put_line(TableHeading(profile, options.children));
    ForEachRow(profile, options, [&](const RoutineCost& cost, std::size_t depth) {
      put_line(TableRow(profile, cost, 2 * depth, options.children));
    });
  }
}

void WriteReportJson(std::span<const Profile> profiles, const Coverage& coverage,
                     const ReportOptions& options, ChunkWriter& out) {
  constexpr std::array<std::string_view, 3> kUnitNames{"ns", "instructions", "events"};
  JsonWriter json(out.buffer());
  json.OpenGroup("");
  if (options.first_members) options.first_members(json);
  WriteCoverage(json, coverage);
  json.OpenList("events");
  for (const Profile& profile : profiles) {
    json.OpenGroup("");
    json.Text("event", profile.event);
    json.Word("unit", kUnitNames[static_cast<std::size_t>(profile.unit)]);
    json.Number("total", profile.total);
    json.OpenList(options.tree ? "tree" : "functions");
    ForEachRow(profile, options, [&](const RoutineCost& cost, std::size_t depth) {
      json.OpenGroup("");
      out.AddedOther();  // Here the next member needs no comma, whatever the buffer still holds.
      json.Text("name", cost.routine->name);
      if (!cost.routine->dso().empty()) json.Text("dso", cost.routine->dso());
      if (cost.routine->role == Routine::Role::kInlined) json.Flag("inlined", true);
      if (options.tree) json.Number("depth", depth);
      json.Number(profile.count_name(), cost.count);
      json.Number("self", cost.self);
      if (options.children) json.Number("total", cost.total);
      json.Close();
    });
    json.Close();
    json.Close();
  }
  json.Close();
  json.Close();
  out.buffer().Put('\n');
}

}  // namespace auxreel
