#include "proto/perfdata/session_records.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/byte_cursor.h"
#include "proto/perfdata/attrs.h"
#include "proto/perfdata/auxtrace.h"
#include "proto/perfdata/features.h"
#include "proto/perfdata/format.h"
#include "proto/record/own_record.h"
#include "proto/record/record_builder.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

constexpr std::uint64_t kUpdateName = 2;  // A kind of EVENT_UPDATE.

void AppendName(std::uint64_t id, std::string_view name, Bytes& out) {
  RecordBuilder record(out, record_type::kEventUpdate);
  record.Put(kUpdateName, id);
  record.PutText(name);
}

// perf cannot give an event more ids, so to perf each ATTR record is an event of its own, with the
// same name. Our record before it says which of them are one.
void AppendEvent(std::size_t index, const EventInfo& event,
                 std::span<const EventInstance> instances, Bytes& out) {
  constexpr std::size_t kMaxIds = 8000;
  do {
    const auto part = instances.first(std::min(instances.size(), kMaxIds));
    instances = instances.subspan(part.size());

    Bytes announcement;
    AppendValue(announcement, static_cast<std::uint32_t>(index));
    AppendCString(announcement, event.name);
    AppendOwnRecords(OwnKind::kEventIndex, announcement, out);
    {
      RecordBuilder record(out, record_type::kAttr);
      AppendPortableAttr(event.attr, out);
      for (const EventInstance& instance : part) record.Put(instance.id);
    }
    if (!event.name.empty() && (!part.empty() || index == 0)) {
      AppendName(part.empty() ? 0 : part.front().id, event.name, out);
    }
  } while (!instances.empty());
}

void AppendEvents(const EventTable& known, const EventTable& events, Bytes& out) {
  for (std::size_t index = 0; index < events.size(); ++index) {
    const EventInfo& event = events[index];
    const std::span<const EventInstance> instances = event.instances;
    if (index >= known.size()) {
      AppendEvent(index, event, instances, out);
      continue;
    }
    if (const std::size_t old = known[index].instances.size(); instances.size() > old) {
      AppendEvent(index, event, instances.subspan(old), out);
    }
    if (event.name != known[index].name && (!instances.empty() || index == 0)) {
      AppendName(instances.empty() ? 0 : instances.front().id, event.name, out);
    }
  }
}

// perf tells the older forms of CPU_TOPOLOGY by their length, and would take padding for more.
bool SurvivesPadding(ByteSpan topology, std::uint32_t cpus) {
  ByteCursor in(topology);
  for (int list = 0; list < 2; ++list) {
    for (auto count = in.Read<std::uint32_t>(); count > 0 && in.ok(); --count) {
      in.Skip(in.Read<std::uint32_t>());
    }
  }
  in.Take(cpus, 8);
  return topology.size() % 8 == 0 || !in.rest().empty();
}

// perf does not expect the others in a pipe, or gets them as records of another type.
bool TravelsAsRecord(unsigned bit, ByteSpan section, std::uint32_t cpus) {
  if (bit == feature::kCpuTopology && !SurvivesPadding(section, cpus)) return false;
  constexpr std::array kNever{feature::kTracingData, feature::kBuildId, feature::kBranchStack,
                              feature::kCache, feature::kHybridTopology};
  return std::ranges::count(kNever, bit) == 0 && section.size() <= kMaxRecordSize - 16;
}

void AppendFeature(std::uint64_t bit, ByteSpan section, Bytes& out) {
  RecordBuilder record(out, record_type::kFeature);
  record.Put(bit);
  record.PutBytes(section);
}

void AppendTracingData(ByteSpan data, Bytes& out) {
  const std::size_t size = AlignUp(data.size(), 8);
  RecordBuilder(out, record_type::kTracingData).Put(static_cast<std::uint32_t>(size));
  Append(out, data);
  out.resize(out.size() + size - data.size());
}

bool SamePlace(const EventInstance& a, const EventInstance& b) {
  return a.buffer == b.buffer && a.cpu == b.cpu && a.tid == b.tid;
}

void AppendIdIndex(const EventTable& known, const EventTable& events, Bytes& out) {
  std::vector<std::array<std::int64_t, 4>> entries;
  for (const EventInfo& event : events) {
    for (const EventInstance& instance : event.instances) {
      const EventInstance* old = known.FindInstance(instance.id);
      if (SamePlace(instance, old != nullptr ? *old : EventInstance{})) continue;
      entries.push_back(
          {static_cast<std::int64_t>(instance.id), instance.buffer, instance.cpu, instance.tid});
    }
  }
  constexpr std::size_t kMaxEntries = 2000;
  for (std::span rest(entries); !rest.empty();) {
    const auto part = rest.first(std::min(rest.size(), kMaxEntries));
    rest = rest.subspan(part.size());
    RecordBuilder record(out, record_type::kIdIndex);
    record.Put(std::uint64_t{part.size()});
    record.PutBytes(std::as_bytes(part));
  }
}

}  // namespace

void AppendDescription(const Session* known, const Session& session, Bytes& out) {
  const Session nothing;
  const Session& old = known != nullptr ? *known : nothing;
  AppendEvents(old.events, session.events, out);

  std::map<unsigned, Bytes> sent;
  if (known != nullptr) sent = WriteFeatures(old);
  for (const auto& [bit, section] : WriteFeatures(session)) {
    if (known != nullptr && (bit == feature::kEventDesc || sent[bit] == section)) continue;
    if (TravelsAsRecord(bit, section, session.cpus_available)) AppendFeature(bit, section, out);
  }
  if (known == nullptr) AppendFeature(feature::kPortableEnd, {}, out);

  // perf ties formats to the events that it knows at this point, so a new event needs them again.
  const bool new_tracepoint = std::ranges::any_of(session.events, [&](const EventInfo& event) {
    return event.attr.type == PERF_TYPE_TRACEPOINT && !event.instances.empty() &&
           old.events.FindInstance(event.instances.back().id) == nullptr;
  });
  if (!session.tracing_data.empty() &&
      (new_tracepoint || session.tracing_data != old.tracing_data)) {
    AppendTracingData(session.tracing_data, out);
  }
  for (std::size_t i = old.build_ids.size(); i < session.build_ids.size(); ++i) {
    AppendBuildId(record_type::kBuildId, session.build_ids[i], out);
  }
}

