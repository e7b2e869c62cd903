#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "decoder/analysis/routines.h"
#include "decoder/output/chunk_writer.h"
#include "proto/record/time.h"

namespace auxreel {

// Writes a Perfetto trace of track events. Perfetto sorts them by time, and keeps the order of
// writing among those of the same time. All text may be untrusted.
class PerfettoWriter {
 public:
  using Track = std::uint64_t;

  struct Extras {
    std::string_view key;  // Of an argument, if any.
    std::string_view value;
    std::uint64_t flow_out = 0;  // The two ends of an arrow share a number.
    std::uint64_t flow_in = 0;
  };

  explicit PerfettoWriter(ByteSink& sink);

  Track NewTrack() { return ++last_track_; }

  // These two may be given again, with a new name.
  void DescribeProcess(Track track, std::int32_t pid, std::string_view name);
  void DescribeThread(Track track, std::int32_t pid, std::int32_t tid, std::string_view name);

  Track AddTrack(std::string_view name, Track parent = 0);
  Track AddCounter(std::string_view name);

  void Begin(Track track, PerfTime time, const Routine& name, const Extras& extras);
  void End(Track track, PerfTime time, const Extras& extras);
  void Instant(Track track, PerfTime time, const Routine& name, const Extras& extras);
  void Count(Track track, PerfTime time, std::int64_t value);

  Result<> Flush() { return out_.Flush(); }

 private:
  void Packet(auto write);
  void Describe(Track track, auto write);
  void Event(unsigned type, Track track, PerfTime time, const Routine* name, auto write);

  ChunkWriter out_;
  std::string packet_;
  std::vector<bool> interned_;  // By routine.
  Track last_track_ = 0;
};

}  // namespace auxreel
