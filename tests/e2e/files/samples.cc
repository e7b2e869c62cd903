#include "tests/e2e/files/samples.h"

#include <algorithm>

#include <gtest/gtest.h>

#include "base/file.h"
#include "base/text.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

// Without samples from trace. In a pipe, perf can pass over trace only by decoding it.
std::string PerfScript(const std::string& path, std::string_view options) {
  return PerfOn(path, fmt::format("script {} {}", IsPipeFormat(path) ? "--itrace=e" : "--no-itrace",
                                  options));
}

}  // namespace

bool IsPipeFormat(const std::string& path) {
  const std::string content = ReadFile(path).value_or("");
  return content.size() > 8 && content[8] == 16;
}

std::vector<std::string> Squeezed(std::string_view text) {
  std::vector<std::string> lines;
  for (std::string line : Lines(text)) {
    std::ranges::replace(line, '\t', ' ');
    std::string squeezed;
    for (const std::string_view word : Split(line, ' ')) {
      squeezed.append(squeezed.empty() ? "" : " ").append(word);
    }
    if (!squeezed.empty()) lines.push_back(std::move(squeezed));
  }
  return lines;
}

std::vector<std::string> FromJsonl(std::string_view jsonl, std::string_view expression) {
  const TempDir folder;
  const std::string program = folder.Write("program", std::string(R"jq(
      def time: .time // "" | ("0" * (10 - length) // "") + . | "\(.[:-9]).\(.[-9:]):";
      def cpu: "[\("00\(.cpu)"[-3:])]";
      def event: "\(.event):";
      def hex: ltrimstr("0x");
      select(.type == "sample") | )jq") + std::string(expression));
  const Outcome jq = Shell("jq -r -f " + program + " " + folder.Write("input", jsonl));
  EXPECT_EQ(jq.status, 0) << jq.err;
  return Squeezed(jq.out);
}

std::vector<std::string> OurSamples(std::string_view jsonl) {
  return FromJsonl(jsonl, R"jq("\(.tid // -1) \(time) \(.period) \(event) \(.ip | hex)")jq");
}

std::string PerfOn(const std::string& path, std::string_view arguments) {
  return IsPipeFormat(path) ? fmt::format("cat {} | perf {} -i -", path, arguments)
                            : fmt::format("perf {} -f -i {}", arguments, path);
}

std::vector<std::string> PerfsSamples(const std::string& path) {
  const Outcome perf = Shell(PerfScript(path, "--ns -G -F tid,time,period,event,ip") +
                             " | sed '/instruction trace error/d'");
  EXPECT_EQ(perf.status, 0) << perf.err;
  return Squeezed(perf.out);
}

std::vector<std::string> OurStacks(std::string_view jsonl) {
  std::vector<std::string> stacks = FromJsonl(jsonl, R"jq(
      [(.callchain[]?.ip | hex), (.branch_stack[]? | "\(.from | hex)>\(.to | hex)")] as $words
      | select($words != []) | "\(.time) \($words | join(" "))")jq");
  // The members of a group share one record, which perf dumps once.
  stacks.erase(std::ranges::unique(stacks).begin(), stacks.end());
  return stacks;
}

std::vector<std::string> PerfsStacks(const std::string& path) {
  return StacksInPerfDump(Shell(PerfScript(path, "-D -G -F time") + " | grep -av '^\\. '").out);
}

std::vector<std::string> StacksInPerfDump(std::string_view dump) {
  constexpr auto kFirstMarker = static_cast<std::uint64_t>(-4095);
  std::vector<std::string> stacks;
  std::string time;
  for (const std::string& line : Squeezed(dump)) {
    const std::vector<std::string_view> words = Split(line, ' ');
    if (line.find("PERF_RECORD_SAMPLE(") != std::string::npos) {
      time = words[words[1].starts_with("0x") ? 0 : 1];
    }
    if (words[0] != "....." || words.size() < 3 || !words[1].ends_with(':')) continue;
    const auto address = ParseUnsigned(words[2], 16);
    const bool branch = words.size() > 4 && words[3] == "->";
    if (!address || (!branch && *address >= kFirstMarker)) continue;
    if (!time.empty()) stacks.push_back(std::exchange(time, ""));
    stacks.back() += fmt::format(" {:x}", *address);
    if (branch) stacks.back() += fmt::format(">{:x}", ParseUnsigned(words[4], 16).value());
  }
  return stacks;
}

}  // namespace auxreel::test
