// Reshapes a block before it is optimised, so that its way out and its faults are exact. It is
// flat by then, and every instruction still writes all its registers.
//
// - A block ends at the first instruction that can leave it. VEX goes on past LOOP and JRCXZ, and
//   past an atomic operation that it may have to try again.
// - It also ends after a store that may change its own later bytes. In generated code, where speed
//   matters, only a store relative to the instruction pointer is taken for one.
// - An instruction writes its registers after it has touched memory. VEX has PUSH move the stack
//   pointer first, and REP count down first, which a handler that resumes would see.
// - An instruction that loads or divides keeps its results. Without them VEX drops it and its fault
//   too, and Go's checks for nil and Java's safepoints are loads whose value nobody wants.
#pragma once

#include "kernel-iface/emulator/tool/core.h"

// In the result, an AbiHint marks a place beyond which no write to a register may be put off.
IRSB* MakePrecise(const IRSB* whole);
