#include "daemon/access/emulation_user.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>

#include <optional>
#include <vector>

#include "base/escape.h"
#include "base/file.h"
#include "base/text.h"

namespace auxreel {
namespace {

constexpr const char* kEmulationAccount = "auxreel-emulate";
constexpr uid_t kEmulationId = 65532;  // Debian and systemd give it to no account.

std::vector<gid_t> GroupsOf(const passwd& account) {
  std::vector<gid_t> groups;
  for (int count = 0; getgrouplist(account.pw_name, account.pw_gid, groups.data(), &count) < 0;) {
    groups.resize(static_cast<std::size_t>(count));
  }
  return groups;
}

// A number needs no account, and is its own group then.
std::optional<FileRights> FindUser(const std::string& name) {
  const std::uint64_t number = ParseUnsigned(name, 10).value_or(UINT32_MAX);
  const auto id = static_cast<uid_t>(number);
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> buffer(64 << 10);
  if (number < UINT32_MAX) {
    getpwuid_r(id, &entry, buffer.data(), buffer.size(), &found);
    if (found == nullptr) return FileRights{id, id};
  } else {
    getpwnam_r(name.c_str(), &entry, buffer.data(), buffer.size(), &found);
    if (found == nullptr) return std::nullopt;
  }
  return FileRights{found->pw_uid, found->pw_gid, GroupsOf(*found)};
}

Result<Emulation> StartAs(const CaptureSpec& spec, const FileRights& user) {
  AUXREEL_ASSIGN(const UniqueFd nothing, OpenFile("/dev/null", O_RDONLY));
  EmulatorOptions options{.stdin_fd = nothing.get(), .close_other_fds = true};
  if (user.uid != geteuid()) options.user = user;
  AUXREEL_ASSIGN(auto command, EmulatedCommand::Start(spec, options));
  return Emulation{std::move(command), user};
}

// We lack the capabilities, or our user namespace lacks the ids.
bool CouldNotChangeUser(const Result<Emulation>& started) {
  return !started && (started.error().errnum == EPERM || started.error().errnum == EINVAL);
}

}  // namespace

FileRights DefaultEmulationUser() {
  return FindUser(kEmulationAccount).value_or(FileRights{kEmulationId, kEmulationId});
}

Result<Emulation> StartEmulation(const CaptureSpec& spec, const std::string& user) {
  const std::optional<FileRights> rights = user.empty() ? DefaultEmulationUser() : FindUser(user);
  if (!rights) return Fail("emulate_user names '{}', which this host lacks.", TerminalText(user));
  Result<Emulation> started = StartAs(spec, *rights);
  if (!CouldNotChangeUser(started)) return started;
  if (user.empty()) return StartAs(spec, {geteuid(), getegid()});
  return Fail(
      "the daemon cannot run a command as '{}'.\n"
      "Give it CAP_SETUID and CAP_SETGID, or leave out emulate_user.",
      TerminalText(user));
}

}  // namespace auxreel
