// auxreel-emulator: runs one program on Valgrind's core, and reports what ran. It is started
// directly, with the command line of tool_abi.h and the program's own environment.

#include <linux/auxvec.h>

#include "kernel-iface/emulator/tool/descriptors.h"
#include "kernel-iface/emulator/tool/maps.h"
#include "kernel-iface/emulator/tool/program.h"
#include "kernel-iface/emulator/tool/stream.h"
#include "kernel-iface/emulator/tool/syscalls.h"
#include "kernel-iface/emulator/tool/threads.h"
#include "kernel-iface/emulator/tool/translate.h"
#include "kernel-iface/emulator/tool/vfork.h"

enum {
  kLargestStack = 1 << 30,  // For the main thread, where there is no limit.
  kTypicalTranslationSize = 200,
};

static struct Program program;
static const HChar* exec_path;
static HChar** own_environment;

// The core adds to LD_PRELOAD and removes VALGRIND_LAUNCHER, so it must not recognise them.
static void ChangeEqualsSigns(HChar** environment, HChar from, HChar to) {
  static const HChar* const names[] = {"LD_PRELOAD", "VALGRIND_LAUNCHER"};
  for (; *environment != NULL; ++environment) {
    for (SizeT i = 0; i < sizeof names / sizeof *names; ++i) {
      const SizeT length = VG_(strlen)(names[i]);
      if (VG_(strncmp)(*environment, names[i], length) == 0 && (*environment)[length] == from) {
        (*environment)[length] = to;
      }
    }
  }
}

// Takes what the core has appended to the environment off the program's first stack, and names the
// path where the core has put argv[0]. The auxiliary vector follows the environment's null.
static void RestoreFirstStack(void) {
  HChar** wanted_end = VG_(client_envp);
  for (HChar** variable = own_environment; *variable != NULL; ++variable) ++wanted_end;
  HChar** end = wanted_end;
  for (; *end != NULL; ++end) VG_(memset)(*end, 0, VG_(strlen)(*end));
  UWord* entry = (UWord*)(end + 1);
  for (; entry[0] != AT_NULL; entry += 2) {
    if (entry[0] == AT_EXECFN) entry[1] = (UWord)exec_path;
  }
  VG_(memmove)(wanted_end, end, (Addr)(entry + 2) - (Addr)end);
  ChangeEqualsSigns(VG_(client_envp), '\1', '=');
  ChangeEqualsSigns(own_environment, '\1', '=');
}

// Linux grows the main stack for any access within its limit. The core does so only for one just
// below the stack pointer, which misses stack probes, and VEX's own scratch word for a `bt`. It
// keeps a page of the room that it has reserved.
static void MapWholeStack(void) {
  const NSegment* stack = VG_(am_find_nsegment)((Addr)VG_(client_envp));
  const NSegment* room = VG_(am_find_nsegment)(stack->start - 1);
  if (room != NULL && room->kind == SkResvn) VG_(extend_stack)(1, room->start + VKI_PAGE_SIZE);
}

// After an exec, the previous tool has done this already.
static void FindProgram(Int inherited, const HChar* const* arguments) {
  if (inherited >= 0) {
    program.fd = inherited;
    program.arguments = (const HChar**)arguments;
  } else if (!OpenProgram(exec_path, arguments, &program)) {
    ReportVerdict(kRefusal, &program);
    RingDoorbell();
    VG_(exit)(127);
  }
}

typedef void ArgumentReader(Int count, const HChar** arguments);
ArgumentReader CoreReadArguments ORIGINAL(vgPlain_split_up_argv);

static void GiveCoreItsArguments(void) {
  static HChar log[32];
  static HChar threads[32];
  static HChar stack[48];
  VG_(sprintf)(log, "--log-fd=%d", MemoryDescriptor());  // For want of another; see quiet.c.
  VG_(sprintf)(threads, "--max-threads=%d", kThreadNumbers);
  VG_(sprintf)(stack, "--main-stacksize=%lu",
               VG_MIN(VG_(client_rlimit_stack).rlim_cur, (UWord)kLargestStack));
  const HChar* const options[] = {"auxreel-emulator",
                                  "--tool=none",
                                  "--command-line-only=yes",
                                  "--quiet",
                                  "--vgdb=no",
                                  "--fair-sched=yes",
                                  "--sanity-level=0",
                                  "--valgrind-stacksize=262144",
                                  log,
                                  threads,
                                  stack,
                                  "--"};
  SizeT size = 0;
  while (program.arguments[size / sizeof(HChar*)] != NULL) size += sizeof(HChar*);
  const HChar** all = VG_(malloc)(__func__, sizeof options + size);
  VG_(memcpy)(all, options, sizeof options);
  VG_(memcpy)((UChar*)all + sizeof options, program.arguments, size);
  CoreReadArguments((Int)((sizeof options + size) / sizeof *all), all);
  VG_(free)(all);
}

// The first thing of the tool's that runs with the core's allocator ready.
ArgumentReader ReadArguments REPLACES(vgPlain_split_up_argv);
void ReadArguments(Int count, const HChar** arguments) {
  if (count <= kFirstProgramArgument) {
    VG_(printf)("This is a part of auxreel. Use: auxreel capture --emulate -- COMMAND\n");
    VG_(exit)(2);
  }
  const ULong mask = VG_(strtoull10)(arguments[kSignalMaskArgument], NULL);
  SYSCALL(rt_sigprocmask, VKI_SIG_SETMASK, &mask, NULL, sizeof mask);
  // Closing the inherited descriptor also drops the lock on the previous program's slot.
  OpenStream(MoveOutOfReach((Int)VG_(strtoll10)(arguments[kMemoryArgument], NULL)));
  exec_path = arguments[kPathArgument];
  FindProgram((Int)VG_(strtoll10)(arguments[kProgramArgument], NULL),
              arguments + kFirstProgramArgument);
  ReportProgram(exec_path);
  own_environment = VG_(client_envp);
  ChangeEqualsSigns(own_environment, '=', '\1');
  GiveCoreItsArguments();
}

// The core takes argv[0] for the file to load, and would search PATH for it.
const HChar* NameProgramFile(void) REPLACES(vgPlain_find_executable);
const HChar* NameProgramFile(void) {
  static HChar path[32];
  VG_(sprintf)(path, "/proc/self/fd/%d", program.fd);
  return path;
}

// OpenProgram() has checked. The core would also refuse a set-user-ID program to its owner.
Int AllowProgram(void) REPLACES(vgPlain_check_executable);
Int AllowProgram(void) { return 0; }

static void OnLoaded(void) {
  VG_(close)(program.fd);
  RestoreFileLimit();
  RestoreFirstStack();
  MapWholeStack();
}

static void OnEnd(UNUSED Int status) {
  WriteJournal();
  Send(kEnd, NULL, 0);
}

static void SetUp(void) {
  VG_(details_name)("auxreel-emulator");
  VG_(details_version)(NULL);
  VG_(details_description)("reports the blocks that a program runs");
  VG_(details_copyright_author)("");
  VG_(details_bug_reports_to)("the auxreel project");
  VG_(details_avg_translation_sizeB)(kTypicalTranslationSize);
  VG_(basic_tool_funcs)(OnLoaded, Instrument, OnEnd);
  SetUpTranslation();
  TrackFirstMaps();
  TrackSyscalls();
  TrackThreads();
}

VG_DETERMINE_INTERFACE_VERSION(SetUp)
