#include "kernel-iface/emulator/tool/maps.h"

#include <pub_tool_rangemap.h>

#include "kernel-iface/emulator/tool/stream.h"

// Of the maps of files, those that are shared, or have been writable since they were made.
static RangeMap* writable;

static void SetWritable(Addr start, SizeT size, Bool value) {
  if (size > 0) VG_(bindRangeMap)(writable, start, start + VG_PGROUNDUP(size) - 1, value);
}

static const HChar* PathOf(const NSegment* segment) {
  return segment != NULL && segment->kind == SkFileC ? VG_(am_get_filename)(segment) : NULL;
}

static enum CodeOrigin OriginAt(Addr address) {
  const HChar* path = PathOf(VG_(am_find_nsegment)(address));
  if (path == NULL) return kGenerated;
  UWord first = 0;
  UWord last = 0;
  UWord is_writable = 0;
  VG_(lookupRangeMap)(&first, &last, &is_writable, writable, address);
  if (!is_writable) return kFileAsItIs;
  // A JIT that maps its memory twice, to write and to run, needs a file for it.
  static const HChar memory_file[] = "/memfd:";
  return VG_(strncmp)(path, memory_file, sizeof memory_file - 1) == 0 ? kGenerated : kWritableFile;
}

enum CodeOrigin OriginOf(Addr start, SizeT size) {
  const enum CodeOrigin first = OriginAt(start);
  const Addr last = start + VG_MAX(size, 1U) - 1;
  if (VG_PGROUNDDN(last) == VG_PGROUNDDN(start)) return first;
  return OriginAt(last) == first ? first : kWritableFile;
}

// Calls `visit` with the part of each segment that lies in a range.
static void ForEachPiece(Addr start, SizeT size, void (*visit)(const NSegment*, Addr, SizeT)) {
  const Addr end = start + VG_PGROUNDUP(size);
  while (start < end) {
    const NSegment* found = VG_(am_find_nsegment)(start);
    if (found == NULL) return;
    const NSegment segment = *found;  // The core's table shifts when the tool allocates.
    const Addr piece_end = VG_MIN(end, segment.end + 1);
    visit(&segment, start, piece_end - start);
    start = piece_end;
  }
}

static void ReportIfCode(const NSegment* segment, Addr start, SizeT size) {
  if (!segment->hasX) return;
  const HChar* path = PathOf(segment);
  const struct MapMessage message = {.start = start,
                                     .size = size,
                                     .file_offset = (__u64)segment->offset + start - segment->start,
                                     .device = segment->dev,
                                     .inode = segment->ino,
                                     .prot = VKI_PROT_EXEC | (segment->hasR ? VKI_PROT_READ : 0) |
                                             (segment->hasW ? VKI_PROT_WRITE : 0)};
  SendWithTail(kMap, &message, sizeof message, path, path != NULL ? VG_(strlen)(path) : 0);
  // The recorder opens the file through this process, which may soon end, or delete the file.
  if (path != NULL) PauseForRecorder();
}

// The translations that it has so far do not check whether their bytes have changed.
static void MakeWritable(const NSegment* segment, Addr start, SizeT size) {
  if (segment->kind != SkFileC) return;
  SetWritable(start, size, True);
  if (segment->hasT) VG_(discard_translations)(start, size, __func__);
}

// The core makes the heap executable, which the kernel does not, so only files are told of.
static void OnFirstMap(Addr start, SizeT size, UNUSED Bool readable, Bool is_writable,
                       UNUSED Bool executable, UNUSED ULong debug_info) {
  if (IsToolCode(start) || PathOf(VG_(am_find_nsegment)(start)) == NULL) return;
  SetWritable(start, size, is_writable);
  ForEachPiece(start, size, ReportIfCode);
}

void TrackFirstMaps(void) {
  writable = VG_(newRangeMap)(VG_(malloc), __func__, VG_(free), False);
  VG_(track_new_mem_startup)(OnFirstMap);
}

void TrackMaps(UInt number, const UWord* arguments, UWord result) {
  const Bool writes = (arguments[2] & VKI_PROT_WRITE) != 0;
  switch (number) {
    case __NR_mmap:
      if ((arguments[3] & VKI_MAP_ANONYMOUS) == 0) {
        SetWritable(result, arguments[1], writes || (arguments[3] & VKI_MAP_SHARED) != 0);
      }
      ForEachPiece(result, arguments[1], ReportIfCode);
      break;
    case __NR_mprotect:
    case __NR_pkey_mprotect:
      if (writes) ForEachPiece(arguments[0], arguments[1], MakeWritable);
      ForEachPiece(arguments[0], arguments[1], ReportIfCode);
      break;
    case __NR_mremap:
      ForEachPiece(result, arguments[2], MakeWritable);  // For all we know.
      ForEachPiece(result, arguments[2], ReportIfCode);
      break;
    default:
      break;
  }
}
