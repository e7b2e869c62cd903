#include "decoder/pipeline/sample_delivery.h"

#include "base/byte_cursor.h"
#include "decoder/pipeline/sample_kind.h"
#include "proto/record/read_values.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxWaiting = 1024;

bool AwaitsUserFrames(const Sample& sample) {
  return sample.callchain.size() >= 2 && sample.callchain.last(2)[0] == kUserDeferred;
}

}  // namespace

bool SampleDelivery::OnSample(const EventTable& events, std::size_t event, Record record) {
  const Attr& attr = events[event].attr;
  const auto sample = ParseSample(attr, record);
  if (!sample) return false;
  if (AwaitsUserFrames(*sample)) {
    const ByteSpan bytes = record.bytes();
    waiting_.push_back(
        {event, sample->tid, sample->callchain.back(), {bytes.begin(), bytes.end()}});
    if (waiting_.size() <= kMaxWaiting) return true;
    Complete(events, waiting_.front(), {});
    waiting_.pop_front();
    return true;
  }
  SampleEvent delivered{.event = event, .sample = *sample, .record = record};
  if (sample->raw.size() == sizeof(std::uint32_t) && KindOf(attr) == SampleKind::kBranch) {
    delivered.flags = Load<std::uint16_t>(sample->raw.data());
  }
  FanOut(events, delivered);
  return true;
}

bool SampleDelivery::OnDeferredCallchain(const EventTable& events, std::size_t event,
                                         Record record) {
  ByteCursor cursor(record.body());
  const auto cookie = cursor.Read<std::uint64_t>();
  const ByteSpan frames = cursor.Take(cursor.Read<std::uint64_t>(), sizeof(std::uint64_t));
  const auto id = ReadSampleId(events[event].attr, record);
  if (!cursor.ok() || !id) return false;
  const auto matches = [&](const Waiting& waiting) {
    return waiting.cookie == cookie && (waiting.tid == id->tid || id->tid == -1);
  };
  for (const Waiting& waiting : waiting_) {
    if (!matches(waiting)) continue;
    Complete(events, waiting,
             {reinterpret_cast<const std::uint64_t*>(frames.data()),
              frames.size() / sizeof(std::uint64_t)});
  }
  std::erase_if(waiting_, matches);
  return true;
}

void SampleDelivery::OnExit(std::int32_t tid) {
  if (tid >= 0)
    counts_.erase(counts_.lower_bound({tid, 0}), counts_.upper_bound({tid, UINT64_MAX}));
}

void SampleDelivery::Finish(const EventTable& events) {
  for (const Waiting& waiting : std::exchange(waiting_, {})) Complete(events, waiting, {});
}

void SampleDelivery::Complete(const EventTable& events, const Waiting& waiting,
                              std::span<const std::uint64_t> frames) {
  const Record record(waiting.record.data());
  SampleEvent event{.event = waiting.event,
                    .sample = *ParseSample(events[waiting.event].attr, record)};
  std::vector<std::uint64_t> chain(event.sample.callchain.begin(),
                                   event.sample.callchain.end() - 2);
  if (!frames.empty()) chain.push_back(PERF_CONTEXT_USER);
  const std::size_t room = (kMaxRecordSize - record.size()) / sizeof(std::uint64_t);
  event.stack_cut = frames.empty() || frames.size() > room;
  frames = frames.first(std::min(frames.size(), room));
  chain.insert(chain.end(), frames.begin(), frames.end());
  event.sample.callchain = chain;
  FanOut(events, event);
}

void SampleDelivery::FanOut(const EventTable& events, SampleEvent& event) {
  const Attr& attr = events[event.event].attr;
  if (!attr.Has(PERF_SAMPLE_READ) || (attr.read_format & PERF_FORMAT_ID) == 0)
    return deliver_(event);
  const ReadValues values(attr.read_format, event.sample.read);
  for (std::size_t member = 0; member < values.size(); ++member) {
    const CounterValue counter = values[member];
    const auto owner = events.FindId(counter.id);
    if (!owner) continue;
    // An inherited counter starts from zero in each thread.
    std::uint64_t& last = counts_[{attr.inherit ? event.sample.tid : -1, counter.id}];
    SampleEvent own = event;
    own.event = *owner;
    own.sample.id = counter.id;
    own.sample.period = counter.value - std::exchange(last, counter.value);
    if (own.sample.period == 0) continue;
    deliver_(own);
    event.shares_record = true;
  }
}

}  // namespace auxreel
