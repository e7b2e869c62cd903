#include "kernel-iface/emulator/tool/program.h"

#include <linux/elf.h>
#include <linux/fcntl.h>

#include "kernel-iface/emulator/tool/stream.h"

enum { kMayExecute = 1 };  // X_OK

static Bool Refuse(struct Program* program, enum Obstacle obstacle, Word negative_error) {
  program->verdict.obstacle = obstacle;
  program->verdict.error = (Int)-negative_error;
  return False;
}

static Bool IsTool(const struct vg_stat* file) {
  struct vg_stat tool;
  return !sr_isError(VG_(stat)("/proc/thread-self/exe", &tool)) && tool.dev == file->dev &&
         tool.ino == file->ino;
}

// Opens `program->path`, if the kernel would run it.
static Bool OpenExecutable(struct Program* program, struct vg_stat* file) {
  const Word access = SYSCALL(access, program->path, kMayExecute);
  if (access != 0) return Refuse(program, kCannotRun, access);
  if (sr_isError(VG_(stat)(program->path, file)) || !VKI_S_ISREG(file->mode)) {
    return Refuse(program, kCannotRun, -VKI_EACCES);
  }
  if (IsTool(file)) {
    // A program that runs itself again names /proc/self/exe, and means itself.
    if (VG_(strncmp)(program->path, "/proc/", 6) != 0) return Refuse(program, kIsEmulator, 0);
    VG_(sprintf)(program->other_path, "/proc/thread-self/fd/%d", VG_(cl_exec_fd));
    program->path = program->other_path;
  }
  program->fd = (Int)SYSCALL(open, program->path, O_RDONLY | O_CLOEXEC);
  return program->fd >= 0 || Refuse(program, kUnreadable, program->fd);
}

static Bool GainsPrivileges(Int fd, const struct vg_stat* file) {
  const UInt user = (UInt)VG_(geteuid)();
  return ((file->mode & VKI_S_ISUID) != 0 && file->uid != user) ||
         ((file->mode & VKI_S_ISGID) != 0 && file->gid != (UInt)VG_(getegid)()) ||
         (user != 0 && SYSCALL(fgetxattr, fd, "security.capability") > 0);
}

static Bool HasItsLoader(struct Program* program, const Elf64_Ehdr* header) {
  for (UInt i = 0; i < header->e_phnum; ++i) {
    Elf64_Phdr segment = {0};
    SYSCALL(pread64, program->fd, &segment, sizeof segment, header->e_phoff + i * sizeof segment);
    if (segment.p_type != PT_INTERP) continue;
    VG_(memset)(program->other_path, 0, sizeof program->other_path);
    SYSCALL(pread64, program->fd, program->other_path, VKI_PATH_MAX - 1, segment.p_offset);
    const Word access = SYSCALL(access, program->other_path, kMayExecute);
    if (access == 0) break;
    program->path = program->other_path;
    program->verdict.of_interpreter = True;
    return Refuse(program, kCannotRun, access);
  }
  return True;
}

static Bool CheckElf(struct Program* program, const HChar* head, const struct vg_stat* file) {
  Elf64_Ehdr header;
  VG_(memcpy)(&header, head, sizeof header);
  if (VG_(memcmp)(header.e_ident, ELFMAG, SELFMAG) != 0) return Refuse(program, kUnknownFormat, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64) {
    return Refuse(program, kOtherArchitecture, 0);
  }
  if (header.e_type != ET_EXEC && header.e_type != ET_DYN) {
    return Refuse(program, kUnknownFormat, 0);
  }
  if (GainsPrivileges(program->fd, file)) return Refuse(program, kPrivileged, 0);
  return HasItsLoader(program, &header);
}

static Bool IsBlank(HChar c) { return c == ' ' || c == '\t'; }

// `line` follows the #!: an interpreter, and at most one argument. See execve(2).
static void RunThroughInterpreter(HChar* line, struct Program* program) {
  HChar* end = line + VG_(strcspn)(line, "\n");
  while (end > line && IsBlank(end[-1])) --end;
  *end = '\0';
  HChar* interpreter = line + VG_(strspn)(line, " \t");
  HChar* option = interpreter + VG_(strcspn)(interpreter, " \t");
  while (IsBlank(*option)) *option++ = '\0';

  *program->arguments = program->path;
  if (*option != '\0') *--program->arguments = option;
  *--program->arguments = program->path = interpreter;
  program->verdict.of_interpreter = True;
}

static void CopyArguments(const HChar* const* arguments, struct Program* program) {
  SizeT count = 0;
  while (arguments != NULL && arguments[count] != NULL) ++count;
  const SizeT room = kFirstProgramArgument + 2 * (kMaxNestedScripts + 1);
  program->storage = VG_(calloc)(__func__, room + count + 2, sizeof *arguments);
  program->arguments = program->storage + room;
  *program->arguments = "";  // As the kernel gives a program that would have none.
  VG_(memcpy)(program->arguments, arguments, count * sizeof *arguments);
}

Bool OpenProgram(const HChar* path, const HChar* const* arguments, struct Program* program) {
  *program = (struct Program){.fd = -1, .path = path};
  CopyArguments(arguments, program);
  for (Int depth = 0; depth <= kMaxNestedScripts; ++depth) {
    struct vg_stat file;
    if (!OpenExecutable(program, &file)) return False;
    HChar* head = program->heads[depth];
    VG_(read)(program->fd, head, kHeadSize);
    if (VG_(strncmp)(head, "#!", 2) != 0) return CheckElf(program, head, &file);
    VG_(close)(program->fd);
    program->fd = -1;
    RunThroughInterpreter(head + 2, program);
  }
  program->path = path;
  program->verdict.of_interpreter = False;
  return Refuse(program, kScriptsTooDeep, 0);
}

void CloseProgram(struct Program* program) {
  if (program->fd >= 0) VG_(close)(program->fd);
  VG_(free)(program->storage);
}

void ReportVerdict(enum MessageKind kind, const struct Program* program) {
  SendWithTail(kind, &program->verdict, sizeof program->verdict, program->path,
               VG_(strnlen)(program->path, VKI_PATH_MAX));
}
