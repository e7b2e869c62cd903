#include "kernel-iface/emulator/tool/descriptors.h"

#include <libvex_guest_amd64.h>
#include <linux/fcntl.h>

enum {
  kCoreDescriptors = 12,
  kRoomyLimit = 1 << 16,  // A higher one costs memory, and time at each fork.
};

static Int first_soft_limit;

static void SetSoftLimit(Int soft) {
  struct vki_rlimit limit;
  VG_(getrlimit)(VKI_RLIMIT_NOFILE, &limit);
  limit.rlim_cur = (UWord)soft;
  VG_(setrlimit)(VKI_RLIMIT_NOFILE, &limit);
}

// The core makes the soft limit that it finds the program's hard one, so that is raised first.
Int MoveOutOfReach(Int inherited) {
  struct vki_rlimit limit;
  VG_(getrlimit)(VKI_RLIMIT_NOFILE, &limit);
  const Int wanted = VG_MAX((Int)limit.rlim_cur, (Int)kRoomyLimit);
  const Int first = VG_MIN(wanted, (Int)limit.rlim_max - kCoreDescriptors);
  first_soft_limit = VG_MIN((Int)limit.rlim_cur, first);
  SetSoftLimit(first + kCoreDescriptors);
  const Int moved = (Int)SYSCALL(fcntl, inherited, F_DUPFD_CLOEXEC, first);
  tl_assert(moved >= 0);
  VG_(close)(inherited);
  SetSoftLimit(first);
  return moved;
}

void RestoreFileLimit(void) { VG_(fd_soft_limit) = first_soft_limit; }
void PassOnFileLimit(void) { SetSoftLimit(VG_(fd_soft_limit)); }
void TakeBackFileLimit(void) { SetSoftLimit(VG_(fd_hard_limit) + kCoreDescriptors); }

// The core refuses to lower the hard limit, as `ulimit -n` does. Here only the soft one follows.
void BeforePrlimit(ThreadId thread, void* layout, struct CoreCall* call,
                   struct CoreOutcome* outcome, UWord* flags) {
  const struct vki_rlimit* wanted = (const struct vki_rlimit*)call->arguments[2];
  if (call->arguments[0] == 0 && call->arguments[1] == VKI_RLIMIT_NOFILE &&
      call->arguments[3] == 0 &&
      VG_(am_is_valid_for_client)((Addr)wanted, sizeof *wanted, VKI_PROT_READ) &&
      wanted->rlim_cur <= wanted->rlim_max && wanted->rlim_max <= (UWord)VG_(fd_hard_limit)) {
    VG_(fd_soft_limit) = (Int)wanted->rlim_cur;
    *outcome = (struct CoreOutcome){.state = kComplete};
  } else {
    CoreHandlerOf(__NR_prlimit64)->before(thread, layout, call, outcome, flags);
  }
}

static Bool ListsOurDescriptors(UWord folder) {
  HChar link[48];
  HChar ours[32];
  HChar target[sizeof ours] = {0};
  VG_(sprintf)(link, "/proc/thread-self/fd/%lu", folder);
  VG_(sprintf)(ours, "/proc/%d/fd", VG_(getpid)());
  VG_(readlink)(link, target, sizeof target - 1);
  return VG_(strcmp)(target, ours) == 0;
}

// The kernel lists them in order, so the listing is cut at the first.
void HideOwnDescriptors(ThreadId thread, const UWord* arguments, UWord result) {
  UWord size = 0;
  while (size < result) {
    const struct vki_dirent64* entry = (const struct vki_dirent64*)(arguments[1] + size);
    if (VG_(strtoll10)(entry->d_name, NULL) >= VG_(fd_hard_limit)) break;
    size += entry->d_reclen;
  }
  if (size >= result || !ListsOurDescriptors(arguments[0])) return;
  const PtrdiffT rax = offsetof(VexGuestAMD64State, guest_RAX);
  VG_(set_shadow_regs_area)(thread, 0, rax, sizeof size, (const UChar*)&size);
}
