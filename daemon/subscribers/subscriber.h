// The plain values that describe a client's stream: what it asked for, how far it has got, and why
// it ended.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>

#include "daemon/subscribers/outbox.h"
#include "decoder/output/encoder.h"
#include "decoder/pipeline/filter.h"
#include "proto/event/events.h"

namespace auxreel {

// Subscribers who ask for the same stream share its encoded bytes.
struct StreamSpec {
  OutputOptions output;
  EventFilter filter;
  bool compress = false;
  bool operator==(const StreamSpec&) const = default;
};

// Why a recording or a stream ended.
struct Ending {
  enum class Outcome { kDone, kFailed, kDamaged };

  static Ending Of(const Error& error) {
    return {error.kind == ErrorKind::kDamaged ? Outcome::kDamaged : Outcome::kFailed, error.message,
            error.errnum, error.kind};
  }
  [[nodiscard]] Error ToError() const { return {reason, kind, errnum}; }

  Outcome outcome = Outcome::kDone;
  std::string reason;  // Empty if it simply came to its end.
  int errnum = 0;
  ErrorKind kind = ErrorKind::kFailed;
};

// A client's request to listen, as the daemon has it.
struct Subscription {
  std::shared_ptr<Outbox> outbox;
  StreamSpec stream;
  uid_t uid = 0;
  bool owner = false;   // Of a private recording: its stream ends only with the recording.
  bool member = false;  // No admin.
};

// The same, as the worker hears of it.
struct Joiner {
  ClientId client = 0;
  StreamSpec stream;
  uid_t uid = 0;
  bool owner = false;
  bool guest = false;  // A member, in a recording that is not theirs.
  bool framed = false;
};

struct SubscriberCounts {
  ClientId client = 0;
  std::uint64_t samples = 0;
  std::uint64_t lost = 0;
};

// How long a source can wait for a subscriber just now: not at all, a little, or as long as it
// takes.
enum class Backpressure { kNone, kLittle, kAny };

}  // namespace auxreel
