#include <protozero/pbf_writer.hpp>

#include "base/escape.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

using protozero::pbf_writer;

// The numbers of Perfetto's trace.proto, by message.
constexpr unsigned kTracePacket = 1;
namespace packet {
constexpr unsigned kTimestamp = 8, kSequenceId = 10, kTrackEvent = 11, kInternedData = 12;
constexpr unsigned kSequenceFlags = 13, kTrackDescriptor = 60;
constexpr unsigned kStateCleared = 1, kNeedsState = 2;
}  // namespace packet
namespace descriptor {
constexpr unsigned kUuid = 1, kName = 2, kProcess = 3, kThread = 4, kParent = 5, kCounter = 8;
constexpr unsigned kPid = 1, kTid = 2, kThreadName = 5, kProcessName = 6;
}  // namespace descriptor
namespace event {
constexpr unsigned kAnnotation = 4, kType = 9, kNameId = 10, kTrack = 11, kCounterValue = 30;
constexpr unsigned kFlow = 47, kTerminatingFlow = 48;
constexpr unsigned kBegin = 1, kEnd = 2, kInstant = 3, kCounter = 4;
constexpr unsigned kAnnotationText = 6, kAnnotationName = 10;
}  // namespace event
namespace interned {
constexpr unsigned kEventName = 2, kId = 1, kName = 2;
}

// Perfetto sorts track events by time, and keeps the order of writing among those of the same time.
class PerfettoWriter final : public TimelineSink {
 public:
  PerfettoWriter(ByteSink& sink, std::uint32_t sequence) : out_(sink), sequence_(sequence) {
    Packet([](pbf_writer& out) { out.add_uint32(packet::kSequenceFlags, packet::kStateCleared); });
  }

  void DescribeProcess(Track track, std::int32_t pid, std::string_view name) override {
    Describe(track, [&](pbf_writer& out) {
      pbf_writer process(out, descriptor::kProcess);
      process.add_int32(descriptor::kPid, pid);
      process.add_string(descriptor::kProcessName, TerminalText(name));
    });
  }

  void DescribeThread(Track track, std::int32_t pid, std::int32_t tid,
                      std::string_view name) override {
    Describe(track, [&](pbf_writer& out) {
      pbf_writer thread(out, descriptor::kThread);
      thread.add_int32(descriptor::kPid, pid);
      thread.add_int32(descriptor::kTid, tid);
      thread.add_string(descriptor::kThreadName, TerminalText(name));
    });
  }

  Track AddTrack(std::string_view name, Track parent) override {
    const Track track = NewTrack();
    Describe(track, [&](pbf_writer& out) {
      out.add_string(descriptor::kName, TerminalText(name));
      if (parent != 0) out.add_uint64(descriptor::kParent, Unique(parent));
    });
    return track;
  }

  Track AddCounter(std::string_view name) override {
    const Track track = NewTrack();
    Describe(track, [&](pbf_writer& out) {
      out.add_string(descriptor::kName, TerminalText(name));
      out.add_message(descriptor::kCounter, "", 0);
    });
    return track;
  }

  void Begin(Track track, PerfTime time, const Routine& name, const Extras& extras) override {
    Event(event::kBegin, track, time, &name, [&](pbf_writer& out) { WriteExtras(extras, out); });
  }

  void End(Track track, PerfTime time, const Extras& extras) override {
    Event(event::kEnd, track, time, nullptr, [&](pbf_writer& out) { WriteExtras(extras, out); });
  }

  void Instant(Track track, PerfTime time, const Routine& name, const Extras& extras) override {
    Event(event::kInstant, track, time, &name, [&](pbf_writer& out) { WriteExtras(extras, out); });
  }

  void Count(Track track, PerfTime time, std::int64_t value) override {
    Event(event::kCounter, track, time, nullptr,
          [&](pbf_writer& out) { out.add_int64(event::kCounterValue, value); });
  }

  void AddCoverage(Track track, PerfTime time, const Coverage& coverage,
                   Routines& labels) override {
    for (const std::string& text : Sentences(coverage))
      Instant(track, time, labels.Label(text), {});
  }

  Result<> Flush() override { return out_.Flush(); }

 private:
  // The ids of tracks and flows are the whole file's.
  [[nodiscard]] std::uint64_t Unique(std::uint64_t id) const {
    return id + (std::uint64_t{sequence_ - 1} << 44);
  }

  void WriteExtras(const Extras& extras, pbf_writer& out) const {
    if (extras.flow_out != 0) out.add_fixed64(event::kFlow, Unique(extras.flow_out));
    if (extras.flow_in != 0) out.add_fixed64(event::kTerminatingFlow, Unique(extras.flow_in));
    if (extras.key.empty()) return;
    pbf_writer annotation(out, event::kAnnotation);
    annotation.add_string(event::kAnnotationName, TerminalText(extras.key));
    annotation.add_string(event::kAnnotationText, TerminalText(extras.value));
  }

  void Packet(auto write) {
    packet_.clear();
    {
      pbf_writer trace(packet_);
      pbf_writer out(trace, kTracePacket);
      out.add_uint32(packet::kSequenceId, sequence_);
      write(out);
    }
    out_.buffer().Put(packet_);
    out_.AddedOther();
  }

  void Describe(Track track, auto write) {
    Packet([&](pbf_writer& out) {
      pbf_writer description(out, packet::kTrackDescriptor);
      description.add_uint64(descriptor::kUuid, Unique(track));
      write(description);
    });
  }

  void Event(unsigned type, Track track, PerfTime time, const Routine* name, auto write) {
    Packet([&](pbf_writer& out) {
      out.add_uint64(packet::kTimestamp, time.ns);
      if (name != nullptr) {
        out.add_uint32(packet::kSequenceFlags, packet::kNeedsState);
        if (name->id >= interned_.size()) interned_.resize(name->id + 1);
        if (!interned_[name->id]) {
          interned_[name->id] = true;
          pbf_writer data(out, packet::kInternedData);
          pbf_writer entry(data, interned::kEventName);
          entry.add_uint64(interned::kId, name->id + 1);
          entry.add_string(interned::kName, TerminalText(name->name));
        }
      }
      pbf_writer body(out, packet::kTrackEvent);
      body.add_uint32(event::kType, type);
      body.add_uint64(event::kTrack, Unique(track));
      if (name != nullptr) body.add_uint64(event::kNameId, name->id + 1);
      write(body);
    });
  }

  ChunkWriter out_;
  std::uint32_t sequence_;
  std::string packet_;
  std::vector<bool> interned_;  // By routine.
};

}  // namespace

std::unique_ptr<TimelineSink> MakePerfettoWriter(ByteSink& sink, std::uint32_t sequence) {
  return std::make_unique<PerfettoWriter>(sink, sequence);
}

}  // namespace auxreel
