#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/unique_fd.h"

namespace auxreel::test {

struct Outcome {
  int status = 0;  // As a shell reports it: 128 + N for signal N.
  std::string out;
  std::string err;
};

// A bash command line running in a process group of its own, with this build's programs first on
// PATH and `pipefail` set. Whatever is left of the group is killed with the object.
class Process {
 public:
  explicit Process(const std::string& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // The shell's, or the program's if the command line starts with `exec`.
  [[nodiscard]] pid_t pid() const { return pid_; }

  // What it has written so far.
  [[nodiscard]] std::string out() const;
  [[nodiscard]] std::string err() const;

  void Signal(int signal) const;
  [[nodiscard]] bool Running();
  Outcome Wait();

 private:
  void Reap(int options);

  UniqueFd out_;
  UniqueFd err_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

// Runs a command line to its end.
Outcome Shell(const std::string& command);

// The same, for one that must succeed.
Outcome Must(const std::string& command);

// Polls until `condition` holds. The limit is generous, because it only bounds a failing test.
[[nodiscard]] bool WaitUntil(const std::function<bool()>& condition,
                             std::chrono::seconds limit = std::chrono::seconds(120));

// Waits for `text` on its standard error.
[[nodiscard]] bool Says(const Process& process, std::string_view text);

// Assignments for env(1) that keep sanitizers' reports and coverage going where they are collected.
inline constexpr std::string_view kInstrumentVariables =
    R"("ASAN_OPTIONS=$ASAN_OPTIONS" "UBSAN_OPTIONS=$UBSAN_OPTIONS" "TSAN_OPTIONS=$TSAN_OPTIONS" )"
    R"("LLVM_PROFILE_FILE=$LLVM_PROFILE_FILE")";

std::vector<std::string> Lines(std::string_view text);
std::size_t CountOf(std::string_view text, std::string_view part);

// The first line that differs. Empty if none does.
std::string Difference(const std::vector<std::string>& ours,
                       const std::vector<std::string>& theirs);

}  // namespace auxreel::test
