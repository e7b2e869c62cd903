#include "kernel-iface/pmu/open_event.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace auxreel {

UniqueFd OpenPerfEvent(Attr attr, int pid, int cpu, int group, unsigned long flags) {
  return UniqueFd(static_cast<int>(
      syscall(SYS_perf_event_open, &attr, pid, cpu, group, flags | PERF_FLAG_FD_CLOEXEC)));
}

}  // namespace auxreel
