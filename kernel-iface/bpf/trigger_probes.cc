#include "kernel-iface/bpf/trigger_probes.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/bytes.h"
#include "base/unique_fd.h"
#include "triggers.skel.h"

namespace auxreel {
namespace {

Failure NoBpf(int errnum) {
  Failure failure = SystemFailure(errnum, "cannot load BPF programs");
  if (errnum == EPERM || errnum == EACCES) {
    failure.value().message += ".\nTriggers need root, or CAP_SYS_ADMIN.";
  } else if (access("/sys/kernel/btf/vmlinux", R_OK) != 0) {
    failure.value().message += ".\nTriggers need /sys/kernel/btf/vmlinux (CONFIG_DEBUG_INFO_BTF).";
  } else {
    failure.value().message += ".\nTriggers need Linux 5.15 or newer, with BPF and uprobes.";
  }
  return failure;
}

}  // namespace

void TriggerProbes::RemoveProbe::operator()(bpf_link* link) const { bpf_link__destroy(link); }

Result<std::unique_ptr<TriggerProbes>> TriggerProbes::Load(const Needs& needs) {
  libbpf_set_print(nullptr);
  std::unique_ptr<TriggerProbes> probes(new TriggerProbes);
  triggers_bpf* skeleton = probes->skeleton_ = triggers_bpf::open();
  if (skeleton == nullptr) return NoBpf(errno);

  TriggerSettings& settings = skeleton->rodata->settings = needs.settings;
  struct stat pid_namespace{};
  stat("/proc/self/ns/pid", &pid_namespace);
  settings.pid_namespace = static_cast<__u32>(pid_namespace.st_ino);
  settings.own_pid = getpid();

  const bool follows =
      !settings.every_process && (needs.exits || settings.signals != 0 || settings.off_cpu_ns != 0);
  probes->follows_processes_ = follows;
  const auto& programs = skeleton->progs;
  for (bpf_program* program :
       {programs.on_call, programs.on_entry, programs.on_ret, programs.on_return}) {
    bpf_program__set_autoload(program, needs.functions);
  }
  bpf_program__set_autoload(programs.on_fork, follows);
  bpf_program__set_autoload(programs.on_exec, follows && settings.drops_privileged);
  bpf_program__set_autoload(programs.on_process_exit, needs.exits);
  bpf_program__set_autoload(programs.on_signal, settings.signals != 0);
  bpf_program__set_autoload(programs.on_switch, settings.off_cpu_ns != 0);
  if (const int error = triggers_bpf::load(skeleton)) return NoBpf(-error);
  if (const int error = triggers_bpf::attach(skeleton)) return NoBpf(-error);

  const auto on_hit = [](void* self, void* hit, std::size_t /*size*/) {
    (*static_cast<TriggerProbes*>(self)->take_)(auxreel::Load<TriggerHit>(hit));
    return 0;
  };
  probes->hits_ = ring_buffer__new(bpf_map__fd(skeleton->maps.hits), on_hit, probes.get(), nullptr);
  if (probes->hits_ == nullptr) return NoBpf(errno);
  return probes;
}

TriggerProbes::~TriggerProbes() {
  ring_buffer__free(hits_);
  triggers_bpf::destroy(skeleton_);
}

Result<> TriggerProbes::Watch(std::int32_t pid, WatchReason reason) {
  if (!follows_processes_) return {};
  const UniqueFd process(static_cast<int>(syscall(SYS_pidfd_open, pid, 0)));
  const int key = process.get();
  const __u32 value = reason;
  if (process &&
      bpf_map_update_elem(bpf_map__fd(skeleton_->maps.watched), &key, &value, BPF_ANY) == 0) {
    return {};
  }
  return FailErrno("cannot watch process {}", pid);
}

Result<TriggerProbes::Probe> TriggerProbes::Attach(std::int32_t pid, int file, std::uint64_t offset,
                                                   Site site, std::size_t trigger) {
  const auto& programs = skeleton_->progs;
  const bpf_program* program = site == Site::kCall        ? programs.on_call
                               : site == Site::kRet       ? programs.on_ret
                               : site == Site::kAfterCall ? programs.on_return
                                                          : programs.on_entry;
  bpf_uprobe_opts options{.sz = sizeof options, .bpf_cookie = trigger};
  if (site == Site::kEntryReportingCallers) options.bpf_cookie |= kCookieReportsCallers;
  const std::string path = fmt::format("/proc/self/fd/{}", file);
  Probe probe(bpf_program__attach_uprobe_opts(program, pid, path.c_str(), offset, &options));
  if (!probe) return FailErrno("cannot put a uprobe in process {}", pid);
  return probe;
}

int TriggerProbes::hit_fd() const { return ring_buffer__epoll_fd(hits_); }

void TriggerProbes::TakeHits(const std::function<void(const TriggerHit&)>& take) {
  take_ = &take;
  ring_buffer__consume(hits_);
}

std::uint64_t TriggerProbes::lost_hits() const {
  return std::atomic_ref(skeleton_->bss->lost_hits).load();
}

}  // namespace auxreel
