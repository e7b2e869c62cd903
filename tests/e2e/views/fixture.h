// Runs the views in a folder of their own, and reads their stacks and timelines back.
#pragma once

#include <algorithm>
#include <cctype>
#include <map>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "base/result.h"
#include "base/text.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {

class Views : public ::testing::Test {
 protected:
  // In the test's folder, with the test programs in $P.
  Outcome Try(const std::string& command) {
    return Shell(fmt::format("set -e; cd {0}; export HOME={0} P={1}; {2}", folder.path(),
                             BuildPath("tests/programs"), command));
  }

  std::string Run(const std::string& command) {
    const Outcome outcome = Try(command);
    EXPECT_EQ(outcome.status, 0) << command << "\n" << outcome.err;
    return outcome.out;
  }

  void Capture(const std::string& pattern) {
    Run("auxreel capture --emulate --no-code -- $P/call_patterns " + pattern);
  }

  // "Outer;Inner 3" for the calls of the program's own functions, which have capitals. What the
  // libraries do in between differs from one version to the next.
  std::vector<std::string> CallCounts(const std::string& file = "perf.data") {
    std::map<std::string, std::uint64_t> counts;
    for (const std::string& line :
         Lines(Run("auxreel export --format folded --cost count " + file))) {
      std::string path;
      bool own = false;
      for (const auto frame : Split(std::string_view(line).substr(0, line.rfind(' ')), ';')) {
        own = std::isupper(frame.front()) != 0;
        if (own) path += (path.empty() ? "" : ";") + std::string(frame);
      }
      if (own) counts[path] += ParseUnsigned(line.substr(line.rfind(' ') + 1)).value();
    }
    std::vector<std::string> lines;
    lines.reserve(counts.size());
    for (const auto& [path, count] : counts) lines.push_back(fmt::format("{} {}", path, count));
    return lines;
  }

  static std::string Decode(std::string_view message) {
    return fmt::format(" | protoc --decode={} -I {} schemas.proto", message,
                       SourcePath("tests/e2e/views"));
  }

  // The slices of a Perfetto trace as "outer;inner", nested as Perfetto does it: by time, and then
  // in the order of writing.
  std::vector<std::string> Slices(const std::string& arguments) {
    struct Event {
      std::uint64_t time = 0;
      std::string type, name, track;
    };
    std::vector<Event> events;
    std::map<std::string, std::string> names;
    std::string id;
    for (const std::string& line :
         Lines(Run("auxreel export --format perfetto " + arguments + Decode("Trace")))) {
      const std::string_view key = Trim(std::string_view(line).substr(0, line.find(':')));
      const std::string value = line.substr(std::min(line.find(':'), line.size() - 2) + 2);
      if (key == "timestamp") events.push_back({ParseUnsigned(value).value()});
      if (key == "type") events.back().type = value;
      if (key == "track_uuid") events.back().track = value;
      if (key == "name_iid") events.back().name = value;
      if (key == "iid") id = value;
      if (key == "name") names.try_emplace(id, value.substr(1, value.size() - 2));
    }
    std::ranges::stable_sort(events, {}, &Event::time);
    std::map<std::string, std::vector<std::string>> open;
    std::vector<std::string> slices;
    for (const Event& event : events) {
      std::vector<std::string>& stack = open[event.track];
      if (event.type == "END") {
        EXPECT_FALSE(stack.empty());
        if (!stack.empty()) stack.pop_back();
      } else if (event.type != "COUNTER") {
        slices.push_back((stack.empty() ? "" : stack.back() + ';') + names.at(event.name));
        if (event.type == "BEGIN") stack.push_back(slices.back());
      }
    }
    for (const auto& [track, stack] : open) EXPECT_THAT(stack, ::testing::IsEmpty());
    return slices;
  }

  static auto CountEnding(const std::vector<std::string>& slices, std::string_view end) {
    return std::ranges::count_if(slices, [&](const auto& slice) { return slice.ends_with(end); });
  }

  TempDir folder;
};

}  // namespace auxreel::test
