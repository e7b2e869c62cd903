#include "kernel-iface/procfs/cgroups.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/text.h"

namespace auxreel {
namespace {

bool IsCgroup(const std::string& folder) {
  return faccessat(AT_FDCWD, (folder + "/cgroup.procs").c_str(), F_OK, AT_EACCESS) == 0;
}

// `top` and all the cgroups below it, the shallowest first.
std::vector<std::string> Subtree(const std::string& top) {
  std::vector<std::string> folders{top};
  for (std::size_t next = 0; next < folders.size(); ++next) {
    for (const std::string& name : ListFolder(folders[next])) {
      if (std::string child = folders[next] + '/' + name; IsCgroup(child)) {
        folders.push_back(std::move(child));
      }
    }
  }
  return folders;
}

}  // namespace

Result<std::string> FindCgroupRoot(const Procfs& procfs) {
  AUXREEL_ASSIGN(const std::string mounts, ReadFile(procfs.folder() + "/self/mounts"));
  std::string unified;
  for (const std::string_view line : Split(mounts, '\n')) {
    const auto fields = Split(line, ' ');  // Source, folder, type, options.
    if (fields.size() < 4) continue;
    if (fields[2] == "cgroup" && std::ranges::count(Split(fields[3], ','), "perf_event") > 0) {
      return std::string(fields[1]);
    }
    if (fields[2] == "cgroup2" && unified.empty()) unified = fields[1];
  }
  if (!unified.empty()) return unified;
  return Fail(
      "no cgroup hierarchy is mounted.\nMount one: sudo mount -t cgroup2 none /sys/fs/cgroup");
}

Result<std::string> FindCgroup(const std::string& root, const std::string& path) {
  std::string folder = path.starts_with(root) ? path : root + '/' + path;
  if (IsCgroup(folder)) return folder;
  return Fail("there is no cgroup '{}' under {}.\n/proc/PID/cgroup names that of a process.", path,
              root);
}

Result<std::string> FindUnitCgroup(const std::string& root, const std::string& unit) {
  const bool typed = unit.ends_with(".service") || unit.ends_with(".scope") ||
                     unit.ends_with(".slice") || unit.ends_with(".socket");
  const std::string name = typed ? unit : unit + ".service";
  for (std::string& folder : Subtree(root)) {
    // Only slices hold the system's units. What lies inside a unit is named by whoever runs it.
    auto parts = Split(std::string_view(folder).substr(root.size()), '/');
    if (parts.empty() || parts.back() != name) continue;
    parts.pop_back();
    if (std::ranges::all_of(parts,
                            [](std::string_view part) { return part.ends_with(".slice"); })) {
      return std::move(folder);
    }
  }
  return Fail(
      "the unit {0} is not running: it has no cgroup.\n"
      "See 'systemctl status {0}'. For a unit of a user's own manager, use --cgroup.",
      name);
}

std::string ServiceCgroupOf(const Procfs& procfs, std::int32_t pid) {
  constexpr std::string_view kUnified = "0::";
  const std::string list = ReadFile(fmt::format("{}/{}/cgroup", procfs.folder(), pid)).value_or("");
  for (const std::string_view line : Split(list, '\n')) {
    if (line.starts_with(kUnified) && line.ends_with(".service")) {
      return std::string(line.substr(kUnified.size()));
    }
  }
  return {};
}

std::vector<std::int32_t> ProcessesInCgroup(const std::string& folder) {
  std::vector<std::int32_t> pids;
  for (const std::string& cgroup : Subtree(folder)) {
    const std::string list = ReadFile(cgroup + "/cgroup.procs").value_or("");
    for (const std::string_view line : Split(list, '\n')) {
      pids.push_back(static_cast<std::int32_t>(ParseUnsigned(line).value_or(0)));
    }
  }
  return pids;
}

}  // namespace auxreel
