#include "kernel-iface/emulator/tool/threads.h"

#include <libvex_guest_amd64.h>

#include "kernel-iface/emulator/tool/stream.h"

enum { kMainThread = 1, kBlocksInSlice = 12000, kThreadUsage = 1 /* RUSAGE_THREAD */ };

struct Thread {
  Int tid;  // Zero while the recorder does not know it.
  Bool in_kernel;
  Word sleeps;    // How often it had slept when it entered the kernel.
  UWord name_fd;  // What it writes to this renames `named_tid`, unless that is zero.
  Int named_tid;
};

static struct Thread threads[kThreadNumbers];
static UInt thread_count;
static ThreadId newest;
static ThreadId current;  // The one that the stream is about.
static Bool in_code;      // It may be in a block whose end the recorder does not know.

void Interrupt(Addr ip, UWord cause) {
  if (!in_code) return;
  in_code = False;
  Send(kInterrupt, &(struct InterruptMessage){ip, cause}, sizeof(struct InterruptMessage));
}

static void SwitchTo(ThreadId thread) {
  if (thread == current) return;
  if (in_code) Interrupt(VG_(get_IP)(current), kBySwitch);
  current = thread;
  Send(kSwitch, &(struct ThreadMessage){.number = thread}, sizeof(struct ThreadMessage));
}

static Word CountSleeps(void) {
  struct vki_rusage usage = {0};
  SYSCALL(getrusage, kThreadUsage, &usage);
  return usage.ru_nvcsw;
}

void EnterKernel(ThreadId thread) {
  SwitchTo(thread);
  in_code = False;
  SendWithClock(kEnterKernel, &(struct ClockMessage){0}, sizeof(struct ClockMessage));
  threads[thread].in_kernel = True;
  threads[thread].sleeps = CountSleeps();
}

// The core says nothing when a signal restarts a system call or ends it for good, so everything
// that a thread can do next begins with this.
void LeaveKernel(ThreadId thread) {
  SwitchTo(thread);
  if (!threads[thread].in_kernel) return;
  threads[thread].in_kernel = False;
  struct ClockMessage message = {.slept = CountSleeps() != threads[thread].sleeps};
  SendWithClock(kLeaveKernel, &message, sizeof message);
}

// The core goes back to its scheduler when this counter has run out, and translate.c has every
// block count. Only then does it let another thread run or deliver a signal, so its own time slice
// of 100,000 blocks is cut short.
static void OnRun(ThreadId thread, UNUSED ULong blocks_so_far) {
  LeaveKernel(thread);
  const PtrdiffT counter = offsetof(VexGuestAMD64State, host_EvC_COUNTER);
  UInt blocks = 0;
  VG_(get_shadow_regs_area)(thread, (UChar*)&blocks, 0, counter, sizeof blocks);
  blocks = VG_MIN(blocks, (UInt)kBlocksInSlice);
  VG_(set_shadow_regs_area)(thread, 0, counter, sizeof blocks, (const UChar*)&blocks);
  MakeRoomForBlocks(blocks);
  in_code = True;
}

static void OnSignal(ThreadId thread, UNUSED Int signal, UNUSED Bool on_other_stack) {
  LeaveKernel(thread);
  Interrupt(VG_(get_IP)(thread), kBySignal);
}

// The one place that every fault passes with the thread still at its instruction, handled or not.
Bool OnSignalSeen(vki_siginfo_t* info, ThreadId thread) REPLACES(vgPlain_gdbserver_report_signal);
Bool OnSignalSeen(vki_siginfo_t* info, ThreadId thread) {
  const Int signal = info->si_signo;
  const Bool fault =
      signal == VKI_SIGSEGV || signal == VKI_SIGBUS || signal == VKI_SIGFPE || signal == VKI_SIGILL;
  if (fault && info->si_code > 0 && thread == current) Interrupt(VG_(get_IP)(thread), kByFault);
  return True;  // It is to be delivered.
}

static void OnCreate(UNUSED ThreadId parent, ThreadId child) { newest = child; }

static void OnExit(ThreadId thread) {
  if (threads[thread].tid == 0) return;  // The kernel refused to create it.
  LeaveKernel(thread);
  Interrupt(VG_(get_IP)(thread), kBySignal);
  Send(kThreadEnd, NULL, 0);
  threads[thread].tid = 0;
  --thread_count;
  current = 0;
}

void TrackThreads(void) {
  VG_(track_start_client_code)(OnRun);
  VG_(track_pre_deliver_signal)(OnSignal);
  VG_(track_pre_thread_ll_create)(OnCreate);
  VG_(track_pre_thread_ll_exit)(OnExit);
}

static void ReportStart(enum MessageKind kind, ThreadId thread, UInt parent_slot) {
  struct StartMessage message = {.pid = VG_(getpid)(),
                                 .parent_pid = VG_(getppid)(),
                                 .thread = thread,
                                 .parent_slot = parent_slot};
  SYSCALL(prctl, VKI_PR_GET_NAME, message.name);
  VG_(memset)(threads, 0, sizeof threads);
  threads[thread].tid = message.pid;
  thread_count = 1;
  current = thread;
  SendWithClock(kind, &message, sizeof message);
}

void ReportProgram(const HChar* path) {
  const HChar* slash = VG_(strrchr)(path, '/');
  SYSCALL(prctl, VKI_PR_SET_NAME, slash != NULL ? slash + 1 : path);
  ReportStart(kProgram, kMainThread, 0);
  RingDoorbell();
}

void ReportChild(ThreadId thread) { ReportStart(kChild, thread, ForkStream()); }

Bool HasRoomForThread(void) {
  if (thread_count < kMaxThreads) return True;
  Send(kMishap, &(struct MishapMessage){.mishap = kTooManyThreads}, sizeof(struct MishapMessage));
  return False;
}

void ReportThread(Int tid) {
  threads[newest] = (struct Thread){.tid = tid};
  ++thread_count;
  Send(kThread, &(struct ThreadMessage){.number = newest, .tid = tid},
       sizeof(struct ThreadMessage));
}

static void ReportName(Int tid, const HChar* name, SizeT size) {
  struct ThreadMessage message = {.tid = tid};
  VG_(strncpy)(message.name, name, VG_MIN(size, sizeof message.name - 1));
  Send(kName, &message, sizeof message);
}

// The thread that a path such as pthread_setname_np() opens would rename, or zero.
static Int ThreadNamedBy(const HChar* path) {
  static const HChar prefix[] = "/proc/self/task/";
  if (VG_(strncmp)(path, prefix, sizeof prefix - 1) != 0) return 0;
  HChar* rest = NULL;
  const Long tid = VG_(strtoll10)(path + sizeof prefix - 1, &rest);
  return VG_(strcmp)(rest, "/comm") == 0 ? (Int)tid : 0;
}

void TrackNames(ThreadId thread, UInt number, const UWord* arguments, UWord result) {
  struct Thread* self = &threads[thread];
  if (number == __NR_prctl && arguments[0] == VKI_PR_SET_NAME) {
    ReportName(self->tid, (const HChar*)arguments[1], kNameSize);
  } else if (number == __NR_openat && (arguments[2] & VKI_O_ACCMODE) != VKI_O_RDONLY) {
    self->named_tid = ThreadNamedBy((const HChar*)arguments[1]);
    self->name_fd = result;
  } else if (number == __NR_write && self->named_tid != 0 && arguments[0] == self->name_fd) {
    ReportName(self->named_tid, (const HChar*)arguments[1], result);
    self->named_tid = 0;
  }
}
