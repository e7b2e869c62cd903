#include "kernel-iface/capture/event_buffer.h"

#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <utility>

#include "kernel-iface/capture/open_errors.h"
#include "proto/record/read_values.h"
#include "proto/record/sideband.h"

namespace auxreel {
namespace {

bool Allows(const CpuList& cpus, std::int32_t cpu) {
  return cpus.empty() || cpu < 0 || std::ranges::binary_search(cpus, cpu);
}

bool HasHungUp(int fd) {
  pollfd event{.fd = fd};
  return poll(&event, 1, 0) == 1;
}

Result<> SetFilter(int fd, const EventConfig& config) {
  if (config.filter.empty() || ioctl(fd, PERF_EVENT_IOC_SET_FILTER, config.filter.c_str()) == 0) {
    return {};
  }
  if (!config.tracepoint) return FailErrno("the kernel refuses the filter '{}'", config.filter);
  return Fail(ErrorKind::kUsage,
              "the kernel refuses the filter '{}' on {}.\n"
              "Write it like 'common_pid != 1', with the fields in tracefs's events/{}/{}/format.",
              config.filter, config.name, config.tracepoint->system, config.tracepoint->name);
}

}  // namespace

Instant BufferContext::Now() const {
  const Tsc tsc{__builtin_ia32_rdtsc()};
  if (plan.pt && plan.pt->time) return {plan.pt->time->ToPerfTime(tsc), tsc};
  return {MonotonicNow(), tsc};
}

EventBuffer::~EventBuffer() {
  if (watched_ >= 0) context_.poller.Forget(watched_);
}

Result<> EventBuffer::Attach(const Subject& subject) {
  const auto& configs = context_.plan.events;
  int leader = -1;
  for (std::size_t index = 0; index < configs.size(); ++index) {
    const EventConfig& config = configs[index];
    if (!config.member) leader = -1;
    if (!Applies(config, subject) || (config.member && leader < 0)) continue;
    UniqueFd fd = Open(config, subject, leader);
    if (!fd) {
      const int errnum = errno;
      if (errnum == ESRCH) break;
      // It has inherited ours, which holds the PMU or the last breakpoint register.
      if ((errnum == EBUSY || errnum == ENOSPC) && subject.late) continue;
      if (errnum == ENOENT && subject.cgroup_fd >= 0 && context_.host.accepts(config.attr)) {
        return Fail(
            "the cgroup is gone, or lacks the perf_event controller.\nThe kernel adds that once "
            "any controller is enabled, as by writing +pids to the root's cgroup.subtree_control.");
      }
      return ExplainOpenFailure(errnum, config, config.cpu_wide ? -1 : subject.tid, context_.host);
    }
    if (!config.member) leader = fd.get();
    AUXREEL_TRY(Adopt(std::move(fd), index, subject));
  }
  if (watched_ >= 0 || living_.empty()) return {};
  watched_ = living_.back();
  return context_.poller.WatchRing(watched_);
}

bool EventBuffer::Applies(const EventConfig& config, const Subject& subject) const {
  const Plan& plan = context_.plan;
  if (plan.scope != Scope::kCpus && config.cpu_wide != (subject.tid < 0)) return false;
  return config.everywhere ||
         (!subject.bystander && Allows(plan.cpus, label_.cpu) && Allows(config.cpus, label_.cpu));
}

UniqueFd EventBuffer::Open(const EventConfig& config, const Subject& subject, int leader) const {
  Attr attr = config.attr;
  if (!subject.follow && !config.everywhere) attr.inherit = 0;
  if (config.writes_aux && !context_.plan.overwrite_aux) {
    attr.aux_watermark = static_cast<std::uint32_t>(context_.sizes.aux / 4);
  }
  if (subject.cgroup_fd >= 0 && !config.cpu_wide) {
    return OpenPerfEvent(attr, subject.cgroup_fd, label_.cpu, leader, PERF_FLAG_PID_CGROUP);
  }
  return OpenPerfEvent(attr, subject.tid, label_.cpu, leader);
}

Result<> EventBuffer::Adopt(UniqueFd fd, std::size_t index, const Subject& subject) {
  const EventConfig& config = context_.plan.events[index];
  AUXREEL_ASSIGN(Quota::Lease lease, TakeFrom(context_.options.descriptors, 1));
  if (!drain_) {
    AUXREEL_TRY(Map(fd.get(), config.writes_aux));
  } else if (ioctl(fd.get(), PERF_EVENT_IOC_SET_OUTPUT, events_.front().fd.get()) != 0) {
    return FailErrno("cannot give {} its buffer", config.name);
  }
  AUXREEL_TRY(SetFilter(fd.get(), config));
  std::uint64_t id = 0;
  ioctl(fd.get(), PERF_EVENT_IOC_ID, &id);
  if (config.writes_aux) writers_.Add(subject.tid, fd.get(), config.attr);
  // The event of a whole CPU is never switched in, so it cannot fail to start unseen.
  if (config.attr.context_switch && (subject.tid >= 0 || subject.cgroup_fd >= 0)) {
    writers_.AddReference(subject.tid, fd.get(), config.attr);
  }
  const bool holds_open =
      subject.tid >= 0 ? subject.follow || !config.everywhere : context_.plan.scope == Scope::kCpus;
  if (holds_open && !subject.bystander) living_.push_back(fd.get());
  events_.push_back({std::move(fd), index, id, subject.tid, std::move(lease)});
  return {};
}

void EventBuffer::ListInstances() {
  for (const OpenEvent& event : events_) {
    context_.instances.AddInstance(event.index, {.id = event.id,
                                                 .buffer = static_cast<std::int32_t>(label_.stream),
                                                 .cpu = label_.cpu,
                                                 .tid = event.subject});
  }
}

Result<> EventBuffer::Map(int fd, bool with_aux) {
  const BufferSizes sizes = context_.sizes;
  const auto failure = [&] {
    if (errno != EPERM) return FailErrno("cannot map a buffer; try a smaller -m or --aux-size");
    return LockLimitFailure(context_.plan, sizes, context_.buffer_count, context_.host.rights);
  };
  AUXREEL_ASSIGN(ring_lease_, TakeFrom(context_.options.ring_bytes, sizes.Total(1)));
  ring_ = MappedPages::Map(fd, 0, kPageSize + sizes.ring, PROT_READ | PROT_WRITE);
  if (!ring_) return failure();
  auto& control = *reinterpret_cast<perf_event_mmap_page*>(ring_->bytes().data());

  const bool overwrite = context_.plan.overwrite_aux;
  std::optional<AuxRing> aux;
  if (with_aux) {
    control.aux_offset = ring_->bytes().size();
    control.aux_size = sizes.aux;
    // The kernel overwrites an area that is mapped read-only.
    aux_ = MappedPages::Map(fd, control.aux_offset, sizes.aux,
                            PROT_READ | (overwrite ? 0 : PROT_WRITE));
    if (!aux_) return failure();
    aux.emplace(control, aux_->bytes(), kPageSize);
  }
  drain_.emplace(RingPair(DataRing(control, ring_->bytes().subspan(kPageSize)), aux, label_,
                          overwrite ? RingPair::AuxMode::kOverwrite : RingPair::AuxMode::kStream),
                 label_, context_.plan, context_.instances, context_.task_counts,
                 context_.Now().time);
  return {};
}

void EventBuffer::Start(Kind kind) { Control(kind, PERF_EVENT_IOC_ENABLE, false); }
void EventBuffer::Enable(Kind kind) { Control(kind, PERF_EVENT_IOC_ENABLE, true); }

void EventBuffer::Disable(Kind kind) {
  Control(kind, PERF_EVENT_IOC_DISABLE, true);
  writers_.ForgetTimes();
}

void EventBuffer::Control(Kind kind, unsigned long request, bool also_waiting) const {
  for (const OpenEvent& event : events_) {
    const EventConfig& config = context_.plan.events[event.index];
    const bool chosen = config.sideband == (kind == Kind::kSideband);
    if (chosen && !config.member && (also_waiting || !config.attr.enable_on_exec)) {
      ioctl(event.fd.get(), request, 0);
    }
  }
}

void EventBuffer::ReportFinalLoss(Batch& batch, PerfTime now) {
  std::vector<std::uint64_t> words(kMaxRecordSize / sizeof(std::uint64_t));
  std::uint64_t lost = 0;
  for (const OpenEvent& event : events_) {
    const ssize_t size = read(event.fd.get(), words.data(), kMaxRecordSize);
    if (size <= 0) continue;
    const ReadValues values(
        context_.plan.events[event.index].attr.read_format,
        std::span(words).first(static_cast<std::size_t>(size) / sizeof words[0]));
    for (std::size_t member = 0; member < values.size(); ++member) {
      if (values[member].id == event.id) lost += values[member].lost;
    }
  }
  if (!drain_ || lost <= drain_->reported_lost()) return;
  const OpenEvent& first = events_.front();
  AppendSideband(context_.plan.events[first.index].attr,
                 {LostRecord{first.id, lost - drain_->reported_lost()},
                  {.tid = label_.tid, .time = now, .id = first.id, .cpu = label_.cpu}},
                 batch.records);
}

bool EventBuffer::Ended() {
  if (watched_ < 0) return true;
  if (!HasHungUp(watched_)) return false;
  context_.poller.Forget(std::exchange(watched_, -1));
  while (!living_.empty() && HasHungUp(living_.back())) living_.pop_back();
  if (living_.empty()) return true;
  watched_ = living_.back();
  // If this fails, the timer still drains the ring.
  std::ignore = context_.poller.WatchRing(watched_);
  return false;
}

StreamLabel EventBuffer::Successor() {
  StreamLabel label = label_;
  if (drain_) label.start = drain_->rings().stream_offset();
  return label;
}

}  // namespace auxreel
