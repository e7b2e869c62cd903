// Keeps the core from reading or writing anything that the program would not: the settings of
// Valgrind, debug information, files in /tmp, core dumps, and its own messages.

#include <linux/memfd.h>

#include "kernel-iface/emulator/tool/stream.h"

// The core insists on having been started by its launcher.
const HChar* GetVariable(const HChar* name) REPLACES(vgPlain_getenv);
const HChar* GetVariable(const HChar* name) {
  return VG_(strcmp)(name, "VALGRIND_LAUNCHER") == 0 ? "" : NULL;
}

// With no symbols read, the core also has no function to replace with one of its own.
ULong SkipDebugInformation(void) REPLACES(vgPlain_di_notify_mmap);
ULong SkipDebugInformation(void) { return 0; }

void SkipCoreDump(void) REPLACES(vgPlain_make_coredump);
void SkipCoreDump(void) {}

// For what it gives the program as /proc/self/cmdline and auxv.
Int MakeTemporaryFile(const HChar* name, HChar* path) REPLACES(vgPlain_mkstemp);
Int MakeTemporaryFile(const HChar* name, HChar* path) {
  *path = '\0';
  const Int file = (Int)SYSCALL(memfd_create, name, MFD_CLOEXEC);
  return file < 0 ? -1 : VG_(safe_fd)(file);
}

Int RemoveTemporaryFile(void) REPLACES(vgPlain_unlink);
Int RemoveTemporaryFile(void) { return 0; }

// The recorder shows the core's last words if it gives up.
typedef Int Writer(Int fd, const void* bytes, Int size);
Writer CoreWrite ORIGINAL(vgPlain_write);
Writer Write REPLACES(vgPlain_write);
Int Write(Int fd, const void* bytes, Int size) {
  if (fd != VG_(log_output_sink).fd || MemoryDescriptor() < 0) return CoreWrite(fd, bytes, size);
  Send(kLog, bytes, (SizeT)VG_MIN(size, (Int)VKI_PAGE_SIZE));
  return size;
}

void LogUrgently(Int level, const HChar* part, const HChar* format, ...) REPLACES(vgPlain_debugLog);
void LogUrgently(Int level, UNUSED const HChar* part, const HChar* format, ...) {
  if (level > 0) return;
  va_list arguments;
  va_start(arguments, format);
  VG_(vprintf)(format, arguments);
  va_end(arguments);
}
