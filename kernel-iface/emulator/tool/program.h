// Does the kernel's work on the file that an exec names: follows #! lines to an ELF file, and says
// whether the tool can run that.
#pragma once

#include "kernel-iface/emulator/tool/core.h"

enum {
  kMaxNestedScripts = 4,  // As in the kernel.
  kHeadSize = 256,        // What the kernel reads of a file: BINPRM_BUF_SIZE.
};

struct Program {
  Int fd;                   // Of the ELF file, if there is no obstacle.
  const HChar** arguments;  // With room for the tool's own before them.

  struct ExecMessage verdict;
  const HChar* path;  // The last that was looked at.

  // What the above point into.
  const HChar** storage;
  HChar heads[kMaxNestedScripts + 1][kHeadSize + 1];
  HChar other_path[VKI_PATH_MAX];
};

// Whether there is no obstacle. Either way, CloseProgram() must follow.
Bool OpenProgram(const HChar* path, const HChar* const* arguments, struct Program* program);
void CloseProgram(struct Program* program);

// Sends its verdict, as kExec or kRefusal.
void ReportVerdict(enum MessageKind kind, const struct Program* program);
