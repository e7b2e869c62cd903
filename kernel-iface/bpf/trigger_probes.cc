#include "kernel-iface/bpf/trigger_probes.h"

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <utility>

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "base/bytes.h"
#include "base/unique_fd.h"
#include "triggers.skel.h"

namespace auxreel {
namespace {

constexpr std::size_t kHitsAtOnce = 256;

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

Result<std::unique_ptr<TriggerProbes>> TriggerProbes::Load(const Options& options) {
  libbpf_set_print(nullptr);
  std::unique_ptr<TriggerProbes> probes(new TriggerProbes);
  triggers_bpf* skeleton = probes->skeleton_ = triggers_bpf::open();
  if (skeleton == nullptr) return NoBpf(errno);

  TriggerSettings& settings = skeleton->rodata->settings = options.settings;
  struct stat pid_namespace{};
  stat("/proc/self/ns/pid", &pid_namespace);
  settings.pid_namespace = static_cast<__u32>(pid_namespace.st_ino);
  settings.own_pid = getpid();

  const bool follows = !settings.every_process && !settings.in_cgroup &&
                       (options.exits || settings.signals != 0 || settings.off_cpu_ns != 0 ||
                        settings.drops_privileged);
  probes->follows_processes_ = follows;
  const auto& programs = skeleton->progs;
  for (bpf_program* program : {programs.on_call, programs.on_entry, programs.on_ret,
                               programs.on_return, programs.on_span_begin, programs.on_span_end}) {
    bpf_program__set_autoload(program, options.functions);
  }
  bpf_program__set_autoload(programs.on_fork, follows);
  bpf_program__set_autoload(programs.on_exec, follows && settings.drops_privileged);
  bpf_program__set_autoload(programs.on_process_exit, options.exits);
  bpf_program__set_autoload(programs.on_signal, settings.signals != 0);
  bpf_program__set_autoload(programs.on_switch, settings.off_cpu_ns != 0);
  if (!settings.times_every_call) bpf_map__set_max_entries(skeleton->maps.durations, 1);
  if (const int error = triggers_bpf::load(skeleton)) return NoBpf(-error);
  if (const int error = triggers_bpf::attach(skeleton)) return NoBpf(-error);

  const auto on_hit = [](void* self, void* hit, std::size_t /*size*/) {
    std::vector<TriggerHit>& taken = static_cast<TriggerProbes*>(self)->taken_;
    taken.push_back(auxreel::Load<TriggerHit>(hit));
    return taken.size() < kHitsAtOnce ? 0 : -EAGAIN;
  };
  probes->hits_ = ring_buffer__new(bpf_map__fd(skeleton->maps.hits), on_hit, probes.get(), nullptr);
  if (probes->hits_ == nullptr) return NoBpf(errno);
  if (options.functions) probes->uprobes_ = UprobeList::Open();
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

void TriggerProbes::WatchCgroup(const std::string& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) return;
  std::atomic_ref(skeleton_->bss->watched_cgroup).store(status.st_ino);
}

Result<std::shared_ptr<Uprobe>> TriggerProbes::Place(std::int32_t tid, int file,
                                                     const ProbeSites& sites, std::size_t trigger) {
  using enum ProbeSite;
  if (!uprobes_) {
    return Fail("{}.\nProbes on functions need CAP_SYS_ADMIN, and a kernel with uprobe events.",
                uprobes_.error().message);
  }
  const ProbeSite site = sites.kind;
  const auto& programs = skeleton_->progs;
  const bpf_program* program = site == kCall || site == kCallInLoop ? programs.on_call
                               : site == kRet                       ? programs.on_ret
                               : site == kAfterCall                 ? programs.on_return
                               : site == kSpanBegin                 ? programs.on_span_begin
                               : site == kSpanEnd                   ? programs.on_span_end
                                                                    : programs.on_entry;
  Uprobe::Handler handler{bpf_program__fd(program), trigger};
  if (site == kEntryReportingCallers) handler.cookie |= kCookieReportsCallers;
  if (site == kEntryInLoop || site == kCallInLoop) handler.cookie |= kCookieInLoop;
  if (sites.on_goroutine) handler.cookie |= kCookieOnGoroutine;
  return Uprobe::Place(*uprobes_, file, sites.places, handler, tid);
}

int TriggerProbes::hit_fd() const { return ring_buffer__epoll_fd(hits_); }

std::vector<TriggerHit> TriggerProbes::TakeHits() {
  ring_buffer__consume(hits_);
  return std::exchange(taken_, {});
}

std::uint64_t TriggerProbes::lost_hits() const {
  return std::atomic_ref(skeleton_->bss->lost_hits).load();
}

std::uint64_t TriggerProbes::untimed_calls() const {
  return std::atomic_ref(skeleton_->bss->untimed_calls).load();
}

std::uint64_t TriggerProbes::CountOpenCalls() const {
  const bpf_map* calls = skeleton_->maps.calls;
  Bytes key(bpf_map__key_size(calls));
  std::uint64_t count = 0;
  // The walk starts again whenever the call that it stands on ends.
  while (count < bpf_map__max_entries(calls) &&
         bpf_map_get_next_key(bpf_map__fd(calls), count == 0 ? nullptr : key.data(), key.data()) ==
             0) {
    ++count;
  }
  return count;
}

void TriggerProbes::StopTiming() { std::atomic_ref(skeleton_->bss->timing_stopped).store(1); }

TriggerProbes::Durations TriggerProbes::ReadDurations() const {
  auto& counters = *skeleton_->bss;
  Durations durations;
  for (__u32 index = 0; index < kDurationBuckets; ++index) {
    DurationBucket bucket{};
    bpf_map_lookup_elem(bpf_map__fd(skeleton_->maps.durations), &index, &bucket);
    if (bucket.count > 0) durations.buckets.push_back(bucket);
  }
  durations.sum = std::atomic_ref(counters.duration_sum).load();
  durations.min = ~std::atomic_ref(counters.inverted_min_duration).load();
  return durations;
}

}  // namespace auxreel
