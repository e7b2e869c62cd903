#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "base/result.h"
#include "decoder/pipeline/merger.h"
#include "decoder/pipeline/pipeline.h"
#include "decoder/pipeline/synthesizer.h"
#include "decoder/pipeline/trace_stream.h"
#include "decoder/pipeline/workers.h"
#include "decoder/trace/cpu_timeline.h"
#include "decoder/trace/task_table.h"
#include "decoder/trace/tracepoints.h"

namespace auxreel {

// The part of the pipeline that exists only for a PT recording: its streams, and what their
// decoding needs from the records.
//
// Trace with times is decoded against a task table of its own, which sees each record as soon as
// its order is known (LookAhead), and is merged with the records by time. Trace without times is
// decoded when the records say that it has run (OnDelivered), against the task table of that
// moment. Owned by the pipeline's thread.
class TraceDecoding {
 public:
  TraceDecoding(const TraceRecording& recording, const DecodeOptions& options, ImageStore& images,
                const TaskTable& present, EventDispatcher& dispatcher);

  Result<> AddChunk(const AuxChunk& chunk, bool stored);
  void DropChunk(const AuxChunk& chunk, bool wanted);

  // Each record twice, in time order: ahead of the trace, and when it is delivered.
  Result<> LookAhead(const EventInfo& event, Record record);
  Result<> OnDelivered(const Sideband& sideband, Record record);
  Result<> OnDelivered(const Attr& recorded, SampleEvent& event);

  // All records before `time` have been through LookAhead().
  Result<> Resume(PerfTime time);
  Result<bool> DeliverBefore(PerfTime time) { return merger_.DeliverBefore(time); }

  // For those without times, which no record speaks of. Their records must have been delivered.
  Result<> DeliverLiveSnapshots();

  // Stops the workers until the next Resume(). Everything before `delivered` has been.
  void Pause(PerfTime delivered);

  // The end of all streams. Resume() and DeliverBefore() then give the rest, and Finish() what has
  // no times.
  void Close();
  Result<> Finish();

  [[nodiscard]] std::uint64_t turns() const { return merger_.turns(); }

 private:
  using Lane = Merger::Lane;

  struct LastCpu {
    std::int32_t cpu = -1;
    std::uint32_t migrations = 0;
  };

  Lane& LaneOf(std::uint32_t number, std::int32_t cpu);
  TraceBuffer& Wake(const AuxChunk& chunk);
  [[nodiscard]] std::vector<std::uint32_t> LanesOf(std::int32_t tid) const;
  Lane* LaneOfEvent(std::uint64_t id);
  Result<> Add(const AuxChunk& chunk, pt::Thread owner, TraceBuffer::Kind kind);
  Result<> AddSampledTrace(const Sample& sample);
  void FollowSwitches(const Sideband& sideband);
  void FollowSchedSwitch(const EventInfo& event, const Sample& sample);
  void AddSlice(std::int32_t cpu, CpuTimeline::TimeSlice slice);
  void NoteThreadOnCpu(const Sideband& sideband);
  void End(Lane& lane);
  Result<> DrainAll(Lane& lane);

  const PtInfo info_;
  const bool traces_kernel_;
  EventDispatcher& dispatcher_;
  pt::Config config_;
  TaskTable ahead_;
  std::map<std::int32_t, CpuTimeline> timelines_;
  std::unordered_map<std::int32_t, LastCpu> last_cpus_;  // By thread.

  // By CPU, what all threads that it has traced have in common. A snapshot without times cannot be
  // divided among them, but one process's threads run the same code.
  std::map<std::int32_t, pt::Thread> common_threads_;
  std::set<std::uint32_t> snapshots_;  // The lanes that hold such a snapshot.

  std::optional<Tracepoints> tracepoints_;
  bool has_aux_samples_ = false;

  Workers workers_;
  SharedStreamState shared_;
  Synthesizer synthesizer_;
  std::unique_ptr<CountCollector> counts_;
  Merger merger_;
  std::map<std::uint32_t, Lane> lanes_;
  std::set<std::pair<std::int32_t, std::uint32_t>> lanes_by_tid_;
  std::set<std::uint32_t> orphans_;  // Lanes whose thread has exited, until they have run dry.
  std::deque<std::pair<PerfTime, std::int32_t>> exits_;
};

}  // namespace auxreel
