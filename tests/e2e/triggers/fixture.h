#pragma once

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/text.h"
#include "proto/perfdata/replay.h"
#include "tests/support/as_root.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {

class FlightTest : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(Shell(AsRoot("true")).status, 0) << "triggers need root or sudo";
  }
  void TearDown() override { TakeOwnership(); }

  void TakeOwnership() { Shell(AsRoot(fmt::format("chown -R {} {}", getuid(), dir_.path()))); }

  // Starts the watched program, which does `steps` after Go().
  void StartProgram(const std::string& steps, const std::string& prefix = "") {
    program_.emplace(
        fmt::format("ulimit -c 0; exec {} {} wait={} {}", prefix, binary_, dir_ / "go", steps));
    ASSERT_TRUE(WaitUntil([&] {
      return Shell(
                 fmt::format("grep -q nanosleep /proc/{0}/wchan && grep -qx watched /proc/{0}/comm",
                             program_->pid()))
                 .status == 0;
    }));
  }
  void Go() { dir_.Write("go", ""); }

  [[nodiscard]] std::vector<std::string> Files() const {
    std::vector<std::string> files;
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(folder_, absent)) {
      files.push_back(entry.path());
    }
    std::ranges::sort(files);
    return files;
  }

  std::vector<Trigger> Triggers() {
    TakeOwnership();
    std::vector<Trigger> triggers;
    for (const std::string& file : Files()) {
      triggers.push_back(TriggerOf(*ReplaySource::Open(file).value()).value());
    }
    return triggers;
  }

  // Whether a uprobe has replaced the first byte of handle_request.
  bool IsProbed(pid_t pid) {
    const Outcome byte = Shell(
        AsRoot(fmt::format("bash -c 'base=0x$(head -1 /proc/{0}/maps | cut -d- -f1); "
                           "at=0x$(nm {1} | grep \" handle_request$\" | cut -d\" \" -f1); "
                           "dd if=/proc/{0}/mem bs=1 skip=$((base + at)) count=1 status=none'",
                           pid, binary_)));
    EXPECT_EQ(byte.out.size(), 1) << byte.err;
    return byte.out == "\xcc";
  }

  TempDir dir_;
  std::string folder_ = dir_ / "snapshots";
  std::string binary_ = BuildPath("tests/programs/watched");
  std::optional<Process> program_;
};

}  // namespace auxreel::test
