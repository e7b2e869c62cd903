// Writes a timeline as a Perfetto trace of track events. Perfetto sorts them by time, and keeps the
// order of writing among those of the same time. Owned by the thread of the Analysis.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "decoder/analysis/views/timeline.h"
#include "decoder/output/chunk_writer.h"

namespace auxreel {

class PerfettoWriter final : public TimelineSink {
 public:
  explicit PerfettoWriter(ByteSink& sink);

  void DescribeProcess(Track track, std::int32_t pid, std::string_view name) override;
  void DescribeThread(Track track, std::int32_t pid, std::int32_t tid,
                      std::string_view name) override;
  Track AddTrack(std::string_view name, Track parent) override;
  Track AddCounter(std::string_view name) override;
  void Begin(Track track, PerfTime time, const Routine& name, const Extras& extras) override;
  void End(Track track, PerfTime time, const Extras& extras) override;
  void Instant(Track track, PerfTime time, const Routine& name, const Extras& extras) override;
  void Count(Track track, PerfTime time, std::int64_t value) override;
  void AddCoverage(Track track, PerfTime time, const Coverage& coverage, Routines& labels) override;
  Result<> Flush() override { return out_.Flush(); }

 private:
  void Packet(auto write);
  void Describe(Track track, auto write);
  void Event(unsigned type, Track track, PerfTime time, const Routine* name, auto write);

  ChunkWriter out_;
  std::string packet_;
  std::vector<bool> interned_;  // By routine.
};

}  // namespace auxreel
