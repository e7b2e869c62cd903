#include "cli/history/recorded_clock.h"

#include "base/byte_cursor.h"
#include "decoder/program/clock_reading.h"
#include "proto/perfdata/format.h"
#include "proto/perfdata/replay.h"

namespace auxreel {
namespace {

// A stream has its reading before the first name that it carries.
constexpr int kBatchesBeforeClock = 32;

std::optional<RecordedClock> MakeClock(PerfTime time, std::uint64_t wall_ns) {
  if (time.ns == 0 || time.ns > INT64_MAX / 2 || wall_ns > INT64_MAX / 2) return std::nullopt;
  return RecordedClock{time, Date(std::chrono::nanoseconds(wall_ns))};
}

// The feature CLOCK_DATA: a version and a clock id, the wall clock, and the records' clock.
std::optional<RecordedClock> ClockOfSession(const Session& session) {
  const auto section = session.other_features.find(feature::kClockData);
  if (section == session.other_features.end()) return std::nullopt;
  ByteCursor in(section->second);
  in.Skip(2 * sizeof(std::uint32_t));
  const auto wall_ns = in.Read<std::uint64_t>();
  const PerfTime time{in.Read<std::uint64_t>()};
  return in.ok() ? MakeClock(time, wall_ns) : std::nullopt;
}

}  // namespace

PerfTime RecordedClock::TimeAt(Date moment) const {
  if (moment >= date) return {time.ns + static_cast<std::uint64_t>((moment - date).count())};
  return {time.ns - std::min(time.ns, static_cast<std::uint64_t>((date - moment).count()))};
}

std::shared_ptr<const std::optional<RecordedClock>> WatchClock(Input& input) {
  auto clock = std::make_shared<std::optional<RecordedClock>>();
  if (input.replay == nullptr) return clock;
  *clock = ClockOfSession(*input.replay->session());
  input.replay->ListenForAttachments([clock](const Attachment& attachment) {
    if (*clock || attachment.kind() != OwnKind::kClocks) return;
    if (const auto reading = ClockReading::Parse(attachment.ReadAll().value_or(Bytes()))) {
      *clock = MakeClock(reading->records, reading->wall_ns);
    }
  });
  return clock;
}

std::optional<RecordedClock> ReadClockOf(const std::string& path) {
  Result<Input> input = OpenFileInput(path, {});
  if (!input) return std::nullopt;
  const auto clock = WatchClock(*input);
  for (int batch = 0; !*clock && batch < kBatchesBeforeClock; ++batch) {
    if (const auto next = input->source->Next(); !next || !*next) break;
  }
  return *clock;
}

}  // namespace auxreel
