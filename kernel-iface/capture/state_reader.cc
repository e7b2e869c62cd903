#include "kernel-iface/capture/state_reader.h"

#include <algorithm>
#include <utility>

#include "kernel-iface/procfs/existing_state.h"

namespace auxreel {
namespace {

constexpr std::chrono::milliseconds kMinPause{250};

// A reading takes CPU time that the drain is short of, so it gets a twentieth at most.
constexpr int kPauseFactor = 20;

}  // namespace

std::vector<std::string> StateReader::ReadAtStart(Bytes& out) const {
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
    const Result<> added = state.AddProcess(pid);
    if (!added && !std::exchange(complained, true)) notices.push_back(added.error().message);
  }
  return notices;
}

Bytes StateReader::Read(PerfTime time) const {
  Bytes out;
  ExistingState state(host_.procfs, plan_.events.front().attr, {time, plan_.wants_data_maps()},
                      out);
  for (const std::int32_t pid : target_.Processes()) std::ignore = state.AddProcess(pid);
  return out;
}

void StateReader::MarkStale(PerfTime time, bool urgent) {
  stale_since_ = time;
  if (urgent) next_reading_ = {};
}

PerfTime StateReader::Poll(PerfTime watermark, Bytes& out) {
  if (reading_.valid()) {
    if (reading_.wait_for(Clock::duration()) != std::future_status::ready) return reading_time_;
    Finish(out);
    next_reading_ =
        began_ + std::max<Clock::duration>(kMinPause, kPauseFactor * (Clock::now() - began_));
  }
  if (!stale_since_ || Clock::now() < next_reading_) return kEndOfTime;
  reading_time_ = std::max({*std::exchange(stale_since_, std::nullopt), watermark, PerfTime{1}});
  began_ = Clock::now();
  reading_ = std::async(std::launch::async, [this, time = reading_time_] { return Read(time); });
  return reading_time_;
}

void StateReader::Finish(Bytes& out) {
  if (reading_.valid()) Append(out, reading_.get());
}

}  // namespace auxreel
