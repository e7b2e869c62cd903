#include "daemon/worker/calls.h"

namespace auxreel {

void Codec<EventTable>::Write(Packer& out, const EventTable& events) {
  Pack(out, events.size());
  for (const EventInfo& event : events) Pack(out, event);
}

void Codec<EventTable>::Read(Unpacker& in, EventTable& events) {
  for (EventInfo& event : Unpacked<std::vector<EventInfo>>(in)) events.Add(std::move(event));
}

void Codec<TraceBytes>::Write(Packer& out, const TraceBytes& trace) {
  Pack(out, trace.size());
  for (std::uint64_t done = 0; done < trace.size();) {
    const std::span<std::byte> room = out.Room(trace.size() - done);
    std::ignore = trace.Read(done, room);  // A live source's is in memory, which cannot fail.
    done += room.size();
  }
}

void Codec<TraceBytes>::Read(Unpacker& in, TraceBytes& trace) {
  trace = TraceBytes(Unpacked<Bytes>(in));
}

}  // namespace auxreel
