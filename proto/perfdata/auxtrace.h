#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/bytes.h"
#include "proto/event/session.h"
#include "proto/event/source.h"

// The records that carry and describe raw trace.
namespace auxreel {

// AUXTRACE_INFO, into `pt` or `other_auxtrace_info`. False if it is damaged.
[[nodiscard]] bool ReadAuxtraceInfo(ByteSpan body, bool swapped, Session& session);

// TIME_CONV and AUXTRACE_INFO, if the session has raw trace.
void AppendAuxtraceInfo(const Session& session, Bytes& out);

// Such as "CoreSight". Empty without `other_auxtrace_info`.
std::string_view OtherTracerName(const Session& session);

inline constexpr std::size_t kAuxtraceRecordSize = 48;

// An AUXTRACE record: a chunk without its bytes, which follow it, padded to 8.
struct AuxtraceHeader {
  AuxChunk chunk;
  std::uint64_t size = 0;  // Only in our own streams is it known without the padding.
};

std::optional<AuxtraceHeader> ReadAuxtraceHeader(ByteSpan body, bool swapped, bool ours);
void AppendAuxtraceHeader(const AuxtraceHeader& header, Bytes& out);

}  // namespace auxreel
