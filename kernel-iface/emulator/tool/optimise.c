// Translating is most of a short program's time, so blocks get fewer passes than VEX would give
// them: writes to registers that nobody can see are dropped, constants are folded, conditions are
// computed from the operands that set the flags, and unused values are dropped. Each runs once.

#include <libvex_guest_amd64.h>

#include "kernel-iface/emulator/tool/precise.h"

// A bit for each eight bytes of the CPU's state.
typedef unsigned __int128 Registers;
_Static_assert(sizeof(VexGuestAMD64State) <= 8 * 8 * sizeof(Registers), "");

static Registers RegistersAt(Int offset, Int size) {
  return ((Registers)2 << (offset + size - 1) / 8) - ((Registers)1 << offset / 8);
}

// Goes backwards. Whatever can fault or leave the block sees all registers.
static void DropUnseenPuts(IRSB* block) {
  IRStmt* nothing = IRStmt_NoOp();
  Registers written_later = RegistersAt(block->offsIP, sizeof(Addr));
  for (Int i = block->stmts_used - 1; i >= 0; --i) {
    const IRStmt* statement = block->stmts[i];
    if (statement->tag == Ist_Put) {
      const Int size = sizeofIRType(typeOfIRExpr(block->tyenv, statement->Ist.Put.data));
      const Registers written = RegistersAt(statement->Ist.Put.offset, size);
      if ((written & ~written_later) == 0) block->stmts[i] = nothing;
      if ((statement->Ist.Put.offset | size) % 8 == 0) written_later |= written;
    } else if (statement->tag == Ist_WrTmp) {
      const IRExpr* value = statement->Ist.WrTmp.data;
      if (value->tag == Iex_Get) {
        written_later &= ~RegistersAt(value->Iex.Get.offset, sizeofIRType(value->Iex.Get.ty));
      }
      if (value->tag == Iex_Load || value->tag == Iex_GetI) written_later = 0;
    } else if (statement->tag != Ist_IMark) {
      written_later = 0;
      if (statement->tag == Ist_AbiHint) block->stmts[i] = nothing;
    }
  }
}

// Gives an expression that does what a call of one of VEX's helpers does, or null.
typedef IRExpr* Specialiser(const HChar* helper, IRExpr** arguments, IRStmt** before, Int count);

// The block is then no longer flat, which no later pass needs.
static void SpecialiseHelpers(IRSB* block, Specialiser* specialise) {
  for (Int i = 0; i < block->stmts_used; ++i) {
    IRStmt* statement = block->stmts[i];
    if (statement->tag != Ist_WrTmp || statement->Ist.WrTmp.data->tag != Iex_CCall) continue;
    const IRExpr* call = statement->Ist.WrTmp.data;
    IRExpr* direct = specialise(call->Iex.CCall.cee->name, call->Iex.CCall.args, block->stmts, i);
    if (direct != NULL) statement->Ist.WrTmp.data = direct;
  }
}

IRSB* FoldConstants(IRSB* block) ORIGINAL(cprop_BB);
void DropUnusedValues(IRSB* block) ORIGINAL(do_deadcode_BB);

IRSB* Optimise(IRSB* whole, Specialiser* specialise) REPLACES(do_iropt_BB);
IRSB* Optimise(IRSB* whole, Specialiser* specialise) {
  IRSB* block = MakePrecise(whole);
  DropUnseenPuts(block);
  block = FoldConstants(block);
  SpecialiseHelpers(block, specialise);
  DropUnusedValues(block);
  return block;
}

// VEX would run these again on what the tool adds, and check its own work before and after.
IRSB* SkipFolding(IRSB* block) REPLACES(cprop_BB);
IRSB* SkipFolding(IRSB* block) { return block; }

void SkipDropping(void) REPLACES(do_deadcode_BB);
void SkipDropping(void) {}

void SkipSanityCheck(void) REPLACES(sanityCheckIRSB);
void SkipSanityCheck(void) {}
