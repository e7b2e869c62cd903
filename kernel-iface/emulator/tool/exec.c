#include "kernel-iface/emulator/tool/exec.h"

#include <linux/fcntl.h>

#include "kernel-iface/emulator/tool/descriptors.h"
#include "kernel-iface/emulator/tool/program.h"
#include "kernel-iface/emulator/tool/stream.h"
#include "kernel-iface/emulator/tool/vfork.h"

// The core only pretends to set these two.
static void PassOnLimits(void) {
  VG_(setrlimit)(VKI_RLIMIT_STACK, &VG_(client_rlimit_stack));
  PassOnFileLimit();
}

static Bool CanReadArguments(const HChar* const* arguments) {
  if (arguments == NULL) return True;
  for (; VG_(am_is_valid_for_client)((Addr)arguments, sizeof *arguments, VKI_PROT_READ);
       ++arguments) {
    if (*arguments == NULL) return True;
  }
  return False;
}

// What execveat(2) would run, by the name that the kernel gives it. Null if the call must fail.
static const HChar* PathAt(Int folder, const HChar* path, UWord flags) {
  static HChar joined[VKI_PATH_MAX + 32];
  const Word access = SYSCALL(faccessat, folder, path, 0);
  if (access == -VKI_ENOENT && *path == '\0' && (flags & AT_EMPTY_PATH) != 0) {
    VG_(sprintf)(joined, "/dev/fd/%d", folder);
    return joined;
  }
  if (access != 0) return NULL;
  if ((flags & AT_SYMLINK_NOFOLLOW) != 0 && SYSCALL(readlinkat, folder, path, joined, 1) > 0) {
    return NULL;
  }
  if (*path == '/' || folder == AT_FDCWD) return path;
  VG_(sprintf)(joined, "/dev/fd/%d/%s", folder, path);
  return joined;
}

// Signals stay blocked until the new tool sets the program's mask, so none meets the core midway.
// Returns minus the error.
static Word ExecTool(ThreadId thread, const struct Program* program, const HChar* path,
                     UWord environment) {
  vki_sigset_t mask;
  VG_(do_sys_sigprocmask)(thread, VKI_SIG_BLOCK, NULL, &mask);
  HChar numbers[kPathArgument][24];
  VG_(sprintf)(numbers[kMemoryArgument], "%d", MemoryDescriptor());
  VG_(sprintf)(numbers[kProgramArgument], "%d", program->fd);
  VG_(sprintf)(numbers[kSignalMaskArgument], "%lu", mask.sig[0]);
  const HChar** arguments = program->arguments - kFirstProgramArgument;
  arguments[0] = "auxreel-emulator";
  for (Int i = kMemoryArgument; i < kPathArgument; ++i) arguments[i] = numbers[i];
  arguments[kPathArgument] = path;

  SYSCALL(fcntl, program->fd, F_SETFD, 0);
  SYSCALL(fcntl, MemoryDescriptor(), F_SETFD, 0);
  const Word error = SYSCALL(execve, "/proc/thread-self/exe", arguments, environment);
  SYSCALL(fcntl, MemoryDescriptor(), F_SETFD, FD_CLOEXEC);
  return error;
}

static void TryUnderTool(ThreadId thread, const HChar* path, const HChar* const* arguments,
                         UWord environment) {
  static struct Program program;
  if (OpenProgram(path, arguments, &program)) {
    ReportVerdict(kExec, &program);
    PassOnLimits();
    program.verdict.obstacle = kToolUnreachable;
    program.verdict.error = (Int)-ExecTool(thread, &program, path, environment);
  }
  if (program.verdict.obstacle != kCannotRun) ReportVerdict(kExec, &program);
  CloseProgram(&program);
}

void BeforeExec(ThreadId thread, UNUSED void* layout, struct CoreCall* call,
                UNUSED struct CoreOutcome* outcome, UWord* flags) {
  const Bool at = call->number == __NR_execveat;
  const UWord* rest = call->arguments + at;
  const HChar* path = (const HChar*)rest[0];
  if (at) path = PathAt((Int)call->arguments[0], path, rest[3]);
  const HChar* const* arguments = (const HChar* const*)rest[1];

  WriteJournal();
  if (path != NULL && CanReadArguments(arguments) && IsRecorderThere()) {
    TryUnderTool(thread, path, arguments, rest[2]);
  }
  PassOnLimits();
  *flags |= kCallMayBlock;  // So the core makes the call with the program's signal mask.
}
