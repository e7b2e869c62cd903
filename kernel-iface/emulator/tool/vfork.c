#include "kernel-iface/emulator/tool/vfork.h"

#include <linux/memfd.h>
#include <pub_tool_rangemap.h>

#include "kernel-iface/emulator/tool/stream.h"

// In the file, each is followed by its bytes. None crosses a page, since the parent may lack the
// deepest pages of the child's stack.
struct Entry {
  Addr start;
  SizeT size;
};

static Int own_journal = -1;
static RangeMap* written;
static Bool mapped;

static void NoteWrite(Addr start, SizeT size) {
  if (own_journal < 0 || size == 0 || start + size < start) return;
  UWord first = 0;
  UWord last = 0;
  UWord known = 0;
  VG_(lookupRangeMap)(&first, &last, &known, written, start);
  if (!known || start + size - 1 > last) VG_(bindRangeMap)(written, start, start + size - 1, True);
}

static void OnKernelWrite(UNUSED CorePart part, UNUSED ThreadId thread, Addr start, SizeT size) {
  NoteWrite(start, size);
}

Int CreateJournal(void) {
  const Int journal = (Int)SYSCALL(memfd_create, "vfork", MFD_CLOEXEC);
  return journal < 0 ? journal : VG_(safe_fd)(journal);
}

void KeepJournal(Int journal) {
  if (own_journal >= 0) {
    VG_(close)(own_journal);
    VG_(deleteRangeMap)(written);
  }
  own_journal = journal;
  if (journal < 0) return;
  written = VG_(newRangeMap)(VG_(malloc), __func__, VG_(free), False);
  mapped = False;
  VG_(track_post_mem_write)(OnKernelWrite);
  VG_(discard_translations)(0, (ULong)1 << 47, __func__);  // They note nothing.
}

static void AddNote(IRSB* block, IRExpr* guard, IRExpr* address, Int size) {
  IRDirty* call = unsafeIRDirty_0_N(0, __func__, NoteWrite,
                                    mkIRExprVec_2(address, mkIRExpr_HWord((HWord)size)));
  if (guard != NULL) call->guard = guard;
  addStmtToIRSB(block, IRStmt_Dirty(call));
}

static Int SizeOf(const IRSB* block, const IRExpr* value) {
  return value != NULL ? sizeofIRType(typeOfIRExpr(block->tyenv, value)) : 0;
}

void AddJournalEntry(IRSB* block, const IRStmt* statement) {
  if (own_journal < 0) return;
  if (statement->tag == Ist_Store) {
    AddNote(block, NULL, statement->Ist.Store.addr, SizeOf(block, statement->Ist.Store.data));
  } else if (statement->tag == Ist_StoreG) {
    const IRStoreG* store = statement->Ist.StoreG.details;
    AddNote(block, store->guard, store->addr, SizeOf(block, store->data));
  } else if (statement->tag == Ist_CAS) {
    const IRCAS* swap = statement->Ist.CAS.details;
    AddNote(block, NULL, swap->addr, SizeOf(block, swap->dataLo) + SizeOf(block, swap->dataHi));
  } else if (statement->tag == Ist_Dirty) {
    const IRDirty* call = statement->Ist.Dirty.details;
    if (call->mFx == Ifx_Write || call->mFx == Ifx_Modify) {
      AddNote(block, call->guard, call->mAddr, call->mSize);
    }
  }
}

// Its allocator's state would then point to memory that the parent does not have.
void TrackJournal(UInt number) {
  if (own_journal < 0 || mapped) return;
  mapped = number == __NR_brk || number == __NR_mmap || number == __NR_munmap ||
           number == __NR_mremap || number == __NR_shmat;
  if (!mapped) return;
  Send(kMishap, &(struct MishapMessage){.mishap = kVforkChildMapped}, sizeof(struct MishapMessage));
}

void WriteJournal(void) {
  if (own_journal < 0) return;
  SizeT end = 0;
  for (UInt i = 0; !mapped && i < VG_(sizeRangeMap)(written); ++i) {
    UWord first = 0;
    UWord last = 0;
    UWord is_written = 0;
    VG_(indexRangeMap)(&first, &last, &is_written, written, i);
    while (is_written && first <= last) {
      const struct Entry entry = {first, VG_MIN(last, first | (VKI_PAGE_SIZE - 1)) + 1 - first};
      const struct vki_iovec parts[] = {{(void*)&entry, sizeof entry}, {(void*)first, entry.size}};
      const SizeT size = sizeof entry + entry.size;
      if (SYSCALL(pwritev, own_journal, parts, 2, end) == (Word)size) end += size;
      first += entry.size;
    }
  }
  SYSCALL(ftruncate, own_journal, end);
}

void ReplayJournal(Int journal) {
  struct Entry entry = {0};
  for (SizeT at = 0; SYSCALL(pread64, journal, &entry, sizeof entry, at) == sizeof entry;
       at += sizeof entry + entry.size) {
    SYSCALL(pread64, journal, entry.start, entry.size, at + sizeof entry);
    NoteWrite(entry.start, entry.size);
  }
  VG_(close)(journal);
}
