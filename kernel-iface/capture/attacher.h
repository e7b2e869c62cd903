#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>

#include "base/result.h"
#include "kernel-iface/capture/buffer_set.h"

namespace auxreel {

// Opens a recording's events on its target, and keeps up with what the kernel does not follow by
// itself: CPUs that come online, a cgroup that is made anew, and threads that inherit nothing.
// Used under EventSet's control lock.
class Attacher {
 public:
  // The references must outlive it.
  Attacher(BufferSet& set, Target& target);

  // Opens them disabled, before the drain starts.
  Result<> AttachAll();

  // Whether FollowChanges() can have anything to do.
  [[nodiscard]] bool follows_changes() const { return watches_cpus_ || plan_.attaches_new_threads; }

  // What it opens is enabled, but while `paused` only its side-band.
  void FollowChanges(bool paused);

  // Whether a thread may have both its own events and inherited ones.
  [[nodiscard]] bool has_late_threads() const { return has_late_threads_; }

 private:
  Result<> AttachThreads();
  Result<> AttachThread(const Subject& thread);
  Result<> AttachCpu(EventBuffer& buffer);
  [[nodiscard]] Result<> CheckSomethingIsOpen() const;
  std::unique_ptr<EventBuffer> MakeBuffer(std::int32_t cpu, std::int32_t tid);
  Result<> OpenCgroup();
  [[nodiscard]] ino_t LifeOfCpu(std::int32_t cpu) const;

  void FollowCpus(bool paused);
  Result<> Reopen(std::unique_ptr<EventBuffer>& buffer, bool paused);
  void FollowThreads(bool paused);

  BufferSet& set_;
  Target& target_;
  const Plan& plan_;
  const bool watches_cpus_;
  bool has_late_threads_ = false;
  std::uint32_t next_stream_ = 0;
  std::map<std::int32_t, ino_t> cpu_lives_;  // See LifeOfCpu().
  UniqueFd cgroup_;
  ino_t cgroup_life_ = 0;
  Subjects refused_;  // New threads that could not be attached.
};

}  // namespace auxreel
