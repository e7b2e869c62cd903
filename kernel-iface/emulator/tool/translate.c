#include "kernel-iface/emulator/tool/translate.h"

#include <pub_tool_hashtable.h>
#include <pub_tool_options.h>

#include "kernel-iface/emulator/tool/maps.h"
#include "kernel-iface/emulator/tool/stream.h"
#include "kernel-iface/emulator/tool/threads.h"
#include "kernel-iface/emulator/tool/vfork.h"

// VEX takes the five instructions of a client request (valgrind.h) for one.
enum { kRequestSize = 19, kRequestInstructions = 5 };

// A block's number, in the shape of a VgHashNode. Those of discarded blocks wait in a list.
struct Numbered {
  struct Numbered* next;
  UWord address;
  UInt number;
};

static VgHashTable* translated;
static struct Numbered* unused;
static UInt numbers_used;

static UInt NumberFor(Addr address) {
  struct Numbered* node = unused;
  if (node != NULL) {
    unused = node->next;
  } else {
    tl_assert(numbers_used < kBlockNumbers);
    node = VG_(perm_malloc)(sizeof *node, sizeof(void*));
    node->number = numbers_used++;
  }
  node->address = address;
  VG_(HT_add_node)(translated, node);
  return node->number;
}

static void OnDiscard(Addr address, UNUSED VexGuestExtents extents) {
  struct Numbered* node = VG_(HT_remove)(translated, address);
  if (node == NULL) return;
  node->next = unused;
  unused = node;
}

// Fills in the lengths of the instructions, and gives their sum.
static SizeT Measure(const IRSB* block, struct BlockMessage* message) {
  SizeT size = 0;
  for (Int i = 0; i < block->stmts_used; ++i) {
    if (block->stmts[i]->tag != Ist_IMark) continue;
    UInt length = block->stmts[i]->Ist.IMark.len;  // Zero if VEX does not know the instruction.
    size += length;
    if (length == kRequestSize) {
      for (; length > 4; length -= 4) message->lengths[message->count++] = 4;
    }
    if (length > 0) message->lengths[message->count++] = (__u8)length;
  }
  return size;
}

// *head++ = number
static void AddStoreOfNumber(IRSB* block, UInt number) {
  IRExpr* head_address = mkIRExpr_HWord(HeadAddress());
  const IRTemp head = newIRTemp(block->tyenv, Ity_I64);
  const IRTemp next = newIRTemp(block->tyenv, Ity_I64);
  addStmtToIRSB(block, IRStmt_WrTmp(head, IRExpr_Load(Iend_LE, Ity_I64, head_address)));
  addStmtToIRSB(block,
                IRStmt_Store(Iend_LE, IRExpr_RdTmp(head), IRExpr_Const(IRConst_U32(number))));
  addStmtToIRSB(block, IRStmt_WrTmp(next, IRExpr_Binop(Iop_Add64, IRExpr_RdTmp(head),
                                                       mkIRExpr_HWord(sizeof number))));
  addStmtToIRSB(block, IRStmt_Store(Iend_LE, head_address, IRExpr_RdTmp(next)));
}

static void AddCall(IRSB* block, void (*function)(Addr), Addr argument) {
  addStmtToIRSB(block, IRStmt_Dirty(unsafeIRDirty_0_N(0, __func__, function,
                                                      mkIRExprVec_1(mkIRExpr_HWord(argument)))));
}

// On hardware, a call to the vsyscall page faults, and the kernel returns to the caller.
static void OnToolCode(Addr called) { Interrupt(called, kByFault); }

static void OnUnknownInstruction(Addr ip) {
  struct MishapMessage message = {.mishap = kUnknownInstruction, .ip = ip};
  const SizeT rest_of_page = VKI_PAGE_SIZE - ip % VKI_PAGE_SIZE;
  VG_(memcpy)(message.bytes, (const void*)ip, VG_MIN(sizeof message.bytes, rest_of_page));
  Send(kMishap, &message, sizeof message);
}

static void AddEntry(IRSB* traced, const VgCallbackClosure* request, const IRSB* block) {
  if (IsToolCode(request->readdr)) return AddCall(traced, OnToolCode, request->nraddr);
  struct BlockMessage message = {.start = request->nraddr};
  const SizeT size = Measure(block, &message);
  if (size == 0) return;
  message.number = NumberFor(message.start);
  message.origin = (__u16)OriginOf(message.start, size);
  SendWithTail(kBlock, &message, sizeof message, (const void*)message.start, size);
  AddStoreOfNumber(traced, message.number);
}

IRSB* Instrument(VgCallbackClosure* request, IRSB* block, UNUSED const VexGuestLayout* layout,
                 UNUSED const VexGuestExtents* extents, UNUSED const VexArchInfo* host,
                 UNUSED IRType guest_word, UNUSED IRType host_word) {
  IRSB* traced = BlockLike(block);
  Bool entered = False;  // What comes before the first instruction checks that it is unchanged.
  for (Int i = 0; i < block->stmts_used; ++i) {
    IRStmt* statement = block->stmts[i];
    if (statement->tag == Ist_IMark) {
      if (!entered) AddEntry(traced, request, block);
      entered = True;
      if (statement->Ist.IMark.len == 0) {
        AddCall(traced, OnUnknownInstruction, statement->Ist.IMark.addr);
      }
    } else if (statement->tag != Ist_NoOp) {
      AddJournalEntry(traced, statement);
      addStmtToIRSB(traced, statement);
    }
  }
  // On a real CPU, a request does nothing.
  if (traced->jumpkind == Ijk_ClientReq) traced->jumpkind = Ijk_Boring;
  return traced;
}

void SetUpTranslation(void) {
  translated = VG_(HT_construct)(__func__);
  VG_(needs_superblock_discards)(OnDiscard);
  VexControl* control = &VG_(clo_vex_control);
  control->guest_chase = False;
  control->guest_max_insns = kMaxBlockInstructions - (kRequestInstructions - 1);
  control->iropt_register_updates_default = VexRegUpdAllregsAtMemAccess;
}

// The core would trust all code that has a file, also where the program has patched it.
static UInt NeedsSelfCheck(UNUSED void* request, UNUSED VexRegisterUpdates* updates,
                           const VexGuestExtents* extents) {
  return OriginOf(extents->base[0], extents->len[0]) != kFileAsItIs;
}

typedef VexTranslateResult Translator(VexTranslateArgs* arguments);
Translator CoreTranslate ORIGINAL(LibVEX_Translate);
Translator Translate REPLACES(LibVEX_Translate);
VexTranslateResult Translate(VexTranslateArgs* arguments) {
  arguments->needs_self_check = NeedsSelfCheck;
  return CoreTranslate(arguments);
}

// A jump beyond a block's `last_address` skips the count towards the end of the time slice. With
// none beyond it, a slice is a known number of blocks, and they need not look for room in the ring.
typedef void* Selector(const IRSB* block, VexArch architecture, const VexArchInfo* host,
                       const VexAbiInfo* abi, Int counter_offset, Int failure_offset,
                       Bool may_chain, Bool profiles, Addr last_address);
Selector CoreSelectInstructions ORIGINAL(iselSB_AMD64);
Selector SelectInstructions REPLACES(iselSB_AMD64);
void* SelectInstructions(const IRSB* block, VexArch architecture, const VexArchInfo* host,
                         const VexAbiInfo* abi, Int counter_offset, Int failure_offset,
                         Bool may_chain, Bool profiles, UNUSED Addr last_address) {
  return CoreSelectInstructions(block, architecture, host, abi, counter_offset, failure_offset,
                                may_chain, profiles, ~(Addr)0);
}
