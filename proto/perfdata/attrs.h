// Reads attrs of any age, and writes those that perf 6.1 accepts.
#pragma once

#include <string>

#include "base/bytes.h"
#include "proto/event/session.h"
#include "proto/perfdata/tracing_data.h"
#include "proto/record/attr.h"

namespace auxreel {

// An attr of any size, in native order. Fields beyond those that Attr has room for are dropped.
Attr LoadAttr(ByteSpan bytes, bool swapped);

// Appends kPortableAttrSize bytes, without the bits for which perf 6.1 would refuse the file.
void AppendPortableAttr(const Attr& attr, Bytes& out);

// perf 6.1 would take the counters after a branch stack for the fields that follow them. Every
// event of a group has them if one asked.
bool HasBranchCounters(const EventTable& events);
Bytes WithoutBranchCounters(const EventTable& events, ByteSpan records);

// Whether its samples get their user frames from later records, which perf 6.1 aborts on.
bool DefersCallchains(const Attr& attr);

// A name for an event that the recording leaves without one, such as "cycles:u".
std::string DeriveEventName(const Attr& attr, const TracingData& tracepoints);

}  // namespace auxreel
