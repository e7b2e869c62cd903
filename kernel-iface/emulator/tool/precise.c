#include "kernel-iface/emulator/tool/precise.h"

#include "kernel-iface/emulator/tool/maps.h"

enum { kLongestInstruction = 15, kMaxHeldPuts = 16 };

// The instruction that is being copied.
struct Instruction {
  Bool begun;
  Bool may_leave;
  Bool may_fault;
  Bool store_may_hit_block;
  Int held_count;
  IRStmt* held[kMaxHeldPuts];  // Writes to registers.
};

// Has all registers written by this point.
static void AddBarrier(IRSB* block) {
  IRExpr* nothing = mkIRExpr_HWord(0);
  addStmtToIRSB(block, IRStmt_AbiHint(nothing, 0, nothing));
}

static void ReleasePuts(struct Instruction* instruction, IRSB* block) {
  for (Int i = 0; i < instruction->held_count; ++i) addStmtToIRSB(block, instruction->held[i]);
  instruction->held_count = 0;
}

static Bool ReadsHeldPut(const struct Instruction* instruction, const IRSB* block,
                         const IRExpr* value) {
  if (value->tag != Iex_Get) return value->tag == Iex_GetI;
  const Int start = value->Iex.Get.offset;
  for (Int i = 0; i < instruction->held_count; ++i) {
    const IRStmt* put = instruction->held[i];
    const Int size = sizeofIRType(typeOfIRExpr(block->tyenv, put->Ist.Put.data));
    if (start < put->Ist.Put.offset + size &&
        put->Ist.Put.offset < start + sizeofIRType(value->Iex.Get.ty)) {
      return True;
    }
  }
  return False;
}

static Bool IsRipRelative(const IRExpr* value) {
  return value->tag == Iex_Binop && value->Iex.Binop.op == Iop_Add64 &&
         value->Iex.Binop.arg1->tag == Iex_Const && value->Iex.Binop.arg2->tag == Iex_Const;
}

static void Copy(IRStmt* statement, enum CodeOrigin origin, struct Instruction* instruction,
                 IRSB* block) {
  switch (statement->tag) {
    case Ist_NoOp:
    case Ist_AbiHint:
      return;
    case Ist_Put:
      if (instruction->held_count == kMaxHeldPuts) ReleasePuts(instruction, block);
      instruction->held[instruction->held_count++] = statement;
      return;
    case Ist_WrTmp: {
      const IRExpr* value = statement->Ist.WrTmp.data;
      const Bool divides = value->tag == Iex_Binop && primopMightTrap(value->Iex.Binop.op);
      if (divides) AddBarrier(block);
      instruction->store_may_hit_block |= origin == kGenerated && IsRipRelative(value);
      instruction->may_fault |= divides || value->tag == Iex_Load;
      if (ReadsHeldPut(instruction, block, value)) ReleasePuts(instruction, block);
      break;
    }
    case Ist_Store:
      instruction->may_leave |= instruction->store_may_hit_block;
      break;
    case Ist_Exit:
      instruction->may_leave |= instruction->begun && statement->Ist.Exit.jk != Ijk_SigSEGV;
      ReleasePuts(instruction, block);
      break;
    default:
      ReleasePuts(instruction, block);
  }
  addStmtToIRSB(block, statement);
}

static void EndInstruction(struct Instruction* instruction, IRSB* block) {
  ReleasePuts(instruction, block);
  if (instruction->may_fault) AddBarrier(block);
}

IRSB* MakePrecise(const IRSB* whole) {
  IRSB* block = BlockLike(whole);
  struct Instruction instruction = {0};
  enum CodeOrigin origin = kFileAsItIs;
  for (Int i = 0; i < whole->stmts_used; ++i) {
    IRStmt* statement = whole->stmts[i];
    if (statement->tag == Ist_IMark) {
      if (instruction.may_leave) {
        block->next = mkIRExpr_HWord(statement->Ist.IMark.addr);
        block->jumpkind = Ijk_Boring;
        break;
      }
      EndInstruction(&instruction, block);
      if (!instruction.begun) origin = OriginOf(statement->Ist.IMark.addr, 1);
      instruction.store_may_hit_block = origin == kWritableFile;
      instruction.begun = True;
      instruction.may_fault = False;
      instruction.may_leave = statement->Ist.IMark.len > kLongestInstruction;  // A client request.
    }
    Copy(statement, origin, &instruction, block);
  }
  EndInstruction(&instruction, block);
  return block;
}
