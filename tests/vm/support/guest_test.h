#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/vm/support/paths.h"

namespace auxreel::test {

// A test in the guest. It runs in a folder of its own, where captures go to `perf.data`, and starts
// with an empty true path, every CPU online, and virtual PT's default settings. If it fails, the
// folder is copied to /vm/out.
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

  static void Configure(const virtual_pt::Settings& settings);

  static int CpuCount();  // Online or not.
  static void SetOnline(int cpu, bool online);

  // perf.data holds all that was traced, and so many calls of the workload's step().
  static DecodedPaths ExpectWholeCapture(std::size_t steps);

  // The lines of `text` that contain `part`.
  static std::vector<std::string> LinesWith(const std::string& text, std::string_view part);

 private:
  TempDir dir_;
};

}  // namespace auxreel::test
