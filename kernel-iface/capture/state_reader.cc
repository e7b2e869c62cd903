#include "kernel-iface/capture/state_reader.h"

#include <algorithm>
#include <utility>

#include "kernel-iface/procfs/existing_state.h"
#include "proto/record/sideband.h"

namespace auxreel {
namespace {

constexpr std::chrono::milliseconds kMinPause{250};

// A reading takes CPU time that the drain is short of, so it gets a twentieth at most.
constexpr int kPauseFactor = 20;

}  // namespace

std::vector<std::string> StateReader::ReadAtStart(Bytes& out) {
  ExistingState state(host_.procfs, plan_.events.front().attr, {{}, plan_.wants_data_maps()}, out);
  std::vector<std::string> notices;
  if (plan_.sees_kernel()) {
    if (const Result<> added = state.AddKernel(); !added) notices.push_back(added.error().message);
    state.AddBpfPrograms();
  }
  // Until its exec, our own command is a copy of us. From then on the kernel tells all.
  if (target_.is_own_command()) return notices;
  bool complained = false;
  for (const std::int32_t pid : target_.Processes()) {
    known_.insert(pid);
    const Result<> added = state.AddProcess(pid);
    if (!added && !std::exchange(complained, true)) notices.push_back(added.error().message);
  }
  return notices;
}

void StateReader::FindNewcomers(ByteSpan records) {
  if (target_.cgroup().empty()) return;
  const Attr& attr = plan_.events.front().attr;
  Pids seen;
  Pids exited;
  for (const Record record : Records(records)) {
    const std::uint32_t type = record.type();
    const bool switch_in =
        type == PERF_RECORD_SWITCH_CPU_WIDE && (record.misc() & PERF_RECORD_MISC_SWITCH_OUT) == 0;
    if (switch_in || type == PERF_RECORD_SAMPLE || type == PERF_RECORD_ITRACE_START) {
      seen.insert(ReadSampleId(attr, record).value_or(SampleId()).pid);
      continue;
    }
    if (type != PERF_RECORD_FORK && type != PERF_RECORD_COMM && type != PERF_RECORD_EXIT) continue;
    const auto parsed = ParseSideband(attr, record);
    if (!parsed) continue;
    const auto* fork = std::get_if<ForkRecord>(&parsed->body);
    const auto* comm = std::get_if<CommRecord>(&parsed->body);
    const auto* exit = std::get_if<ExitRecord>(&parsed->body);
    if (fork != nullptr && fork->pid == fork->tid) known_.insert(fork->pid);
    if (comm != nullptr && comm->exec) known_.insert(comm->pid);
    if (exit != nullptr && exit->pid == exit->tid) exited.insert(exit->pid);
  }
  for (const std::int32_t pid : seen) {
    if (pid > 0 && known_.insert(pid).second) newcomers_.insert(pid);
  }
  for (const std::int32_t pid : exited) known_.erase(pid);
}

Bytes StateReader::Read(PerfTime time, const std::optional<Pids>& only) const {
  Bytes out;
  ExistingState state(host_.procfs, plan_.events.front().attr, {time, plan_.wants_data_maps()},
                      out);
  for (const std::int32_t pid : target_.Processes()) {
    if (!only || only->contains(pid)) std::ignore = state.AddProcess(pid);
  }
  return out;
}

void StateReader::MarkStale(PerfTime time, bool urgent) {
  stale_since_ = time;
  if (urgent) next_reading_ = {};
}

PerfTime StateReader::Poll(PerfTime watermark, Bytes& out) {
  if (reading_.valid()) {
    if (reading_.wait_for(Clock::duration()) == std::future_status::timeout) return reading_time_;
    Finish(out);
    next_reading_ =
        began_ + std::max<Clock::duration>(kMinPause, kPauseFactor * (Clock::now() - began_));
  }
  const bool all = stale_since_ && Clock::now() >= next_reading_;
  if (!all && newcomers_.empty()) return kEndOfTime;
  reading_time_ = std::max(watermark, PerfTime{1});
  if (all && newcomers_.empty()) reading_time_ = std::max(reading_time_, *stale_since_);
  if (all) stale_since_.reset();
  began_ = Clock::now();
  const auto only = all ? std::nullopt : std::optional(newcomers_);
  newcomers_.clear();
  // Where no thread is to be had, the next call does the reading itself.
  reading_ = std::async(std::launch::async | std::launch::deferred,
                        [this, time = reading_time_, only] { return Read(time, only); });
  return reading_time_;
}

void StateReader::Finish(Bytes& out) {
  if (reading_.valid()) Append(out, reading_.get());
}

}  // namespace auxreel
