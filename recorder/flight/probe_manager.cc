#include "recorder/flight/probe_manager.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "decoder/program/image.h"
#include "kernel-iface/capture/plan.h"
#include "kernel-iface/procfs/cgroups.h"
#include "kernel-iface/procfs/helpers.h"
#include "kernel-iface/procfs/processes.h"

namespace auxreel {
namespace {

static_assert(FlightOptions::kMaxConditions == kMaxTriggers);

constexpr std::chrono::seconds kCensusInterval{5};

// A leader that is still there after its EXIT record has run a program with privileges.
bool OutlivesItsLeader(std::int32_t pid, std::int32_t exited) {
  const auto lives = [&](std::int32_t tid) {
    const auto task = Procfs().Find(tid);
    return task && !task->zombie;
  };
  return !lives(pid) && std::ranges::any_of(Procfs().ThreadsOf(pid), [&](std::int32_t tid) {
    return tid != exited && lives(tid);
  });
}

// Empty if the target is no cgroup, or none that exists: the source gives that error.
std::string CgroupOf(const CaptureSpec& spec) {
  if (spec.cgroup.empty() && spec.unit.empty()) return "";
  const auto find = [&](const std::string& root) {
    return spec.unit.empty() ? FindCgroup(root, spec.cgroup) : FindUnitCgroup(root, spec.unit);
  };
  return FindCgroupRoot(Procfs()).and_then(find).value_or("");
}

std::string InterpreterOrItself(const std::string& path) {
  const Bytes head = ReadRange(OpenRegularFile(path).value_or(UniqueFd()).get(), 0, 256);
  const std::string_view line = AsText(head).substr(0, AsText(head).find('\n'));
  if (!line.starts_with("#!")) return path;
  const auto words = Split(Trim(line.substr(2)), ' ');
  if (words.empty()) return path;
  const bool through_env = words.size() > 1 && words[0].ends_with("/env");
  return FindProgram(std::string(words[through_env ? 1 : 0])).value_or(path);
}

// Only the loader knows its search rules, so it is asked.
std::string AskLoader(std::string program) {
  const UniqueFd output = MakeMemoryFile().value_or(UniqueFd());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  std::string ldd = "ldd";
  const std::array<char*, 3> arguments{ldd.data(), program.data(), nullptr};
  pid_t pid = 0;
  if (posix_spawnp(&pid, ldd.c_str(), &actions, nullptr, arguments.data(), environ) == 0) {
    waitpid(pid, nullptr, 0);
  }
  posix_spawn_file_actions_destroy(&actions);
  return std::string(AsText(ReadRange(output.get(), 0, FileSize(output.get()))));
}

// The program that `command` will run and the libraries that it will load at its start, so that
// probes can be in place before its first instruction. A script stands for its interpreter.
std::vector<std::string> FilesOfCommand(const std::string& command) {
  const auto path = FindProgram(command);
  if (!path) return {};
  std::vector<std::string> files{InterpreterOrItself(*path)};
  const std::string listing = AskLoader(files.front());
  for (std::string_view line : Split(listing, '\n')) {  // "libc.so.6 => /lib/libc.so.6 (0x…)"
    line = line.substr(0, line.rfind(" ("));
    if (const std::size_t arrow = line.find("=> "); arrow != std::string_view::npos) {
      line.remove_prefix(arrow + 3);
    }
    if (line.find('/') != std::string_view::npos) files.emplace_back(Trim(line));
  }
  return files;
}

bool HasFunction(const Condition& condition) { return condition.probe.has_value(); }

Result<std::unique_ptr<TriggerProbes>> LoadProbes(const std::vector<Condition>& conditions,
                                                  const CaptureSpec& spec, bool untrusted) {
  TriggerProbes::Options needs{.functions = std::ranges::any_of(conditions, HasFunction)};
  TriggerSettings& settings = needs.settings;
  settings.in_cgroup = !spec.cgroup.empty() || !spec.unit.empty();
  settings.every_process = spec.all_cpus && !settings.in_cgroup;
  settings.children_count = !TargetsTasks(spec);
  settings.drops_privileged = untrusted;
  for (std::size_t index = 0; index < conditions.size(); ++index) {
    const Condition& condition = conditions[index];
    const auto threshold = static_cast<__u64>(condition.threshold.count());
    settings.slow_call_ns[index] =
        condition.kind == Condition::Kind::kSlowCall ? threshold : UINT64_MAX;
    settings.times_every_call |= condition.kind == Condition::Kind::kEveryCall;
    settings.signals |= condition.signals;
    needs.exits |= condition.kind == Condition::Kind::kExit;
    if (condition.kind == Condition::Kind::kOffCpu &&
        (settings.off_cpu_ns == 0 || threshold < settings.off_cpu_ns)) {
      settings.off_cpu_ns = threshold;
    }
  }
  if (settings.times_every_call && spec.pids.empty()) {
    std::copy_n(spec.tids.begin(), std::min<std::size_t>(spec.tids.size(), kMaxTimedThreads),
                settings.timed_threads);
  }
  const auto by_hand = [](const Condition& any) { return any.kind == Condition::Kind::kManual; };
  if (std::ranges::all_of(conditions, by_hand)) return nullptr;
  return TriggerProbes::Load(needs);
}

}  // namespace

ProbeManager::ProbeManager(const std::vector<Condition>& conditions, const CaptureSpec& spec,
                           const KernelSourceOptions& kernel, FileOpener& files,
                           ProgramReader& programs)
    : spec_(spec),
      member_(kernel.owner),
      files_(files),
      programs_(programs),
      cgroup_(CgroupOf(spec)),
      has_functions_(std::ranges::any_of(conditions, HasFunction)),
      probes_(LoadProbes(conditions, spec, member_.has_value())),
      functions_(conditions, files, probes(), programs, kernel.descriptors) {
  FollowCgroup();
  for (const auto& ids : {spec.pids, spec.tids}) {
    for (const std::int32_t id : ids) {
      if (const auto task = Procfs().Find(id)) named_.insert(task->pid);
    }
  }
}

Result<> ProbeManager::AddCommand(std::int32_t pid) {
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

Result<> ProbeManager::Begin() {
  functions_.ForgetNewFiles();  // Nobody expects the calls from before the start.
  return CheckConditions();
}

void ProbeManager::Follow(const Sideband& record) {
  if (const auto* map = std::get_if<MmapRecord>(&record.body)) {
    ProbeIfPermitted(map->pid, [&] { AddMapping(*map); });
  } else if (const auto* fork = std::get_if<ForkRecord>(&record.body)) {
    if (fork->pid != fork->tid || fork->existed) return;
    exited_.erase(fork->pid);
    ProbeIfPermitted(fork->pid, [&] { functions_.AddChild(fork->parent_pid, fork->pid); });
  } else if (const auto* exit = std::get_if<ExitRecord>(&record.body)) {
    if (exit->pid != exit->tid && leaderless_.erase(exit->pid) == 0) return;
    if (OutlivesItsLeader(exit->pid, exit->tid)) {
      leaderless_.insert(exit->pid);
    } else {
      exited_.insert(exit->pid);
      processes_.erase(exit->pid);
    }
  }
}

void ProbeManager::EndSweep(const std::vector<TriggerHit>& new_callers) {
  for (const TriggerHit& hit : new_callers) AddCaller(hit);
  FollowCgroup();
  ForgetVanished();
  for (const std::int32_t pid : std::exchange(exited_, {})) functions_.RemoveProcess(pid);
  functions_.CloseRetired();
}

void ProbeManager::FollowCgroup() const {
  if (!cgroup_.empty() && probes() != nullptr) probes()->WatchCgroup(cgroup_);
}

// An EXIT record may be lost, and a process that has left the cgroup writes none. One that is
// missed for the first time may still have records on their way.
void ProbeManager::ForgetVanished() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_census_) return;
  next_census_ = now + kCensusInterval;
  std::set<std::int32_t> known = processes_;
  for (const std::int32_t pid : functions_.Processes()) known.insert(pid);
  const std::set<std::int32_t> missed_before = std::exchange(missed_, {});
  for (const std::int32_t pid : known) {
    if (kill(pid, 0) == 0 || errno != ESRCH) continue;
    missed_.insert(pid);
    if (!missed_before.contains(pid)) continue;
    processes_.erase(pid);
    leaderless_.erase(pid);
    functions_.RemoveProcess(pid);
  }
}

