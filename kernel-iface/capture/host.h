// What this machine offers and what this process may do, as plain values.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "kernel-iface/pmu/event_config.h"
#include "kernel-iface/pmu/event_resolver.h"
#include "kernel-iface/procfs/processes.h"
#include "proto/event/session.h"

namespace auxreel {

// A disabled event in user space that counts nothing: the least that can be asked of the kernel.
Attr DummyAttr();

inline constexpr std::uint64_t kUnlimited = UINT64_MAX;

// What this process may do.
struct Rights {
  int paranoid = 2;
  bool sys_admin = false;
  bool perfmon = false;  // CAP_SYS_ADMIN includes it.
  bool ipc_lock = false;
  bool ptrace = false;
  std::uint64_t lock_pool = 0;         // Bytes of buffers that all processes of this user share.
  std::uint64_t lock_limit = 0;        // Those that this process may lock beyond the pool.
  std::uint64_t descriptor_limit = 0;  // The hard one.

  [[nodiscard]] bool kernel() const { return perfmon || paranoid <= 1; }
  [[nodiscard]] bool cpu_wide() const { return perfmon || paranoid <= 0; }
  [[nodiscard]] bool raw_tracepoints() const { return perfmon || paranoid < 0; }
  [[nodiscard]] std::uint64_t lockable() const {
    return ipc_lock || paranoid < 0 || lock_limit == kUnlimited ? kUnlimited
                                                                : lock_pool + lock_limit;
  }
};

// All that a recording's plan depends on. Tests make their own from fixture folders.
struct Host {
  // Reads the two folders, and asks nothing of the kernel.
  Host(const std::string& sysfs_folder, const std::string& procfs_folder);

  // This machine.
  static Host Probe();

  std::string sysfs;
  Procfs procfs;
  EventCatalog catalog;
  CpuList present_cpus;
  CpuList online_cpus;
  std::uint64_t max_sample_rate;
  Rights rights;

  // How the kernel's own perf clock follows from the TSC, where it does.
  std::optional<TimeConversion> tsc_time;

  // Whether the kernel opens such an event on ourselves.
  std::function<bool(const Attr&)> accepts = [](const Attr& /*attr*/) { return true; };
};

// "GenuineIntel,6,85,4"
std::string CpuId();

// A session with the facts of `host`, and no events.
Session DescribeHost(const Host& host);

}  // namespace auxreel
