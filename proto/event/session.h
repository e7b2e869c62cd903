#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/bytes.h"
#include "proto/record/attr.h"
#include "proto/record/record.h"
#include "proto/record/sideband.h"
#include "proto/record/time.h"

namespace auxreel {

// One opened instance of an event, and the buffer that it writes to.
struct EventInstance {
  std::uint64_t id = 0;
  std::int32_t buffer = -1;  // AuxChunk::stream, where there is trace.
  std::int32_t cpu = -1;
  std::int32_t tid = -1;
};

struct EventInfo {
  Attr attr;
  std::string name;
  std::vector<EventInstance> instances;
};

// The events of a recording. It only grows, so an index keeps its meaning.
class EventTable {
 public:
  std::size_t Add(EventInfo event);
  void AddInstance(std::size_t event, const EventInstance& instance);  // Or replaces it, by id.
  void Rename(std::size_t event, std::string name);

  // The index of the event with this id. Id 0 is the first event.
  [[nodiscard]] std::optional<std::size_t> FindId(std::uint64_t id) const;
  [[nodiscard]] const EventInstance* FindInstance(std::uint64_t id) const;

  // The index of the event whose attr lays out this kernel record.
  [[nodiscard]] std::optional<std::size_t> FindOwner(Record record) const;

  // The record, read with its owner's attr. Nothing if it has no owner, or does not fit that.
  [[nodiscard]] std::optional<SampleId> SampleIdOf(Record record) const;
  [[nodiscard]] std::optional<Sideband> SidebandOf(Record record) const;

  [[nodiscard]] const EventInfo& operator[](std::size_t index) const { return events_[index]; }
  [[nodiscard]] std::size_t size() const { return events_.size(); }
  [[nodiscard]] auto begin() const { return events_.begin(); }
  [[nodiscard]] auto end() const { return events_.end(); }

 private:
  struct Place {
    std::size_t event;
    std::size_t instance;
  };

  std::vector<EventInfo> events_;
  std::unordered_map<std::uint64_t, Place> places_;
};

// Bits of an intel_pt event's config.
namespace pt_config {
inline constexpr std::uint64_t kPassThrough = 1 << 0;
inline constexpr std::uint64_t kCyc = 1 << 1;
inline constexpr std::uint64_t kPowerEvents = 1 << 4;
inline constexpr std::uint64_t kMtc = 1 << 9;
inline constexpr std::uint64_t kTsc = 1 << 10;
inline constexpr std::uint64_t kNoReturnCompression = 1 << 11;
inline constexpr std::uint64_t kPtwrite = 1 << 12;
inline constexpr std::uint64_t kBranch = 1 << 13;
inline constexpr int kMtcPeriodShift = 14;
inline constexpr std::uint64_t kMtcPeriod = 0xfULL << kMtcPeriodShift;
inline constexpr std::uint64_t kEventTrace = 1ULL << 31;
inline constexpr std::uint64_t kNoTnt = 1ULL << 55;
}  // namespace pt_config

// What tells which thread ran on a CPU. The values are those of AUXTRACE_INFO.
enum class SwitchSource { kNone, kSchedSwitch, kPerTask, kCpuWide };

// What a decoder must know of a PT recording beside the event's attr: AUXTRACE_INFO.
struct PtInfo {
  std::uint32_t pmu_type = 0;
  std::optional<TimeConversion> time;  // Without it, the trace is decoded without times.
  SwitchSource switches = SwitchSource::kNone;
  bool snapshot = false;
  bool per_cpu = false;
  std::uint32_t tsc_ctc_numerator = 0;
  std::uint32_t tsc_ctc_denominator = 0;
  std::uint32_t max_non_turbo_ratio = 0;
  std::string filter;  // Address filters, as given to the kernel.
  bool has_event_trace = false;
};

struct FileBuildId {
  std::string path;
  BuildId id;
  std::int32_t pid = -1;
  std::uint16_t cpu_mode = PERF_RECORD_MISC_USER;
};

// All that describes a recording, as opposed to what happened in it.
struct Session {
  EventTable events;
  std::optional<PtInfo> pt;
  Bytes
      other_auxtrace_info;  // The AUXTRACE_INFO record of a tracer that we keep but do not decode.
  bool emulated = false;    // Its times are simulated.

  std::string hostname;
  std::string os_release;
  std::string arch;
  std::string cpu_id;  // "GenuineIntel,6,85,4"
  std::uint32_t cpus_available = 0;
  std::uint32_t cpus_online = 0;
  std::vector<std::string> command_line;
  std::map<std::uint32_t, std::string> pmu_names;  // By type.
  std::vector<FileBuildId> build_ids;
  Bytes tracing_data;                        // Tracepoint formats, in perf.data's layout.
  std::map<unsigned, Bytes> other_features;  // Feature sections that pass through, by bit.
};

}  // namespace auxreel
