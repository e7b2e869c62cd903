#include "daemon/access/rules.h"

#include <algorithm>
#include <memory>

#include "daemon/access/held_task.h"
#include "proto/wire/protocol.h"

namespace auxreel {
namespace {

// The daemon is exempt from the limit on locked memory, so a member's buffers have their own.
constexpr std::uint64_t kMaxMemberBuffer = 16 << 20;
constexpr std::size_t kMaxMemberTargets = 16;
constexpr std::size_t kMaxMemberEventText = 512;

bool InAny(const Peer& peer, const std::vector<gid_t>& groups) {
  return std::ranges::find_first_of(peer.groups, groups) != peer.groups.end();
}

// What of a request is for admins alone, if anything. The kernel source judges the events.
std::optional<std::string_view> BeyondAMember(const RecordingConfig& request) {
  const CaptureSpec& spec = request.spec.capture;
  if (spec.all_cpus || !spec.cpus.empty()) return "record whole CPUs";
  if (!spec.cgroup.empty() || !spec.unit.empty()) return "record a cgroup or a unit";
  if (spec.sched || spec.power || spec.io) return "record tracepoints";
  if (spec.phys_data) return "record physical addresses";
  if (!spec.intr_regs.empty()) return "record registers at the interrupt";
  if (!request.allow.empty()) return "let others subscribe";
  if (request.spec.decode.jobs.value_or(1) > 1) return "decode on several threads";
  if (std::max(spec.aux_size, spec.ring_size) > kMaxMemberBuffer) return "use buffers over 16 MiB";
  if (spec.pids.size() + spec.tids.size() > kMaxMemberTargets) return "name over 16 targets";
  std::size_t text = 0;
  for (const CaptureSpec::Event& event : spec.events) {
    if (!event.filter.empty()) return "set an event's filter, which can name a file";
    text += event.text.size();
  }
  if (text > kMaxMemberEventText) return "name events in over 512 bytes";
  return std::nullopt;
}

}  // namespace

bool Rules::IsAdmin(const Peer& peer) const {
  return peer.uid == 0 || peer.uid == daemon_user_ || InAny(peer, admins_);
}

Result<> Rules::MayManage(const Peer& peer, const std::string& name,
                          const Ownership& ownership) const {
  if (IsAdmin(peer) || ownership.owner == peer.uid) return {};
  return Refuse(Refusal::kPermissionDenied,
                "'{}' is not yours.\nOnly its owner, root and the daemon's admins can do that.",
                name);
}

Result<> Rules::MaySubscribe(const Peer& peer, const std::string& name,
                             const Ownership& ownership) const {
  if (MayManage(peer, name, ownership) || InAny(peer, ownership.subscribers)) return {};
  return Refuse(Refusal::kPermissionDenied,
                "you may not subscribe to '{}'.\nIts `allow` must name one of your groups.", name);
}

Result<LiveSettings> Rules::MayRecord(const Peer& peer, const RecordingConfig& request) const {
  std::vector<std::int32_t> ids = request.spec.capture.pids;
  std::ranges::copy(request.spec.capture.tids, std::back_inserter(ids));
  if (!ids.empty() && !peer.in_our_pid_namespace) {
    return Refuse(Refusal::kPermissionDenied,
                  "you are in another pid namespace than the daemon, where {} is another process.\n"
                  "Ask from the daemon's namespace, or use 'auxreel capture'.",
                  ids[0]);
  }
  if (IsAdmin(peer)) return LiveSettings{.kernel = {.reader_pid = peer.pid}};
  if (const auto what = BeyondAMember(request)) {
    return Refuse(Refusal::kPermissionDenied,
                  "only root and the daemon's admins may {}.\n"
                  "You can record your own processes, in user space: -p PID.",
                  *what);
  }

  const auto held = std::make_shared<std::vector<HeldTask>>();
  for (const std::int32_t id : ids) {
    AUXREEL_ASSIGN(HeldTask task, HeldTask::Hold(id));
    held->push_back(std::move(task));
  }
  const auto check = [held, peer]() -> Result<> {
    for (const HeldTask& task : *held) AUXREEL_TRY(task.CheckOwner(peer));
    return {};
  };
  AUXREEL_TRY(check());
  if (const auto planned = PlannedPtUse(request.spec, /*user_only=*/true);
      !planned && (planned.error().errnum == EACCES || planned.error().errnum == EPERM)) {
    return MakeRefusal(Refusal::kPermissionDenied, planned.error().message);
  }
  const auto may_record = [peer](std::int32_t pid) {
    return HeldTask::Hold(pid).and_then(
        [&](const HeldTask& task) { return task.CheckOwner(peer); });
  };
  return LiveSettings{.kernel = {.user_only = true,
                                 .owner = peer.uid,
                                 .may_record = may_record,
                                 .reader_pid = peer.pid,
                                 .before_enable = check},
                      .client = FileRights{peer.uid, peer.gid, peer.groups}};
}

}  // namespace auxreel
