// Keeps the triggers live in the processes that a recording's own records speak of, and in no
// others: who may record a process may probe it. Owned by the recorder's thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernel-iface/bpf/trigger_probes.h"
#include "kernel-iface/capture/kernel_source.h"
#include "proto/event/capture_spec.h"
#include "recorder/flight/condition.h"
#include "recorder/flight/function_probes.h"
#include "recorder/flight/program_reader.h"

namespace auxreel {

class ProbeManager {
 public:
  // With `kernel.owner`, a process that is not that user's, or has gained privileges, is left
  // alone.
  ProbeManager(const std::vector<Condition>& conditions, const CaptureSpec& spec,
               const KernelSourceOptions& kernel, FileOpener& files, ProgramReader& programs);

  // Null where no condition needs BPF, or where it is not to be had.
  [[nodiscard]] TriggerProbes* probes() const { return probes_ ? probes_->get() : nullptr; }

  // For the recording's command, while it is held before its exec.
  Result<> AddCommand(std::int32_t pid);

  // Once the processes that exist have been followed. Fails if a condition names a file or a
  // function that is not there.
  Result<> Begin();

  void Follow(const Sideband& record);

  // After each sweep's records, with the callers that have been seen in the time that they cover.
  void EndSweep(const std::vector<TriggerHit>& new_callers);

  // Of calls that may have been missed.
  std::vector<std::string> TakeNotices() { return functions_.TakeNotices(); }

  // Why not every probe is live.
  [[nodiscard]] std::optional<Error> Shortcoming() const;

 private:
  [[nodiscard]] Result<> CheckConditions() const;
  void FollowCgroup() const;
  void ForgetVanished();
  void AddCaller(const TriggerHit& hit);
  [[nodiscard]] bool MayProbe(std::int32_t pid) const;
  void ProbeIfPermitted(std::int32_t pid, const std::function<void()>& probe);
  void AddProcess(std::int32_t pid);
  void AddMapping(const MmapRecord& record);
  SharedFd OpenProgram(const MmapRecord& record);

  const CaptureSpec& spec_;
  const std::optional<uid_t> member_;
  FileOpener& files_;
  ProgramReader& programs_;
  const std::string cgroup_;  // Its folder, if that is the target.
  const bool has_functions_;
  const Result<std::unique_ptr<TriggerProbes>> probes_;
  FunctionProbes functions_;
  std::set<std::int32_t> named_;  // The processes of -p and -t, and the command.
  std::set<std::int32_t> processes_;
  std::set<std::int32_t> leaderless_;  // Their first threads have exited.
  std::set<std::int32_t> exited_;      // In this sweep.
  std::set<std::int32_t> missed_;      // At the last census.
  std::chrono::steady_clock::time_point next_census_;
  std::optional<Error> missing_file_;
  std::optional<Error> unwatched_;
};

}  // namespace auxreel
