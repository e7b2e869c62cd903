#include <algorithm>
#include <cstring>
#include <span>

#include <fmt/format.h>

#include "base/escape.h"
#include "decoder/output/views/divergences.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

using Path = std::span<const Routine* const>;

constexpr std::size_t kShownPaths = 10;
constexpr std::size_t kShownInChain = 40;

std::span<const SlowPath> Leading(const std::vector<SlowPath>& slow_paths) {
  return std::span(slow_paths).first(std::min(slow_paths.size(), kShownPaths));
}

std::string_view NameOf(const SlowPath& slow_path, const std::string& function) {
  if (!slow_path.path.empty()) return slow_path.path.back()->name;
  return function.empty() ? std::string_view("the thread") : function;
}

Path CallersOf(const SlowPath& slow_path) {
  return Path(slow_path.path).first(std::max<std::size_t>(slow_path.path.size(), 1) - 1);
}

// The deepest call that holds most of a slow path's extra time comes last.
std::vector<const Routine*> WholePath(const SlowPath& slow_path) {
  std::vector<const Routine*> path = slow_path.path;
  path.insert(path.end(), slow_path.mostly_in.begin(), slow_path.mostly_in.end());
  return path;
}

// A recursion is spelled once. If it is still too long, the middle gives way.
std::string Chain(Path path) {
  std::vector<std::string> links;
  for (auto at = path.begin(); at != path.end();) {
    const auto next =
        std::find_if(at, path.end(), [&](const Routine* other) { return other != *at; });
    links.push_back(TerminalText((*at)->name));
    if (next - at > 1) links.back() += fmt::format(" ({} deep)", next - at);
    at = next;
  }
  if (links.size() > kShownInChain) {
    const auto middle = links.begin() + kShownInChain / 2;
    *middle = fmt::format("({} more)", links.size() - kShownInChain + 1);
    links.erase(middle + 1, links.end() - (kShownInChain / 2 - 1));
  }
  return fmt::format("{}", fmt::join(links, " > "));
}

std::string DescribeTrigger(const Trigger& trigger) {
  std::string text = "Triggered by " + TerminalText(trigger.when);
  if (const char* name = sigabbrev_np(trigger.signal); trigger.signal != 0 && name != nullptr) {
    text += fmt::format(" (SIG{})", name);
  }
  text += ".\n";
  if (trigger.suppressed > 0) {
    text += Counted(trigger.suppressed, "earlier trigger") + " got no snapshot.\n";
  }
  if (trigger.missing_ns > 0) {
    text += fmt::format("Up to {} of it is missing from the snapshot.\n",
                        FormatNanoseconds(trigger.missing_ns));
  }
  return text;
}

class TextWriter {
 public:
  explicit TextWriter(const Explanation& explanation) : of_(explanation) {}

  [[nodiscard]] std::string Headline() const {
    const CallRecord& slowest = of_.slowest;
    const std::string function = TerminalText(of_.function);
    const std::string took = Cost(slowest.duration);
    std::string text;
    if (!of_.trigger) {
      text = fmt::format("The slowest of {} calls of {} took {}", FormatCount(of_.calls), function,
                         took);
    } else if (of_.trigger->start.ns == 0) {
      text = fmt::format("The {} before it", took);
    } else if (function.empty()) {
      const bool probes = of_.trigger->when.starts_with("usdt");
      text = fmt::format("{} {}", probes ? "The time between the probes was" : "Off the CPU for",
                         took);
    } else {
      text = fmt::format("This call of {} took {}", function, took);
    }
    if (slowest.thread.tid >= 0) {
      text +=
          fmt::format(", in thread {} ({})", slowest.thread.tid, TerminalText(slowest.thread.comm));
    }
    if (of_.typical != nullptr)
      text += fmt::format("; a typical one took {}", Cost(of_.typical->duration));
    if (slowest.guessed) {
      text += ".\nIts goroutine is a guess, so it may be made of parts of different calls";
    } else if (of_.typical != nullptr && of_.typical->guessed) {
      text += ".\nThe typical one's goroutine is a guess";
    }
    return text + ".\n";
  }

