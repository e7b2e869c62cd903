#include "kernel-iface/capture/attacher.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/file.h"
#include "kernel-iface/capture/watermarks.h"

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

void Enable(EventBuffer& buffer, bool paused) {
  buffer.Enable(EventBuffer::Kind::kSideband);
  if (!paused) buffer.Enable(EventBuffer::Kind::kData);
}

}  // namespace

Attacher::Attacher(BufferSet& set, Target& target)
    : set_(set),
      target_(target),
      plan_(set.context.plan),
      watches_cpus_(plan_.scope == Scope::kCpus ||
                    std::ranges::any_of(plan_.events, &EventConfig::cpu_wide)) {}

Result<> Attacher::AttachAll() {
  const Host& host = set_.context.host;
  AUXREEL_TRY(OpenCgroup());
  if (plan_.scope != Scope::kThreads) {
    // A task's events outlast hotplug, and can be opened for a CPU that is offline.
    for (const std::int32_t cpu : host.present_cpus) set_.buffers.push_back(MakeBuffer(cpu, -1));
  }
  if (plan_.scope != Scope::kCpus) AUXREEL_TRY(AttachThreads());
  for (const auto& buffer : set_.buffers) {
    if (watches_cpus_ && std::ranges::binary_search(host.online_cpus, buffer->label().cpu)) {
      AUXREEL_TRY(AttachCpu(*buffer));
    }
    buffer->ListInstances();
  }
  std::ranges::move(target_.TakeNotices(), std::back_inserter(set_.notices));
  return CheckSomethingIsOpen();
}

Result<> Attacher::CheckSomethingIsOpen() const {
  for (std::size_t index = 0; index < plan_.events.size(); ++index) {
    const bool opened = !set_.context.instances[index].instances.empty();
    if (opened && !plan_.events[index].everywhere) return {};
  }
  if (!plan_.cpus.empty()) {
    return Fail("none of the events can run on CPUs {}.\n'auxreel doctor' shows each PMU's CPUs.",
                FormatCpuList(plan_.cpus));
  }
  return Fail("the target exited as it was being attached.\nGive a short program after '--'.");
}

Result<> Attacher::AttachThreads() {
  Subjects attached;
  for (int pass = 0, quiet = 0; pass < kMaxAttachPasses; ++pass) {
    const std::size_t before = attached.size();
    auto threads = target_.Threads();
    // The newest is the likeliest to start another.
    if (pass > 0) std::ranges::sort(threads, std::greater(), &Subject::tid);
    for (Subject thread : threads) {
      if (!attached.insert(thread.tid).second) continue;
      thread.late = pass > 0 && plan_.scope != Scope::kThreads;
      has_late_threads_ |= thread.late;
      AUXREEL_TRY(AttachThread(thread));
    }
    quiet = attached.size() == before ? quiet + 1 : 0;
    if (quiet == 0) {
      if (pass + 1 < kMaxAttachPasses) continue;
      set_.notices.emplace_back(
          "the target started threads all the while that we attached, so one of them and what it "
          "starts may be missed; --unit and --cgroup miss none");
    }
    // A thread that was being made as its parent was attached has inherited nothing, and is not yet
    // in /proc. Where threads are seen to start, give it time to appear.
    if (attached.size() == 1 || quiet > (has_late_threads_ ? kQuietPasses : 1)) break;
    std::this_thread::sleep_for(kQuietInterval);
  }
  return {};
}

Result<> Attacher::AttachThread(const Subject& thread) {
  std::span buffers(set_.buffers);
  if (plan_.scope == Scope::kThreads) {
    buffers = {&set_.buffers.emplace_back(MakeBuffer(-1, thread.tid)), 1};
  }
  for (const auto& buffer : buffers) {
    Result<> attached = buffer->Attach(thread);
    if (attached) continue;
    const int errnum = attached.error().errnum;
    if (!thread.descendant || (errnum != EACCES && errnum != EPERM && errnum != EBUSY)) {
      return attached;
    }
    target_.LeaveOut(thread.pid, attached.error());
    break;
  }
  return {};
}

Result<> Attacher::AttachCpu(EventBuffer& buffer) {
  cpu_lives_[buffer.label().cpu] = LifeOfCpu(buffer.label().cpu);
  return buffer.Attach({.cgroup_fd = cgroup_.get()});
}

std::unique_ptr<EventBuffer> Attacher::MakeBuffer(std::int32_t cpu, std::int32_t tid) {
  return std::make_unique<EventBuffer>(
      set_.context, StreamLabel{.stream = next_stream_++, .cpu = cpu, .tid = tid});
}

Result<> Attacher::OpenCgroup() {
  if (target_.cgroup().empty()) return {};
  cgroup_life_ = InodeOf(target_.cgroup());
  AUXREEL_ASSIGN(cgroup_, OpenFile(target_.cgroup(), O_RDONLY | O_DIRECTORY));
  return {};
}

