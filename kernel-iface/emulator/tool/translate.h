// Tells the recorder of each block that the core translates, and adds the code that tells when it
// runs.
#pragma once

#include "kernel-iface/emulator/tool/core.h"

// Sets VEX to translate one basic block at a time.
void SetUpTranslation(void);

IRSB* Instrument(VgCallbackClosure* request, IRSB* block, const VexGuestLayout* layout,
                 const VexGuestExtents* extents, const VexArchInfo* host, IRType guest_word,
                 IRType host_word);