  [[nodiscard]] std::string Split() const {
    const Spent slow = of_.slowest.Split();
    const Spent typical = of_.typical != nullptr ? of_.typical->Split() : Spent();
    std::string text = '\n' + Columns(of_.trigger ? "this" : "slowest", "typical", "") + '\n';
    for (const Activity activity : kActivities) {
      text += Columns(Cost(slow[activity]), Cost(typical[activity]), NameOf(activity)) + '\n';
    }
    return text;
  }

  [[nodiscard]] std::string Cause() const {
    if (of_.slow_paths.empty()) return {};
    const SlowPath& first = of_.slow_paths.front();
    const std::vector<const Routine*> path = WholePath(first);
    std::string text =
        fmt::format("\nThe largest part of the {}, {}, is in {}{}",
                    of_.typical != nullptr ? "difference" : "time", Cost(first.innermost_extra),
                    TerminalText(path.empty() ? NameOf(first, of_.function) : path.back()->name),
                    first.own_code ? " itself" : "");
    const std::string start = of_.function.empty() ? "" : TerminalText(of_.function) + " > ";
    text += path.empty() ? ".\n" : fmt::format(":\n  {}{}\n", start, Chain(path));
    if (!of_.inferred.empty())
      text += "Where stacks were cut, the code's direct calls lead through:";
    for (const Routine* routine : of_.inferred) text += ' ' + TerminalText(routine->name);
    return of_.inferred.empty() ? text : text + ".\n";
  }

  [[nodiscard]] std::string SlowPaths() const {
    if (of_.slow_paths.empty()) return {};
    std::string text =
        of_.typical != nullptr ? "\nWhat makes the difference" : "\nWhere the time went";
    text += of_.sampled ? ", estimated from samples:\n" : ":\n";
    for (const SlowPath& slow_path : Leading(of_.slow_paths)) {
      if (100 * slow_path.extra() < of_.slow_paths.front().extra()) break;
      text += Columns(Cost(slow_path.slow.sum()), Cost(slow_path.typical),
                      TerminalText(NameOf(slow_path, of_.function)) + Remarks(slow_path)) +
              '\n';
      if (!slow_path.mostly_in.empty()) {
        text += Columns("", "", "  mostly in " + Chain(slow_path.mostly_in)) + '\n';
      }
      if (const Path callers = CallersOf(slow_path); !callers.empty()) {
        text += Columns("", "", "  by way of " + Chain(callers)) + '\n';
      }
    }
    return text;
  }

  [[nodiscard]] std::string Ending() const {
    std::string text;
    if (!of_.stack.empty()) {
      text +=
          fmt::format("\nThe thread's stack when it was last seen, {} before, innermost first:\n",
                      Cost(of_.trigger->time.ns - of_.last_seen.ns));
    }
    for (const Routine* routine : of_.stack) text += "  " + TerminalText(routine->name) + '\n';
    if (!of_.last_calls.empty()) text += "\nIts last calls, and how long before the trigger:\n";
    for (const auto& [routine, time] : of_.last_calls) {
      text += fmt::format("{:>12}  {}\n", Cost(of_.trigger->time.ns - time.ns),
                          TerminalText(routine->name));
    }
    return text;
  }

 private:
  [[nodiscard]] std::string Cost(std::uint64_t cost) const {
    return FormatCost(cost, of_.coverage.unit());
  }

  [[nodiscard]] std::string Columns(std::string_view slow, std::string_view typical,
                                    std::string_view label) const {
    std::string text = fmt::format("{:>12}", slow);
    if (of_.typical != nullptr) text += fmt::format(" {:>12}", typical);
    return label.empty() ? text : fmt::format("{}  {}", text, label);
  }

  [[nodiscard]] std::string Remarks(const SlowPath& slow_path) const {
    std::string text = slow_path.own_code ? ", in its own code" : "";
    if (!slow_path.own_code && !of_.sampled && slow_path.slow_calls > 0) {
      text += ", " + Counted(slow_path.slow_calls, "call");
      if (of_.typical != nullptr)
        text += fmt::format(" against {}", FormatCount(slow_path.typical_calls));
    }
    for (const Activity activity : kActivities) {
      if (activity == Activity::kRunning || 10 * slow_path.slow[activity] < slow_path.slow.sum())
        continue;
      text += fmt::format(", {} {}", NameOf(activity), Cost(slow_path.slow[activity]));
    }
    return text;
  }

  const Explanation& of_;
};

void WriteNames(JsonWriter& json, std::string_view key, Path path) {
  json.OpenList(key);
  for (const Routine* routine : path) json.Text("", routine->name);
  json.Close();
}

