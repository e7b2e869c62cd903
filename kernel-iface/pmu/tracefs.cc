#include "kernel-iface/pmu/tracefs.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>

#include <set>

#include "base/file.h"
#include "proto/perfdata/tracing_data.h"

namespace auxreel {

Result<Tracefs> Tracefs::Find(const std::string& sysfs) {
  const std::string usual = sysfs + "/kernel/tracing";
  const auto events = OpenFile(usual + "/events", O_RDONLY | O_DIRECTORY);
  if (events) return Tracefs(usual);
  const std::string old = sysfs + "/kernel/debug/tracing";
  if (OpenFile(old + "/events", O_RDONLY | O_DIRECTORY)) return Tracefs(old);
  if (events.error().errnum == EACCES) {
    return Fail(
        "tracepoints are listed in {0}, which you may not read.\n"
        "Run as root, or open it to your group: sudo mount -o remount,mode=750,gid=$(id -g) {0}",
        usual);
  }
  return Fail(
      "tracepoints need tracefs, which is not mounted.\n"
      "Mount it: sudo mount -t tracefs tracefs {}",
      usual);
}

std::vector<KernelTracepoint> Tracefs::Match(const std::string& system,
                                             const std::string& name) const {
  std::vector<KernelTracepoint> found;
  for (const std::string& system_name : ListFolder(folder_ + "/events")) {
    if (fnmatch(system.c_str(), system_name.c_str(), 0) != 0) continue;
    for (const std::string& event_name : ListFolder(folder_ + "/events/" + system_name)) {
      if (fnmatch(name.c_str(), event_name.c_str(), 0) != 0) continue;
      KernelTracepoint tracepoint{system_name, event_name};
      // Plain access() would ask without the capabilities that let the service in.
      if (faccessat(AT_FDCWD, PathOf(tracepoint, "id").c_str(), F_OK, AT_EACCESS) == 0) {
        found.push_back(std::move(tracepoint));
      }
    }
  }
  return found;
}

Result<std::uint64_t> Tracefs::IdOf(const KernelTracepoint& tracepoint) const {
  const std::string path = PathOf(tracepoint, "id");
  if (const auto id = ReadNumber(path)) return *id;
  return Fail("cannot read {}.\nRun as root.", path);
}

Result<Bytes> Tracefs::Describe(std::span<const KernelTracepoint> tracepoints) const {
  TracingData data{.printk_formats = ReadFile(folder_ + "/printk_formats").value_or("")};
  AUXREEL_ASSIGN(data.header_page, ReadFile(folder_ + "/events/header_page"));
  AUXREEL_ASSIGN(data.header_event, ReadFile(folder_ + "/events/header_event"));
  for (const KernelTracepoint& tracepoint : std::set(tracepoints.begin(), tracepoints.end())) {
    AUXREEL_ASSIGN(std::string text, ReadFile(PathOf(tracepoint, "format")));
    data.formats.push_back({tracepoint.system, std::move(text)});
  }
  return WriteTracingData(data);
}

std::string Tracefs::PathOf(const KernelTracepoint& tracepoint, std::string_view file) const {
  return fmt::format("{}/events/{}/{}/{}", folder_, tracepoint.system, tracepoint.name, file);
}

}  // namespace auxreel
