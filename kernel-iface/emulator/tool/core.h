// Valgrind's core, as the tool sees it: the public interface, and the little that it needs beyond.
//
// The core lets one thread run at a time and calls the tool only from that one, so nothing in this
// folder takes a lock.
#pragma once

#include <asm/unistd.h>
#include <pub_tool_aspacemgr.h>
#include <pub_tool_basics.h>
#include <pub_tool_libcassert.h>
#include <pub_tool_libcbase.h>
#include <pub_tool_libcfile.h>
#include <pub_tool_libcprint.h>
#include <pub_tool_libcproc.h>
#include <pub_tool_machine.h>
#include <pub_tool_mallocfree.h>
#include <pub_tool_tooliface.h>
#include <pub_tool_vki.h>

#include "kernel-iface/emulator/tool_abi.h"

#define UNUSED __attribute__((unused))

// The core is a static library, so the linker can send its calls of one of its own functions to the
// tool (ld --wrap). CMakeLists.txt lists them all. They are the same in Valgrind 3.19 and 3.24.
#define REPLACES(symbol) __asm__("__wrap_" #symbol)
#define ORIGINAL(symbol) __asm__("__real_" #symbol)

// The core has these, and its installed headers do not.
extern Int VG_(cl_exec_fd);     // The program's ELF file.
extern Int VG_(fd_soft_limit);  // These limits are as the program sees them.
extern Int VG_(fd_hard_limit);  // The core's own descriptors are from here on.
extern struct vki_rlimit VG_(client_rlimit_stack);
extern struct {
  Int fd;
} VG_(log_output_sink);
SysRes VG_(am_mmap_anon_float_valgrind)(SizeT size);
Bool VG_(extend_stack)(ThreadId thread, Addr down_to);
Int VG_(safe_fd)(Int fd);  // Moves a descriptor to where the program cannot touch it.
void VG_(discard_translations)(Addr start, ULong size, const HChar* caller);
SysRes VG_(do_sys_sigprocmask)(ThreadId thread, Int how, vki_sigset_t* set, vki_sigset_t* old);

// A system call of the program, and what the core does before and after it. `Before` may give the
// result, or else the kernel gets the call.
struct CoreCall {
  Word number;
  UWord arguments[8];
};
struct CoreOutcome {
  enum { kComplete = 1, kLeftToKernel } state;
  SysRes result;
};
enum { kCallMayBlock = 1 << 1 };
typedef void BeforeCall(ThreadId thread, void* layout, struct CoreCall* call,
                        struct CoreOutcome* outcome, UWord* flags);
struct CoreHandler {
  BeforeCall* before;
  void* after;
};
const struct CoreHandler* CoreHandlerOf(UInt number)
    ORIGINAL(vgModuleLocal_get_linux_syscall_entry);

// A system call of the tool's own, with up to six arguments. Gives the result, or minus the error.
#define SYSCALL(name, ...) SYSCALL_WITH(__NR_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define SYSCALL_WITH(number, a, b, c, d, e, f, ...) \
  RawSyscall(number, (Word)(a), (Word)(b), (Word)(c), (Word)(d), (Word)(e), (Word)(f))

static inline Word RawSyscall(Word number, Word a, Word b, Word c, Word d, Word e, Word f) {
  register Word r10 __asm__("r10") = d;
  register Word r8 __asm__("r8") = e;
  register Word r9 __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
}

// A block to copy the statements of another into, with room for a few more. They share the rest.
static inline IRSB* BlockLike(const IRSB* other) {
  IRSB* block = LibVEX_Alloc(sizeof *block);
  *block = *other;
  block->stmts_used = 0;
  block->stmts_size = other->stmts_used + 8;
  block->stmts = LibVEX_Alloc((SizeT)block->stmts_size * sizeof(IRStmt*));
  return block;
}

// The core makes a few pages of the tool's own text executable for the program: its stand-ins for
// the kernel's vsyscall page.
static inline Bool IsToolCode(Addr address) {
  extern const char tool_start[] __asm__("__executable_start");
  extern const char tool_text_end[] __asm__("etext");
  return address >= (Addr)tool_start && address < (Addr)tool_text_end;
}
