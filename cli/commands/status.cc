#include <algorithm>
#include <array>

#include "base/escape.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/remote.h"
#include "proto/event/source.h"

namespace auxreel {
namespace {

using Row = std::vector<std::string>;

// Columns from `first_number` on are aligned to the right.
std::string Columns(const std::vector<Row>& rows, std::size_t first_number) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      text += i < first_number ? row[i] + padding : padding + row[i];
      text += i + 1 < row.size() ? "  " : "\n";
    }
  }
  return text;
}

std::string AsTable(const Value& status) {
  const std::uint64_t uptime = status["uptime_seconds"].number();
  std::string text = fmt::format(
      "auxreeld {}, pid {}, up {}, memory {} of {}\n\n", status["version"].text, status["pid"].text,
      uptime == 0 ? "under 1 s" : FormatDuration(std::chrono::seconds(uptime)),
      FormatSize(status["memory_bytes"].number()), FormatSize(status["max_memory_bytes"].number()));
  if (status["recordings"].items.empty()) return text + "No recordings.\n";

  std::vector<Row> recordings{{"RECORDING", "STATE", "SOURCE", "TARGET", "SUBSCRIBERS", "GAPS"}};
  std::vector<Row> stages{{"RECORDING", "STAGE", "UNIT", "IN", "OUT", "DROPPED"}};
  std::string remarks;
  for (const Value& item : status["recordings"].items) {
    const std::string& name = item["name"].text;
    std::uint64_t gaps = 0;
    for (const Value& count : item["gaps"].items) gaps += count.number();
    recordings.push_back({name, item["state"].text, item["source"].text,
                          TerminalText(item["target"].text),
                          std::to_string(item["subscribers"].items.size()), std::to_string(gaps)});
    for (const Value& stage : item["stages"].items) {
      stages.push_back({name, stage.key, stage["unit"].text, stage["in"].text, stage["out"].text,
                        stage["dropped"].text});
    }
    const auto remark = [&](std::string_view line) {
      remarks += fmt::format("{}: {}\n", name, TerminalText(line));
    };
    for (const std::string_view line : Split(item["reason"].text, '\n')) remark(line);
    for (const Value& other : item["shares_with"].items) remark("shares PT with " + other.text);
    if (const Value& triggers = item["triggers"]; !triggers.null()) {
      remark((item["armed"].flag() ? "armed; " : "") +
             DescribeTriggers({.fired = triggers["fired"].number(),
                               .snapshots = triggers["snapshots"].number(),
                               .suppressed = triggers["suppressed"].number(),
                               .failed = triggers["failed"].number(),
                               .incomplete = triggers["incomplete"].number(),
                               .untimed = triggers["untimed"].number()}));
    }
    if (const Value& wait = item["retry_in_seconds"]; !wait.null()) {
      remark(fmt::format("next try in {} s", wait.text));
    }
  }
  return text + Columns(recordings, 4) + '\n' + Columns(stages, 3) + (remarks.empty() ? "" : "\n") +
         remarks;
}

// Prometheus wants each metric's samples together, after its description.
class Metrics {
 public:
  using Labels = std::vector<std::pair<std::string_view, std::string_view>>;

  void Add(const std::string& name, std::string_view help, const Labels& labels,
           std::string_view value) {
    auto family = std::ranges::find(families_, name, &Family::name);
    if (family == families_.end()) {
      family = families_.insert(
          family, {name, fmt::format("# HELP auxreel_{0} {1}\n# TYPE auxreel_{0} {2}\n", name, help,
                                     name.ends_with("_total") ? "counter" : "gauge")});
    }
    std::string& text = family->text;
    text += "auxreel_" + name;
    for (const auto& label : labels) {
      text += fmt::format("{}{}=", &label == labels.data() ? '{' : ',', label.first);
      AppendPrometheusLabel(text, label.second);
    }
    text += fmt::format("{} {}\n", labels.empty() ? "" : "}", value);
  }

  [[nodiscard]] std::string Text() const {
    std::string text;
    for (const Family& family : families_) text += family.text;
    return text;
  }

 private:
  struct Family {
    std::string name;
    std::string text;
  };

  std::vector<Family> families_;
};

std::string AsPrometheus(const Value& status) {
  Metrics metrics;
  constexpr auto kDaemonWide = std::to_array<std::pair<const char*, const char*>>({
      {"uptime_seconds", "Time since the daemon started."},
      {"clients", "Open connections."},
      {"memory_bytes", "Memory that counts against the cap."},
      {"max_memory_bytes", "The cap."},
      {"queued_bytes", "Encoded events that wait for subscribers."},
  });
  for (const auto& [key, help] : kDaemonWide) metrics.Add(key, help, {}, status[key].text);
  metrics.Add("decode_cpu_seconds_total", "CPU time spent on decoding and encoding.", {},
              status["decode_cpu_seconds"].text);

  for (const Value& item : status["recordings"].items) {
    const Metrics::Labels::value_type recording{"recording", item["name"].text};
    metrics.Add("recording_up", "Whether the recording is running.", {recording},
                item["state"].text == "running" ? "1" : "0");
    metrics.Add("recording_info", "What the recording is.",
                {recording,
                 {"state", item["state"].text},
                 {"source", item["source"].text},
                 {"target", item["target"].text}},
                "1");
    metrics.Add("subscribers", "Clients of the recording.", {recording},
                std::to_string(item["subscribers"].items.size()));
    metrics.Add("lost_records_total", "Records that did not fit a ring or a queue.", {recording},
                item["lost_records"].text);
    for (const Value& count : item["gaps"].items) {
      metrics.Add("gaps_total", "Gaps in the recording.", {recording, {"cause", count.key}},
                  count.text);
    }
    if (const Value& triggers = item["triggers"]; !triggers.null()) {
      metrics.Add("armed", "Whether every probe of a flight recorder is live.", {recording},
                  item["armed"].flag() ? "1" : "0");
      for (const char* outcome : {"snapshots", "suppressed", "failed"}) {
        metrics.Add("triggers_total", "Triggers that fired.", {recording, {"outcome", outcome}},
                    triggers[outcome].text);
      }
      metrics.Add("incomplete_snapshots_total", "Snapshots that lack some of what fired.",
                  {recording}, triggers["incomplete"].text);
      metrics.Add("untimed_calls_total", "Watched calls whose start or end was not seen.",
                  {recording}, triggers["untimed"].text);
    }
    for (const Value& stage : item["stages"].items) {
      for (const char* flow : {"in", "out", "dropped"}) {
        metrics.Add(fmt::format("stage_{}_total", flow), "At each stage, in = out + dropped.",
                    {recording, {"stage", stage.key}, {"unit", stage["unit"].text}},
                    stage[flow].text);
      }
    }
  }
  return metrics.Text();
}

class StatusCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Lists the daemon's recordings that are yours to see, why any is not running, and what "
        "went in, came out and was dropped at each stage.");
    DeclareSocket(arguments, socket_);
    arguments.Choice("--format", "table|text|json|prometheus", format_, "the default is a table");
    arguments.Example("auxreel status --format prometheus > auxreel.prom",
                      "Write metrics for the node exporter's textfile collector.");
  }

  Result<int> Run() override {
    AUXREEL_ASSIGN(const Value status, Client(socket_).Call({"status"}));
    if (format_ == "json") return Print(ToJson(status) + '\n');
    return Print(format_ == "prometheus" ? AsPrometheus(status) : AsTable(status));
  }

 private:
  std::string socket_;
  std::string format_;
};

}  // namespace

std::unique_ptr<Command> MakeStatusCommand() { return std::make_unique<StatusCommand>(); }

}  // namespace auxreel
