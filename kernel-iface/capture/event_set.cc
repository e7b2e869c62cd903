#include "kernel-iface/capture/event_set.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>
#include <utility>

#include "base/file.h"

namespace auxreel {
namespace {

// A thread that starts in one pass is attached in the next, and what it starts after that inherits.
// A busy process always has new threads, so the passes must end; but it takes many to catch up with
// a chain of threads that each start the next at once.
constexpr int kMaxAttachPasses = 64;
constexpr int kQuietPasses = 10;
constexpr std::chrono::milliseconds kQuietInterval{10};

// Zero if there is no such file. sysfs and cgroupfs do not use a number twice.
ino_t InodeOf(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

EventSet::EventSet(BufferContext context, const Target& target)
    : context_(std::move(context)),
      target_(target),
      watches_cpus_(context_.plan.scope == Scope::kCpus ||
                    std::ranges::any_of(context_.plan.events, &EventConfig::cpu_wide)) {
  for (const EventConfig& event : context_.plan.events)
    context_.instances.Add({event.attr, event.name});
}

Result<std::unique_ptr<EventSet>> EventSet::Open(const CaptureSpec& spec, const Host& host,
                                                 const Plan& plan, const Target& target,
                                                 Poller& poller) {
  RaiseDescriptorLimit();
  const std::size_t count = plan.scope == Scope::kThreads ? target.Threads().size()
                            : plan.scope == Scope::kTasks ? host.present_cpus.size()
                                                          : host.online_cpus.size();
  AUXREEL_ASSIGN(BufferSizes sizes, ChooseBufferSizes(spec, plan, count, host.rights.lockable()));
  for (;;) {
    std::unique_ptr<EventSet> set(new EventSet({host, plan, poller, sizes, count}, target));
    const Result<> attached = set->AttachAll();
    if (attached) return set;
    // Other recordings may hold a part of the lock limit, and only trying tells.
    AUXREEL_ASSIGN(const BufferSizes smaller,
                   ChooseBufferSizes(spec, plan, count, sizes.Total(count) - 1));
    if (attached.error().errnum != ENOBUFS || smaller.Total(count) == sizes.Total(count)) {
      return Failure(attached.error());
    }
    sizes = smaller;
  }
}

Instant EventSet::Now() const {
  const Tsc tsc{__builtin_ia32_rdtsc()};
  if (const auto& pt = context_.plan.pt; pt && pt->time) return {pt->time->ToPerfTime(tsc), tsc};
  return {MonotonicNow(), tsc};
}

Result<> EventSet::AttachAll() {
  const Scope scope = context_.plan.scope;
  AUXREEL_TRY(OpenCgroup());
  if (scope != Scope::kThreads) {
    // A task's events outlast hotplug, and can be opened for a CPU that is offline.
    for (const std::int32_t cpu : context_.host.present_cpus) AddSlot(cpu, -1);
  }
  if (scope != Scope::kCpus) AUXREEL_TRY(AttachThreads());
  if (watches_cpus_) {
    for (Slot& slot : slots_) {
      if (std::ranges::binary_search(context_.host.online_cpus, slot.cpu)) {
        AUXREEL_TRY(AttachCpu(slot));
      }
    }
  }
  for (std::size_t index = 0; index < context_.instances.size(); ++index) {
    const bool opened = !context_.instances[index].instances.empty();
    if (opened && !context_.plan.events[index].everywhere) return {};
  }
  if (!context_.plan.cpus.empty()) {
    return Fail("none of the events can run on CPUs {}.\n'auxreel doctor' shows each PMU's CPUs.",
                FormatCpuList(context_.plan.cpus));
  }
  return Fail("the target exited as it was being attached.\nGive a short program after '--'.");
}

Result<> EventSet::AttachThreads() {
  const bool per_thread = context_.plan.scope == Scope::kThreads;
  std::set<std::int32_t> attached;
  for (int pass = 0, quiet = 0; pass < kMaxAttachPasses; ++pass) {
    const std::size_t before = attached.size();
    auto threads = target_.Threads();
    // The newest is the likeliest to start another.
    if (pass > 0) std::ranges::sort(threads, std::greater(), &Subject::tid);
    for (Subject thread : threads) {
      if (!attached.insert(thread.tid).second) continue;
      thread.late = pass > 0 && !per_thread;
      has_late_threads_ |= thread.late;
      for (const Slot& slot :
           per_thread ? std::span(&AddSlot(-1, thread.tid), 1) : std::span(slots_)) {
        AUXREEL_TRY(slot.buffer->Attach(thread));
      }
    }
    quiet = attached.size() == before ? quiet + 1 : 0;
    if (quiet == 0) continue;
    // A thread that was being made as its parent was attached has inherited nothing, and is not yet
    // in /proc. Where threads are seen to start, give it time to appear.
    if (attached.size() == 1 || quiet > (has_late_threads_ ? kQuietPasses : 1)) break;
    std::this_thread::sleep_for(kQuietInterval);
  }
  return {};
}

Result<> EventSet::AttachCpu(Slot& slot) {
  slot.cpu_life = LifeOfCpu(slot.cpu);
  return slot.buffer->Attach({.cgroup_fd = cgroup_.get()});
}

EventSet::Slot& EventSet::AddSlot(std::int32_t cpu, std::int32_t tid) {
  const StreamLabel label{
      .stream = static_cast<std::uint32_t>(slots_.size()), .cpu = cpu, .tid = tid};
  return slots_.emplace_back(Slot{std::make_unique<EventBuffer>(context_, label, Now().time), cpu});
}

Result<> EventSet::OpenCgroup() {
  if (target_.cgroup().empty()) return {};
  cgroup_life_ = InodeOf(target_.cgroup());
  AUXREEL_ASSIGN(cgroup_, OpenFile(target_.cgroup(), O_RDONLY | O_DIRECTORY));
  return {};
}

// Zero while it is offline, and a new number each time that it comes back. The kernel tells a
// CPU's events nothing of that, and they stay dead; but it makes this folder anew.
ino_t EventSet::LifeOfCpu(std::int32_t cpu) const {
  return InodeOf(fmt::format("{}/devices/system/cpu/cpu{}/topology", context_.host.sysfs, cpu));
}

void EventSet::Start(Kind kind) {
  for (const Slot& slot : slots_) slot.buffer->Start(kind);
}

void EventSet::SetPaused(bool paused) {
  if (std::exchange(paused_, paused) == paused) return;
  for (const Slot& slot : slots_) {
    if (paused) {
      slot.buffer->Disable(Kind::kData);
    } else if (!frozen_) {
      slot.buffer->Enable(Kind::kData);
    }
  }
}

void EventSet::Freeze() {
  frozen_ = true;
  for (const Slot& slot : slots_) slot.buffer->Disable(Kind::kTrace);
}

void EventSet::FlushTraceOlderThan(PerfTime time, PerfTime horizon) {
  if (paused_) return;
  for (const Slot& slot : slots_) {
    if (slot.buffer->TraceUntil(horizon) < time) slot.buffer->CycleTrace(horizon);
  }
}

Findings EventSet::Drain(Batch& batch) {
  const Instant now = Now();
  Findings findings;
  for (const Slot& slot : slots_) {
    if (slot.buffer->Drain(batch, now, findings) && !paused_) slot.buffer->CycleTrace(now.time);
  }
  if (!std::exchange(frozen_, false)) return findings;
  batch.snapshot = true;
  for (const Slot& slot : slots_) {
    slot.buffer->Snapshot(batch, now);
    if (!paused_) slot.buffer->Enable(Kind::kData);
  }
  return findings;
}

bool EventSet::HasRecords() const {
  return std::ranges::any_of(slots_, [](const Slot& slot) { return slot.buffer->HasRecords(); });
}

void EventSet::Close(Batch& batch) {
  SetPaused(true);
  batch.snapshot = context_.plan.pt && context_.plan.pt->snapshot;
  for (const Slot& slot : slots_) {
    Retire(*slot.buffer, batch);
    if (batch.snapshot) slot.buffer->Snapshot(batch, Now());
  }
  slots_.clear();
}

void EventSet::Retire(EventBuffer& buffer, Batch& batch) {
  buffer.Disable(Kind::kData);
  buffer.Disable(Kind::kSideband);
  const Instant now = Now();
  Findings unused;
  buffer.Drain(batch, now, unused);
  buffer.ReportFinalLoss(batch, now.time);
}

bool EventSet::FollowChanges(Batch& batch, std::vector<std::string>& notices) {
  if (!watches_cpus_ || frozen_) return false;
  const ino_t cgroup_life = cgroup_ ? InodeOf(target_.cgroup()) : 0;
  const bool new_cgroup = cgroup_life != 0 && cgroup_life != cgroup_life_ && OpenCgroup();
  if (new_cgroup) {
    notices.push_back(fmt::format("{} was made anew; recording it from here on", target_.cgroup()));
  }
  // We cannot know whether anything ran before we noticed, so it counts as a loss of unknown size.
  const auto missed = [&](std::int32_t cpu) {
    batch.gaps.push_back({.cause = GapCause::kOverload, .time = Now().time, .cpu = cpu});
  };
  if (new_cgroup) missed(-1);
  bool reopened = false;
  for (Slot& slot : slots_) {
    const ino_t life = LifeOfCpu(slot.cpu);
    if (life == 0 || (life == slot.cpu_life && !new_cgroup)) continue;
    const Result<> done = Reopen(slot, batch);
    if (!done && done.error().errnum == ENODEV) {
      slot.cpu_life = 0;  // It is still on its way up, or down.
      continue;
    }
    if (!done) {
      notices.push_back(fmt::format("CPU {} is not recorded: {}", slot.cpu, done.error().message));
    } else if (!new_cgroup) {
      notices.push_back(fmt::format("CPU {} came online; recording it from here on", slot.cpu));
    }
    if (!done || !new_cgroup) missed(slot.cpu);
    reopened = true;
  }
  return reopened;
}

Result<> EventSet::Reopen(Slot& slot, Batch& batch) {
  if (context_.plan.scope == Scope::kCpus) {
    // PT stays busy until the old event is both closed and unmapped.
    Retire(*slot.buffer, batch);
    slot.buffer = std::make_unique<EventBuffer>(context_, slot.buffer->Successor(), Now().time);
  }
  Result<> attached = AttachCpu(slot);
  slot.buffer->Enable(Kind::kSideband);
  if (!paused_) slot.buffer->Enable(Kind::kData);
  return attached;
}

bool EventSet::TasksEnded() {
  if (context_.plan.scope == Scope::kCpus) return false;
  bool ended = true;
  for (const Slot& slot : slots_) ended &= slot.buffer->Ended();
  return ended;
}

PerfTime EventSet::TraceUntil(PerfTime horizon) {
  PerfTime until = horizon;
  if (paused_) return until;
  for (const Slot& slot : slots_) until = std::min(until, slot.buffer->TraceUntil(horizon));
  return until;
}

}  // namespace auxreel
