// Who may do what. The daemon's capabilities get it past the kernel's own checks, so these rules
// are all there is, and every request passes through them. Owned by the server's thread.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "daemon/access/peer.h"
#include "daemon/config/config.h"
#include "recorder/input.h"

namespace auxreel {

// Whom a recording belongs to.
struct Ownership {
  std::optional<uid_t> owner;  // None for one from the config.
  std::vector<gid_t> subscribers;
};

class Rules {
 public:
  Rules(uid_t daemon_user, std::vector<gid_t> admins)
      : daemon_user_(daemon_user), admins_(std::move(admins)) {}

  [[nodiscard]] bool IsAdmin(const Peer& peer) const;

  // To see it in the status, to stop it, and to start it again.
  [[nodiscard]] Result<> MayManage(const Peer& peer, const std::string& name,
                                   const Ownership& ownership) const;
  [[nodiscard]] Result<> MaySubscribe(const Peer& peer, const std::string& name,
                                      const Ownership& ownership) const;

  // By the rows of the option table. MayRecord() includes it.
  [[nodiscard]] Result<> MayUseOptions(const Peer& peer, const RecordingConfig& request) const;

  // The settings that the recording must be opened with. They hold its targets, and check them
  // again between opening the events and enabling them.
  [[nodiscard]] Result<LiveSettings> MayRecord(const Peer& peer,
                                               const RecordingConfig& request) const;

 private:
  uid_t daemon_user_;
  std::vector<gid_t> admins_;
};

}  // namespace auxreel
