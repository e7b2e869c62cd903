// Finds cgroups, those of systemd's units too, and their processes.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"
#include "kernel-iface/procfs/processes.h"

namespace auxreel {

// Where the hierarchy that has the perf_event controller is mounted.
Result<std::string> FindCgroupRoot(const Procfs& procfs);

// The folder of a cgroup, given in full or relative to `root`.
Result<std::string> FindCgroup(const std::string& root, const std::string& path);

// The folder of a running unit of the system's manager; "api" means "api.service".
Result<std::string> FindUnitCgroup(const std::string& root, const std::string& unit);

// The cgroup of the service that a process belongs to, such as "/system.slice/api.service", or
// empty.
std::string ServiceCgroupOf(const Procfs& procfs, std::int32_t pid);

// Also those in the cgroups below it.
std::vector<std::int32_t> ProcessesInCgroup(const std::string& folder);

}  // namespace auxreel
