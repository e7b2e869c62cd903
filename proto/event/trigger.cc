#include "proto/event/trigger.h"

#include "base/byte_cursor.h"

namespace auxreel {

Bytes EncodeTrigger(const Trigger& trigger) {
  Bytes out;
  for (const std::uint64_t field : {trigger.start.ns, trigger.time.ns, trigger.suppressed,
                                    trigger.missing_ns, trigger.freeze_ns}) {
    AppendValue(out, field);
  }
  for (const std::int32_t field : {trigger.pid, trigger.tid, trigger.signal}) {
    AppendValue(out, field);
  }
  for (const std::string& text : {trigger.when, trigger.function}) {
    Append(out, AsBytes(std::string_view(text).substr(0, text.find('\0'))));
    AppendValue(out, '\0');
  }
  if (trigger.goroutine != 0) AppendValue(out, trigger.goroutine);
  return out;
}

std::optional<Trigger> ParseTrigger(ByteSpan payload) {
  ByteCursor cursor(payload);
  Trigger trigger;
  for (std::uint64_t* field : {&trigger.start.ns, &trigger.time.ns, &trigger.suppressed,
                               &trigger.missing_ns, &trigger.freeze_ns}) {
    *field = cursor.Read<std::uint64_t>();
  }
  for (std::int32_t* field : {&trigger.pid, &trigger.tid, &trigger.signal}) {
    *field = cursor.Read<std::int32_t>();
  }
  trigger.when = cursor.TakeCString();
  trigger.function = cursor.TakeCString();
  if (!cursor.ok()) return std::nullopt;
  trigger.goroutine = cursor.Read<std::uint64_t>();  // Zero if it is not there.
  return trigger;
}

}  // namespace auxreel