bool ProbeManager::MayProbe(std::int32_t pid) const {
  return !member_ || Procfs().OwnerOf(pid) == member_;
}

// Records come late, so the process may have become another by now, or do so meanwhile. After that
// the kernel itself removes the probes from one that gains privileges.
void ProbeManager::ProbeIfPermitted(std::int32_t pid, const std::function<void()>& probe) {
  if (!MayProbe(pid)) return;
  probe();
  if (!MayProbe(pid)) functions_.RemoveProcess(pid);
}

void ProbeManager::AddProcess(std::int32_t pid) {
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

SharedFd ProbeManager::OpenProgram(const MmapRecord& record) {
  if (KindOf(record) != Image::Kind::kFile || record.path == kVdsoName) return nullptr;
  auto file = files_.OpenMapped(record);
  return file ? std::make_shared<UniqueFd>(*std::move(file)) : nullptr;
}

void ProbeManager::AddMapping(const MmapRecord& record) {
  const bool ours = record.pid == getpid() || IsHelper(record.pid);
  if (record.pid <= 0 || ours || (record.prot & PROT_EXEC) == 0) return;
  AddProcess(record.pid);
  if (const SharedFd file = has_functions_ ? OpenProgram(record) : nullptr) {
    functions_.AddFile(record.pid, file, std::string(record.path));
  }
}

void ProbeManager::AddCaller(const TriggerHit& hit) {
  const auto code = programs_.CodeAt(hit.pid, hit.return_address);
  if (!code) return;
  const MmapRecord record = code->record();
  if (const SharedFd file = OpenProgram(record)) {
    ProbeIfPermitted(hit.pid, [&] {
      functions_.AddCaller(hit.pid, file, code->path,
                           hit.return_address - record.start + record.file_offset, hit.trigger);
    });
  }
}

Result<> ProbeManager::CheckConditions() const {
  Result<> found = functions_.CheckAllFound();
  if (!found && missing_file_) return Failure(*missing_file_);
  return found;
}

std::optional<Error> ProbeManager::Shortcoming() const {
  if (!probes_) return probes_.error();
  return unwatched_ ? unwatched_ : functions_.Shortcoming();
}

}  // namespace auxreel
