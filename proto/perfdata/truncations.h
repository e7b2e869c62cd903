// Where a full AUX buffer stopped the trace. We start a marked chunk at each such place; perf
// copies straight across it, so in its files only the AUX records tell.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "base/bytes.h"
#include "proto/event/session.h"
#include "proto/event/source.h"

namespace auxreel {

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
