#include "kernel-iface/procfs/open_as.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/openat2.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <system_error>
#include <thread>

#include "base/file.h"

namespace auxreel {
namespace {

Result<UniqueFd> Resolve(int root, const std::string& path, int flags, Links links) {
  open_how how{.flags = static_cast<unsigned>(O_PATH | O_CLOEXEC | flags),
               .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  if (links == Links::kNone) how.resolve |= RESOLVE_NO_SYMLINKS;
  UniqueFd handle(static_cast<int>(syscall(SYS_openat2, root, path.c_str(), &how, sizeof how)));
  if (!handle) return FailErrno("cannot open {}", path);
  return handle;
}

Result<UniqueFd> OpenNow(int root, const std::string& path, uid_t user, Links links) {
  AUXREEL_ASSIGN(UniqueFd handle,
                 Resolve(root, path, links == Links::kOwnLast ? O_NOFOLLOW : 0, links));
  struct stat status{};
  if (fstat(handle.get(), &status) == 0 && S_ISLNK(status.st_mode) && status.st_uid == user) {
    AUXREEL_ASSIGN(handle, Resolve(root, path, 0, links));
  }
  auto file = ReopenRegularFile(handle.get());
  if (!file) return WithContext(file.error(), path);
  return file;
}

// For the calling thread alone, which the C library's setgroups() is not.
bool TakeOn(const FileRights& rights) {
  if (syscall(SYS_setgroups, rights.groups.size(), rights.groups.data()) != 0) return false;
  setfsgid(rights.gid);
  setfsuid(rights.uid);
  // These two report failure in no other way than by what they return the next time.
  return static_cast<gid_t>(setfsgid(rights.gid)) == rights.gid &&
         static_cast<uid_t>(setfsuid(rights.uid)) == rights.uid;
}

Result<UniqueFd> OpenAsOther(int root, const std::string& path, const FileRights& rights,
                             Links links) {
  const bool switched = TakeOn(rights);
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  if (syscall(SYS_capset, &header, none.data()) != 0) return FailErrno("cannot drop capabilities");

  AUXREEL_ASSIGN(UniqueFd file, OpenNow(root, path, rights.uid, links));
  struct stat status{};
  fstat(file.get(), &status);
  if (!switched && status.st_uid != rights.uid && (status.st_mode & S_IROTH) == 0) {
    return SystemFailure(EACCES, "cannot open " + path);
  }
  return file;
}

}  // namespace

Result<UniqueFd> OpenInRoot(int root, const std::string& path, const FileRights& rights,
                            Links links) {
  if (rights.uid == geteuid()) return OpenNow(root, path, rights.uid, links);
  // Credentials belong to a thread, and this one's end with it.
  Result<UniqueFd> file;
  try {
    std::thread([&] { file = OpenAsOther(root, path, rights, links); }).join();
  } catch (const std::system_error& error) {
    return SystemFailure(error.code().value(), "cannot start a thread to open " + path);
  }
  return file;
}

}  // namespace auxreel