void WriteCall(JsonWriter& json, std::string_view key, const CallRecord& call) {
  json.OpenGroup(key);
  if (call.thread.tid >= 0) {
    json.Signed("pid", call.thread.pid);
    json.Signed("tid", call.thread.tid);
    json.Text("comm", call.thread.comm);
  }
  json.Time("start", call.start);
  json.Number("duration_ns", call.duration);
  if (call.guessed) json.Flag("guessed", true);
  WriteSpent(json, call.Split());
  json.Close();
}

}  // namespace

std::string ExplanationText(const Explanation& of, const std::string& file) {
  const TextWriter writer(of);
  std::string text = of.trigger ? DescribeTrigger(*of.trigger) : "";
  text += writer.Headline() + writer.Cause();
  if (of.divergences) text += DivergencesText(*of.divergences, of.coverage.unit());
  text += writer.Split() + writer.SlowPaths() + writer.Ending();
  if (!of.coverage.trace.timeless) {
    const std::uint64_t from = of.coverage.Offset(of.slowest.start);
    const std::uint64_t to = of.coverage.Offset({of.slowest.start.ns + of.slowest.duration});
    text += fmt::format(
        "\nTo see it on a timeline:\n"
        "  auxreel export {} --format perfetto --from {}us --to {}us -o slow.pftrace\n",
        TerminalText(file), from / 1000, to / 1000 + 1);
  }
  text += '\n';
  for (const std::string& sentence : Sentences(of.coverage)) text += "# " + sentence + '\n';
  return text;
}

std::string ExplanationJson(const Explanation& of) {
  return JsonDocument(of.coverage, [&](JsonWriter& json) {
    if (!of.function.empty()) json.Text("function", of.function);
    if (of.trigger) {
      json.OpenGroup("trigger");
      json.Text("when", of.trigger->when);
      json.Time("time", of.trigger->time);
      if (of.trigger->signal != 0) json.Signed("signal", of.trigger->signal);
      json.Number("suppressed", of.trigger->suppressed);
      json.Number("missing_ns", of.trigger->missing_ns);
      json.Close();
    }
    json.Flag("sampled", of.sampled);
    if (!of.trigger) json.Number("calls", of.calls);
    WriteCall(json, "slowest", of.slowest);
    if (of.typical != nullptr) WriteCall(json, "typical", *of.typical);
    if (!of.slow_paths.empty()) {
      const std::vector<const Routine*> path = WholePath(of.slow_paths.front());
      json.OpenGroup("cause");
      json.Text("name",
                path.empty() ? NameOf(of.slow_paths.front(), of.function) : path.back()->name);
      json.Number("extra_ns", of.slow_paths.front().innermost_extra);
      WriteNames(json, "path", path);
      json.Close();
    }
    if (of.divergences) WriteDivergences(json, *of.divergences);
    if (!of.inferred.empty()) WriteNames(json, "inferred", of.inferred);
    json.OpenList("callees");
    for (const SlowPath& slow_path : Leading(of.slow_paths)) {
      json.OpenGroup("");
      json.Text("name", NameOf(slow_path, of.function));
      json.Flag("own_code", slow_path.own_code);
      json.Number("extra_ns", slow_path.extra());
      json.Number("slowest_ns", slow_path.slow.sum());
      if (of.typical != nullptr) json.Number("typical_ns", slow_path.typical);
      if (!of.sampled && !slow_path.path.empty()) {
        json.Number("slowest_calls", slow_path.slow_calls);
        if (of.typical != nullptr) json.Number("typical_calls", slow_path.typical_calls);
      }
      WriteSpent(json, slow_path.slow);
      WriteNames(json, "by_way_of", CallersOf(slow_path));
      WriteNames(json, "mostly_in", slow_path.mostly_in);
      json.Close();
    }
    json.Close();
    if (!of.stack.empty()) WriteNames(json, "stack", of.stack);
    json.Time("stack_time", of.last_seen);
    if (!of.last_calls.empty()) {
      json.OpenList("last_calls");
      for (const auto& [routine, time] : of.last_calls) {
        json.OpenGroup("");
        json.Text("name", routine->name);
        json.Time("time", time);
        json.Close();
      }
      json.Close();
    }
  });
}

}  // namespace auxreel