void AppendBufferSetup(const Session* known, const Session& session, Bytes& out) {
  const Session nothing;
  const Session& old = known != nullptr ? *known : nothing;
  AppendIdIndex(old.events, session.events, out);
  if (!old.pt && old.other_auxtrace_info.empty()) AppendAuxtraceInfo(session, out);
}

Session& SessionBuilder::Change() {
  snapshot_.reset();
  return session_;
}

bool SessionBuilder::AddEvent(ByteSpan attr, ByteSpan ids) {
  EventTable& events = Change().events;
  const ExpectedEvent event = std::exchange(expected_, {}).value_or(ExpectedEvent{events.size()});
  if (attr.size() < PERF_ATTR_SIZE_VER0 || event.index >= kMaxEvents) return false;
  if (event.index == events.size()) events.Add({.attr = LoadAttr(attr, swapped_)});
  if (!event.name.empty()) events.Rename(event.index, event.name);
  for (ByteCursor in(ids, swapped_); in.rest().size() >= 8;) {
    const auto id = in.Read<std::uint64_t>();
    if (events.FindInstance(id) == nullptr) events.AddInstance(event.index, {.id = id});
  }
  return true;
}

bool SessionBuilder::AddFeature(unsigned bit, ByteSpan section) {
  return ReadFeature(bit, section, swapped_, Change());
}

bool SessionBuilder::ExpectEvent(ByteSpan payload) {
  ByteCursor in(payload);
  ExpectedEvent event{in.Read<std::uint32_t>(), std::string(in.TakeCString())};
  if (!in.ok() || event.index > session_.events.size()) return false;
  expected_ = std::move(event);
  return true;
}

bool SessionBuilder::AddRecord(const StoredRecord& record, ByteSpan payload) {
  ByteCursor in(record.body(), swapped_);
  switch (record.header.type) {
    case record_type::kAttr: {
      ByteCursor attr = in;
      attr.Skip(offsetof(perf_event_attr, size));
      const auto size = attr.Read<std::uint32_t>();
      const ByteSpan bytes = in.Take(size == 0 ? PERF_ATTR_SIZE_VER0 : size);
      return AddEvent(bytes, in.rest());
    }
    case record_type::kFeature: {
      const auto bit = in.Read<std::uint64_t>();
      return in.ok() && (bit >= feature::kEnd || AddFeature(static_cast<unsigned>(bit), in.rest()));
    }
    case record_type::kTracingData:
      return AddFeature(feature::kTracingData, payload);
    case record_type::kBuildId:
      return ReadBuildId(record, swapped_, Change());
    case record_type::kIdIndex:
      return ReadIdIndex(record.body());
    case record_type::kAuxtraceInfo:
      return ReadAuxtraceInfo(record.body(), swapped_, Change());
    case record_type::kEventUpdate:
      return ReadEventUpdate(record.body());
    default:
      return true;
  }
}

bool SessionBuilder::AddDescription(ByteSpan records) {
  while (!records.empty()) {
    const auto record = FrontRecord(records, swapped_);
    if (!record) return false;
    ByteCursor in(records.subspan(record->bytes.size()));
    const ByteSpan payload = in.Take(record->payload_size);
    const auto own = ParseOwnRecord(Record(record->bytes.data()));
    const bool sound = own && own->kind == OwnKind::kEventIndex ? ExpectEvent(own->bytes)
                                                                : AddRecord(*record, payload);
    if (!sound || !in.ok()) return false;
    records = in.rest();
  }
  return true;
}

bool SessionBuilder::ReadIdIndex(ByteSpan body) {
  ByteCursor in(body, swapped_);
  ByteCursor entries(in.Take(in.Read<std::uint64_t>(), 32), swapped_);
  EventTable& events = Change().events;
  const auto narrow = [&] { return static_cast<std::int32_t>(entries.Read<std::uint64_t>()); };
  while (!entries.rest().empty()) {
    const EventInstance instance{entries.Read<std::uint64_t>(), narrow(), narrow(), narrow()};
    if (const auto event = events.FindId(instance.id)) events.AddInstance(*event, instance);
  }
  return in.ok();
}

bool SessionBuilder::ReadEventUpdate(ByteSpan body) {
  ByteCursor in(body, swapped_);
  if (in.Read<std::uint64_t>() != kUpdateName) return in.ok();
  const auto id = in.Read<std::uint64_t>();
  const std::string_view name = in.TakeCString();
  const auto event = session_.events.size() == 1 ? 0 : session_.events.FindId(id);
  if (in.ok() && event && session_.events[*event].name != name) {
    Change().events.Rename(*event, std::string(name));
  }
  return in.ok();
}

std::shared_ptr<const Session> SessionBuilder::Snapshot() {
  if (snapshot_) return snapshot_;
  auto session = std::make_shared<Session>(session_);
  const TracingData tracepoints = ParseTracingData(session->tracing_data).value_or(TracingData{});
  for (std::size_t index = 0; index < session->events.size(); ++index) {
    const EventInfo& event = session->events[index];
    if (event.name.empty()) session->events.Rename(index, DeriveEventName(event.attr, tracepoints));
  }
  return snapshot_ = std::move(session);
}

}  // namespace auxreel
