#include "kernel-iface/procfs/processes.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "base/file.h"
#include "base/text.h"
#include "kernel-iface/procfs/lines.h"

namespace auxreel {
namespace {

std::vector<std::int32_t> NumberedEntries(const std::string& folder) {
  std::vector<std::int32_t> numbers;
  for (const std::string& name : ListFolder(folder)) {
    if (const auto number = ParseUnsigned(name, 10)) {
      numbers.push_back(static_cast<std::int32_t>(*number));
    }
  }
  std::ranges::sort(numbers);
  return numbers;
}

}  // namespace

std::optional<Procfs::Task> Procfs::Find(std::int32_t tid) const {
  const auto status = ReadFile(fmt::format("{}/{}/status", folder_, tid));
  if (!status) return std::nullopt;
  const auto first = [&](std::string_view name) {
    const auto values = StatusField(*status, name);
    return values.empty() ? std::string_view() : values.front();
  };
  Task task;
  task.pid = static_cast<std::int32_t>(ParseUnsigned(first("Tgid")).value_or(0));
  task.parent_pid = static_cast<std::int32_t>(ParseUnsigned(first("PPid")).value_or(0));
  task.zombie = first("State") == "Z";
  task.has_memory = !first("VmSize").empty();
  return task;
}

std::vector<std::int32_t> Procfs::Processes() const { return NumberedEntries(folder_); }

std::vector<std::int32_t> Procfs::ThreadsOf(std::int32_t pid) const {
  return NumberedEntries(fmt::format("{}/{}/task", folder_, pid));
}

std::vector<std::int32_t> Procfs::Family(std::vector<std::int32_t> roots,
                                         const std::set<std::int32_t>& except) const {
  std::multimap<std::int32_t, std::int32_t> children;
  for (const std::int32_t pid : Processes()) {
    if (except.contains(pid) || std::ranges::count(roots, pid) > 0) continue;
    if (const auto task = Find(pid)) children.emplace(task->parent_pid, pid);
  }
  for (std::size_t next = 0; next < roots.size(); ++next) {
    while (auto child = children.extract(roots[next])) roots.push_back(child.mapped());
  }
  return roots;
}

std::optional<uid_t> Procfs::OwnerOf(std::int32_t pid) const {
  struct stat status{};
  if (stat(fmt::format("{}/{}/maps", folder_, pid).c_str(), &status) != 0) return std::nullopt;
  return status.st_uid;
}

}  // namespace auxreel
