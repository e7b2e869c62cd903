#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"
#include "proto/event/events.h"
#include "proto/event/gap.h"
#include "proto/event/session.h"

// The records that open and close our streams, and those that tell of gaps and rounds.
namespace auxreel {

struct StartMarker {
  bool emulated = false;
  std::string writer_version;
};

void AppendStartMarker(const Session& session, Bytes& out);
StartMarker ReadStartMarker(ByteSpan payload);

void AppendEndMarker(const LossLedger& totals, Bytes& out);
LossLedger ReadEndMarker(ByteSpan payload);

// Our record, and then a LOST or AUXTRACE_ERROR record that says the same to perf.
void AppendGap(const Session& session, const Gap& gap, Bytes& out);
std::optional<Gap> ReadGap(ByteSpan payload);

// An AUXTRACE_ERROR record that came without ours, as from `perf inject`.
std::optional<Gap> ReadAuxtraceError(ByteSpan body, bool swapped);

// After records in time order: lets a reader deliver them all.
void AppendEndOfRound(Bytes& out);

}  // namespace auxreel
