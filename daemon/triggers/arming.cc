#include "daemon/triggers/arming.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/regular_file.h"
#include "daemon/triggers/command_files.h"
#include "kernel-iface/capture/plan.h"
#include "kernel-iface/procfs/processes.h"

namespace auxreel {
namespace {

static_assert(FlightOptions::kMaxConditions == kMaxTriggers);

bool HasFunction(const Condition& condition) { return !condition.function.empty(); }

Result<std::unique_ptr<TriggerProbes>> LoadProbes(const std::vector<Condition>& conditions,
                                                  const CaptureSpec& spec, bool untrusted) {
  TriggerProbes::Needs needs{.functions = std::ranges::any_of(conditions, HasFunction)};
  TriggerSettings& settings = needs.settings;
  settings.every_process = spec.all_cpus && spec.cgroup.empty() && spec.unit.empty();
  settings.children_count = !TargetsTasks(spec);
  settings.drops_privileged = untrusted;
  for (std::size_t index = 0; index < conditions.size(); ++index) {
    const Condition& condition = conditions[index];
    const auto threshold = static_cast<__u64>(condition.threshold.count());
    settings.slow_call_ns[index] = threshold;
    settings.signals |= condition.signals;
    needs.exits |= condition.kind == Condition::Kind::kExit;
    if (condition.kind == Condition::Kind::kOffCpu &&
        (settings.off_cpu_ns == 0 || threshold < settings.off_cpu_ns)) {
      settings.off_cpu_ns = threshold;
    }
  }
  const auto by_hand = [](const Condition& any) { return any.kind == Condition::Kind::kManual; };
  if (std::ranges::all_of(conditions, by_hand)) return nullptr;
  return TriggerProbes::Load(needs);
}

}  // namespace

Arming::Arming(const std::vector<Condition>& conditions, const CaptureSpec& spec,
               std::optional<uid_t> member, const TaskTable& tasks)
    : spec_(spec),
      member_(member),
      tasks_(tasks),
      has_functions_(std::ranges::any_of(conditions, HasFunction)),
      probes_(LoadProbes(conditions, spec, member.has_value())),
      functions_(conditions, tasks.images().opener(), probes()) {
  for (const auto& ids : {spec.pids, spec.tids}) {
    for (const std::int32_t id : ids) {
      if (const auto task = Procfs().Find(id)) named_.insert(task->pid);
    }
  }
}

Result<> Arming::AddCommand(std::int32_t pid) {
  if (!named_.empty() || !TargetsTasks(spec_)) return {};  // The command only sets the duration.
  named_.insert(pid);
  AddProcess(pid);
  if (!has_functions_) return {};
  const auto paths = FilesOfCommand(spec_.command.front());
  if (paths.empty()) return {};  // Running it gives the better error.
  for (const std::string& path : paths) {
    if (auto file = OpenRegularFile(path)) {
      functions_.AddFile(pid, std::make_shared<UniqueFd>(*std::move(file)), path);
    }
  }
  return CheckConditions();
}

void Arming::Follow(const Sideband& record) {
  if (const auto* map = std::get_if<MmapRecord>(&record.body)) {
    ProbeIfPermitted(map->pid, [&] { AddMapping(*map); });
  } else if (const auto* fork = std::get_if<ForkRecord>(&record.body)) {
    if (fork->pid != fork->tid || fork->existed) return;
    ProbeIfPermitted(fork->pid, [&] { functions_.AddChild(fork->parent_pid, fork->pid); });
  } else if (const auto* exit = std::get_if<ExitRecord>(&record.body)) {
    if (exit->pid != exit->tid) return;
    processes_.erase(exit->pid);
    functions_.RemoveProcess(exit->pid);
  }
}

bool Arming::MayProbe(std::int32_t pid) const {
  return !member_ || Procfs().OwnerOf(pid) == member_;
}

// Records come late, so the process may have become another by now, or do so meanwhile. After that
// the kernel itself removes the probes from one that gains privileges.
void Arming::ProbeIfPermitted(std::int32_t pid, const std::function<void()>& probe) {
  if (!MayProbe(pid)) return;
  probe();
  if (!MayProbe(pid)) functions_.RemoveProcess(pid);
}

void Arming::AddProcess(std::int32_t pid) {
  if (!processes_.insert(pid).second) return;
  if (probes() != nullptr) {
    const bool by_name = named_.empty() || named_.contains(pid);
    const Result<> watched = probes()->Watch(pid, by_name ? kWatchedByName : kWatchedAsChild);
    if (!watched && named_.contains(pid) && watched.error().errnum != ESRCH) {
      unwatched_ = watched.error();
    }
  }
  if (const Result<> added = functions_.AddNamedFiles(pid); !added) missing_file_ = added.error();
}

void Arming::AddMapping(const MmapRecord& record) {
  if (record.pid <= 0 || record.pid == getpid() || (record.prot & PROT_EXEC) == 0) return;
  AddProcess(record.pid);
  if (!has_functions_ || KindOf(record) != Image::Kind::kFile || record.path == kVdsoName) return;
  const auto image = tasks_.images().Find(record);
  if (const auto file = tasks_.images().Open(*image)) {
    functions_.AddFile(record.pid, *file, image->name());
  }
}

void Arming::AddCaller(const TriggerHit& hit) {
  const auto mapping = tasks_.MappingAt(hit.pid, hit.return_address);
  if (!mapping || !mapping->executable || mapping->image->kind() != Image::Kind::kFile) return;
  if (const auto file = tasks_.images().Open(*mapping->image)) {
    ProbeIfPermitted(hit.pid, [&] {
      functions_.AddCaller(hit.pid, *file, mapping->OffsetOf(hit.return_address), hit.trigger);
    });
  }
}

Result<> Arming::CheckConditions() const {
  Result<> found = functions_.CheckAllFound();
  if (!found && missing_file_) return Failure(*missing_file_);
  return found;
}

std::optional<Error> Arming::Shortcoming() const {
  if (!probes_) return probes_.error();
  return unwatched_ ? unwatched_ : functions_.Shortcoming();
}

}  // namespace auxreel
