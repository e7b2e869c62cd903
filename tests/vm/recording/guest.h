#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <gmock/gmock.h>

#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {

// A line of the workload's log.
struct LoggedRound {
  std::int32_t tid = 0;
  std::int32_t cpu = 0;
  unsigned loops = 0;
  std::string bytes;
};

// "FROM TO", as symbol+offset, by thread.
using Paths = std::map<std::int32_t, std::vector<std::string>>;

// The bytes of each AUX buffer, by its CPU or else its thread.
using Streams = std::map<std::int32_t, std::string>;

// A test in a folder of its own, where the workload logs to `log` and captures go to `perf.data`.
class GuestTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Expects success, and returns the output.
  static std::string Run(const std::string& command);

  static void Touch(const std::string& file);
  static void Await(const std::string& file);

  // Stops a recorder of ours with SIGSTOP, and so its drain.
  static void Stall(const Process& recorder);

  // Ends a recorder as Ctrl-C does, and expects success.
  static Outcome Finish(Process& recorder);

  // In the order of their times.
  static std::vector<LoggedRound> Logged(const std::string& log = "log");
  static void AwaitRounds(std::size_t count);

  static Streams StreamsOf(const std::vector<LoggedRound>& rounds, bool per_thread = false);
  static Streams StreamsIn(const std::string& file = "perf.data");

  static Paths PathsOf(const std::vector<LoggedRound>& rounds);

  // What stock perf makes of a file. An error in the trace is a line of thread 0.
  static Paths PathsByPerf(const std::string& file = "perf.data");

  // What we make of it.
  static Paths PathsByUs(const std::string& file = "perf.data");

  // The file holds the logged bytes, and both decoders find the logged branches in it.
  static void ExpectCaptureMatchesLog(bool per_thread = false);

  // The lines of `text` that contain `part`.
  static std::vector<std::string> LinesWith(const std::string& text, std::string_view part);

 private:
  TempDir dir_;
};

}  // namespace auxreel::test
