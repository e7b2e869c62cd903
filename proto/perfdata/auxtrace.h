#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <vector>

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

// Where a full AUX buffer stopped the trace. We start a marked chunk at each such place; perf
// copies straight across it, so in its files only the AUX records tell.
class Truncations {
 public:
  // Takes any whole AUX record, in native byte order.
  void Note(const EventTable& events, ByteSpan aux_record);

  // The same trace, with a chunk that is marked `after_loss` starting at each place.
  [[nodiscard]] std::vector<AuxChunk> Split(std::vector<AuxChunk> chunks) const;

 private:
  using Offsets = std::map<std::int32_t, std::set<std::uint64_t>>;

  // A record names its CPU and its thread. The chunk says which of the two the buffer belongs to.
  Offsets by_cpu_;
  Offsets by_thread_;
};

}  // namespace auxreel
