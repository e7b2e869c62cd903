#include "kernel-iface/capture/buffer_set.h"

namespace auxreel {

void BufferSet::DrainLocked() {
  const Instant now = context.Now();
  for (const auto& buffer : buffers) {
    if (BufferDrain* drain = buffer->drain()) drain->Drain(drained, now, report);
  }
}

void BufferSet::RetireLocked(EventBuffer& buffer) {
  buffer.Disable(EventBuffer::Kind::kData);
  buffer.Disable(EventBuffer::Kind::kSideband);
  const Instant now = context.Now();
  if (BufferDrain* drain = buffer.drain()) drain->Drain(drained, now, report);
  buffer.ReportFinalLoss(drained, now.time);
}

void BufferSet::PublishSessionLocked() {
  auto session = std::make_shared<Session>(host_session);
  session->events = context.instances;
  drained.session = std::move(session);
}

}  // namespace auxreel
