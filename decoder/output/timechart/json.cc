#include "decoder/output/timechart/formats.h"
#include "decoder/output/views/formats.h"

namespace auxreel::timechart {
namespace {

void WriteUnfinished(std::uint64_t ns, Paint state, JsonWriter& json) {
  if (ns == 0) return;
  json.OpenGroup("unfinished");
  json.Word("state", NameOf(state));
  json.Number("ns", ns);
  json.Close();
}

void WriteTask(std::int32_t tid, const Task& task, JsonWriter& json) {
  json.OpenGroup("");
  json.Signed("tid", tid);
  if (task.pid >= 0) json.Signed("pid", task.pid);
  json.Text("comm", task.comm);
  for (const Paint state : {Paint::kRunning, Paint::kWaiting, Paint::kBlocked, Paint::kSleeping}) {
    json.Number(fmt::format("{}_ns", NameOf(state)), task.Time(state));
  }
  WriteUnfinished(task.unfinished_ns, task.last_state, json);
  json.Number("switches", task.switches);
  json.OpenGroup("io");
  for (const auto& [call, totals] : task.io_totals) {
    json.OpenGroup(NameOf(call));
    json.Number("calls", totals.calls);
    json.Number("bytes", totals.bytes);
    json.Number("errors", totals.errors);
    json.Number("eagain", totals.eagain);
    json.Number("total_ns", totals.ns);
    json.Close();
  }
  json.Close();
  json.Close();
}

void WriteLevels(std::string_view list, std::string_view key,
                 const std::map<std::uint32_t, std::uint64_t>& ns_by_level, JsonWriter& json) {
  json.OpenList(list);
  for (const auto& [level, ns] : ns_by_level) {
    json.OpenGroup("");
    json.Number(key, level);
    json.Number("ns", ns);
    json.Close();
  }
  json.Close();
}

void WriteCpu(std::int32_t number, const Cpu& cpu, JsonWriter& json) {
  json.OpenGroup("");
  json.Signed("cpu", number);
  json.Number("running_ns", cpu.running_ns);
  json.Number("idle_ns", cpu.idle_ns);
  WriteUnfinished(cpu.unfinished_ns, cpu.last_state, json);
  json.Number("switches", cpu.switches);
  WriteLevels("c_states", "state", cpu.ns_by_c_state, json);
  WriteLevels("frequencies", "khz", cpu.ns_by_khz, json);
  json.Close();
}

}  // namespace

std::string WriteJson(const Chart& chart, const Options& options) {
  return JsonDocument(chart.coverage, [&](JsonWriter& json) {
    json.OpenList("tasks");
    for (const auto& [tid, task] : chart.tasks) {
      if (!options.power_only && task.selected) WriteTask(tid, task, json);
    }
    json.Close();
    json.OpenList("cpus");
    for (const auto& [number, cpu] : chart.cpus) {
      if (!options.tasks_only) WriteCpu(number, cpu, json);
    }
    json.Close();
  });
}

}  // namespace auxreel::timechart