// Zero while it is offline, and a new number each time that it comes back. The kernel tells a
// CPU's events nothing of that, and they stay dead; but it makes this folder anew.
ino_t Attacher::LifeOfCpu(std::int32_t cpu) const {
  return InodeOf(fmt::format("{}/devices/system/cpu/cpu{}/topology", set_.context.host.sysfs, cpu));
}

void Attacher::FollowChanges(bool paused) {
  if (watches_cpus_) FollowCpus(paused);
  if (plan_.attaches_new_threads) FollowThreads(paused);
}

void Attacher::FollowCpus(bool paused) {
  const ino_t cgroup_life = cgroup_ ? InodeOf(target_.cgroup()) : 0;
  const bool new_cgroup = cgroup_life != 0 && cgroup_life != cgroup_life_ && OpenCgroup();
  // We cannot know whether anything ran before we noticed, so it counts as a loss of unknown size.
  const auto missed = [&](std::int32_t cpu, std::string notice) {
    const std::lock_guard lock(set_.mutex);
    set_.notices.push_back(std::move(notice));
    set_.drained.gaps.push_back(
        {.cause = GapCause::kOverload, .time = set_.context.Now().time, .cpu = cpu});
  };
  if (new_cgroup) {
    missed(-1, fmt::format("{} was made anew; recording it from here on", target_.cgroup()));
  }
  for (auto& buffer : set_.buffers) {
    const std::int32_t cpu = buffer->label().cpu;
    const ino_t life = LifeOfCpu(cpu);
    if (life == 0 || (life == cpu_lives_[cpu] && !new_cgroup)) continue;
    const Result<> done = Reopen(buffer, paused);
    if (!done && done.error().errnum == ENODEV) {
      cpu_lives_[cpu] = 0;  // It is still on its way up, or down.
    } else if (!done) {
      missed(cpu, fmt::format("CPU {} is not recorded: {}", cpu, done.error().message));
    } else if (!new_cgroup) {
      missed(cpu, fmt::format("CPU {} came online; recording it from here on", cpu));
    }
  }
}

Result<> Attacher::Reopen(std::unique_ptr<EventBuffer>& buffer, bool paused) {
  std::unique_lock lock(set_.mutex);
  Result<> attached;
  if (plan_.scope == Scope::kCpus) {
    // PT stays busy until the old event is both closed and unmapped, which takes milliseconds. The
    // drain goes on meanwhile, with an empty buffer in its place.
    set_.RetireLocked(*buffer);
    const StreamLabel label = buffer->Successor();
    auto other = std::exchange(buffer, std::make_unique<EventBuffer>(set_.context, label));
    lock.unlock();
    other = std::make_unique<EventBuffer>(set_.context, label);
    attached = AttachCpu(*other);
    lock.lock();
    buffer = std::move(other);
  } else {
    attached = AttachCpu(*buffer);
  }
  buffer->ListInstances();
  set_.PublishSessionLocked();
  lock.unlock();
  Enable(*buffer, paused);
  return attached;
}

// The drain has made a gap for each new thread, from its FORK record.
void Attacher::FollowThreads(bool paused) {
  Subjects known = std::exchange(refused_, {});
  const Subjects refused_before = known;
  for (const auto& buffer : set_.buffers) known.insert(buffer->label().tid);

  std::vector<std::string> notices;
  std::vector<std::unique_ptr<EventBuffer>> added;
  for (const Subject& thread : target_.Threads()) {
    if (refused_before.contains(thread.tid)) refused_.insert(thread.tid);
    if (known.contains(thread.tid)) continue;
    auto buffer = MakeBuffer(-1, thread.tid);
    const Result<> attached = buffer->Attach(thread);
    if (attached && buffer->drain() != nullptr) {
      added.push_back(std::move(buffer));
      continue;
    }
    refused_.insert(thread.tid);
    if (attached) continue;  // It has exited.
    notices.push_back(
        fmt::format("thread {} is not recorded: {}", thread.tid, attached.error().message));
  }
  std::ranges::move(target_.TakeNotices(), std::back_inserter(notices));

  std::vector<std::unique_ptr<EventBuffer>> ended;  // Closed once the lock is free.
  std::unique_lock lock(set_.mutex);
  std::ranges::move(notices, std::back_inserter(set_.notices));
  for (auto& buffer : set_.buffers) {
    // A snapshot may yet want the trace of a thread that has just exited.
    constexpr std::chrono::seconds kKeptForSnapshots{10};
    BufferDrain* trace = plan_.overwrite_aux ? buffer->trace_drain() : nullptr;
    const PerfTime since = Before(set_.context.Now().time, kKeptForSnapshots);
    if (!buffer->has_ended() || (trace != nullptr && trace->progress().HasRunSince(since)))
      continue;
    set_.RetireLocked(*buffer);
    ended.push_back(std::move(buffer));
  }
  std::erase(set_.buffers, nullptr);
  for (auto& buffer : added) set_.buffers.emplace_back(std::move(buffer))->ListInstances();
  if (!added.empty()) set_.PublishSessionLocked();
  lock.unlock();
  for (const auto& buffer : std::span(set_.buffers).last(added.size())) Enable(*buffer, paused);
}

}  // namespace auxreel
