#include "daemon/access/rules.h"

#include <algorithm>
#include <memory>

#include "daemon/access/held_task.h"
#include "proto/wire/protocol.h"
#include "recorder/options/option_table.h"

namespace auxreel {
namespace {

// On the server's thread, which must not be long. All are checked before any event is enabled.
constexpr std::size_t kThreadsCheckedAtOnce = 64;

bool InAny(const Peer& peer, const std::vector<gid_t>& groups) {
  return std::ranges::find_first_of(peer.groups, groups) != peer.groups.end();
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

Result<> Rules::MayUseOptions(const Peer& peer, const RecordingConfig& request) const {
  const auto what = request.allow.empty() ? BeyondAMember(request.spec) : "let others subscribe";
  if (IsAdmin(peer) || !what) return {};
  return Refuse(Refusal::kPermissionDenied,
                "only root and the daemon's admins may {}.\n"
                "You can record your own processes, in user space: -p PID.",
                *what);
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
  AUXREEL_TRY(MayUseOptions(peer, request));

  const auto held = std::make_shared<std::vector<HeldTask>>();
  for (const std::int32_t id : ids) {
    AUXREEL_ASSIGN(HeldTask task, HeldTask::Hold(id));
    held->push_back(std::move(task));
  }
  const auto check = [held, peer]() -> Result<> {
    for (const HeldTask& task : *held) AUXREEL_TRY(task.CheckOwner(peer));
    return {};
  };
  for (const HeldTask& task : *held) AUXREEL_TRY(task.CheckOwner(peer, kThreadsCheckedAtOnce));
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
