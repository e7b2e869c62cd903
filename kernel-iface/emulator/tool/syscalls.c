#include "kernel-iface/emulator/tool/syscalls.h"

#include <linux/fcntl.h>

#include "kernel-iface/emulator/tool/descriptors.h"
#include "kernel-iface/emulator/tool/exec.h"
#include "kernel-iface/emulator/tool/maps.h"
#include "kernel-iface/emulator/tool/threads.h"
#include "kernel-iface/emulator/tool/vfork.h"

static void FailWith(struct CoreOutcome* outcome, Word negative_error) {
  *outcome = (struct CoreOutcome){kComplete, {._isError = True, ._val = (UWord)-negative_error}};
}

// The parent waits until the child has written its first message. So the recorder finds the parent
// as it was at the fork, and can give the child the same blocks and maps.
static void Fork(ThreadId thread, void* layout, struct CoreCall* clone, struct CoreOutcome* outcome,
                 UWord* flags, Int journal) {
  Int ends[2] = {-1, -1};
  const Word error = SYSCALL(pipe2, ends, O_CLOEXEC);
  if (error != 0) return FailWith(outcome, error);
  CoreHandlerOf(__NR_clone)->before(thread, layout, clone, outcome, flags);
  const Bool is_child = !sr_isError(outcome->result) && sr_Res(outcome->result) == 0;
  if (is_child) {
    ReportChild(thread);
    KeepJournal(journal);
  }
  VG_(close)(ends[1]);
  if (!is_child) VG_(read)(ends[0], &ends[1], 1);
  VG_(close)(ends[0]);
}

static void Vfork(ThreadId thread, void* layout, struct CoreCall* clone,
                  struct CoreOutcome* outcome, UWord* flags) {
  const Int journal = CreateJournal();
  if (journal < 0) return FailWith(outcome, journal);
  Fork(thread, layout, clone, outcome, flags, journal);
  if (sr_isError(outcome->result) || sr_Res(outcome->result) != 0) ReplayJournal(journal);
}

// The core's clone leaves out CLONE_VM where CLONE_VFORK is set, but does wait. Its vfork does not.
static void BeforeClone(ThreadId thread, void* layout, struct CoreCall* call,
                        struct CoreOutcome* outcome, UWord* flags) {
  const UWord vfork = VKI_CLONE_VM | VKI_CLONE_VFORK;
  struct CoreCall clone = {__NR_clone, {VKI_SIGCHLD | (call->number == __NR_vfork ? vfork : 0)}};
  if (call->number == __NR_clone) clone = *call;

  if ((clone.arguments[0] & VKI_CLONE_VM) == 0) {
    Fork(thread, layout, &clone, outcome, flags, -1);
  } else if ((clone.arguments[0] & VKI_CLONE_VFORK) != 0) {
    Vfork(thread, layout, &clone, outcome, flags);
  } else if (HasRoomForThread()) {
    CoreHandlerOf(__NR_clone)->before(thread, layout, &clone, outcome, flags);
    if (!sr_isError(outcome->result)) ReportThread((Int)sr_Res(outcome->result));
  } else {
    FailWith(outcome, -VKI_EAGAIN);
  }
}

static void LeaveToKernel(UNUSED ThreadId thread, UNUSED void* layout, UNUSED struct CoreCall* call,
                          UNUSED struct CoreOutcome* outcome, UWord* flags) {
  *flags |= kCallMayBlock;
}

// Older cores refuse these, which touch nothing that they keep track of.
static Bool IsHarmless(UInt number) {
  return number == __NR_openat2 || number == __NR_pidfd_open || number == __NR_pidfd_getfd ||
         number == __NR_pidfd_send_signal;
}

static Bool IsExec(UInt number) { return number == __NR_execve || number == __NR_execveat; }

const struct CoreHandler* HandlerOf(UInt number) REPLACES(vgModuleLocal_get_linux_syscall_entry);
const struct CoreHandler* HandlerOf(UInt number) {
  static const struct CoreHandler clone = {BeforeClone};
  static const struct CoreHandler exec = {BeforeExec};
  static const struct CoreHandler harmless = {LeaveToKernel};
  static struct CoreHandler prlimit = {BeforePrlimit};
  if (number == __NR_prlimit64) {
    prlimit.after = CoreHandlerOf(number)->after;
    return &prlimit;
  }
  if (number == __NR_clone || number == __NR_fork || number == __NR_vfork) return &clone;
  if (IsExec(number)) return &exec;
  return CoreHandlerOf(number) == NULL && IsHarmless(number) ? &harmless : CoreHandlerOf(number);
}

static void OnEntry(ThreadId thread, UNUSED UInt number, UNUSED UWord* arguments,
                    UNUSED UInt count) {
  EnterKernel(thread);
}

static void OnReturn(ThreadId thread, UInt number, UWord* arguments, UNUSED UInt count,
                     SysRes result) {
  LeaveKernel(thread);
  if (IsExec(number)) TakeBackFileLimit();
  if (sr_isError(result)) return;
  if (number == __NR_getdents64) HideOwnDescriptors(thread, arguments, sr_Res(result));
  TrackMaps(number, arguments, sr_Res(result));
  TrackNames(thread, number, arguments, sr_Res(result));
  TrackJournal(number);
}

void TrackSyscalls(void) { VG_(needs_syscall_wrapper)(OnEntry, OnReturn); }
