#include <algorithm>
#include <functional>

#include "decoder/output/timechart/formats.h"

namespace auxreel::timechart {
namespace {

constexpr std::size_t kMaxTasks = 100;  // Unless -n asks for more.

// A task that ran for 10 ms, or moved 1 MiB, has a weight of 1.
double WeightOf(const Task& task) {
  double running = 0;
  for (const Segment& segment : task.states.segments()) {
    running += segment.time_by_paint[static_cast<std::size_t>(Paint::kRunning)];
  }
  // Calls that move nothing still count a little: they may be the errors that one is looking for.
  const auto moved = static_cast<double>(task.IoBytes() + task.io.size());
  return std::max(running / 10e6, moved / (1 << 20));
}

void ChooseTasks(const Chart& chart, const Options& options, Rows& rows) {
  std::vector<std::pair<double, std::int32_t>> ranked;
  for (const auto& [tid, task] : chart.tasks) {
    if (task.selected && (!task.states.empty() || !task.io.empty())) {
      ranked.emplace_back(WeightOf(task), tid);
    }
  }
  std::ranges::sort(ranked, std::greater());

  // As in perf, the bar is lowered tenfold until enough tasks pass it.
  double bar = options.processes.empty() ? 1 : 0;
  if (!ranked.empty()) {
    const double needed = ranked[std::min(options.min_tasks, ranked.size()) - 1].first;
    while (bar > needed) bar = needed == 0 ? 0 : bar / 10;
  }
  for (const auto& [weight, tid] : ranked) {
    if (weight >= bar && rows.tasks.size() < std::max(kMaxTasks, options.min_tasks)) {
      rows.tasks.push_back(tid);
    }
  }
  rows.tasks_left_out = ranked.size() - rows.tasks.size();

  // The threads of a process stay together.
  std::ranges::sort(rows.tasks, {}, [&](std::int32_t tid) {
    const std::int32_t pid = chart.tasks.at(tid).pid;
    return std::pair(pid >= 0 ? pid : tid, tid);
  });
}

void ChooseCpus(const Chart& chart, const Options& options, Rows& rows) {
  for (const auto& [number, cpu] : chart.cpus) rows.cpus.push_back(number);
  if (!options.topology) return;
  std::map<std::int32_t, std::size_t> places;
  for (const std::int32_t cpu : chart.cpus_by_topology) places.try_emplace(cpu, places.size());
  for (const std::int32_t cpu : rows.cpus) places.try_emplace(cpu, places.size());
  std::ranges::sort(rows.cpus, {}, [&](std::int32_t cpu) { return places.at(cpu); });
}

}  // namespace

Rows ChooseRows(const Chart& chart, const Options& options) {
  Rows rows;
  if (!options.tasks_only) ChooseCpus(chart, options, rows);
  if (!options.power_only && options.min_tasks > 0) ChooseTasks(chart, options, rows);
  return rows;
}

}  // namespace auxreel::timechart
