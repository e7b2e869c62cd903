#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "daemon/subscribers/outbox.h"
#include "decoder/output/encoder.h"
#include "decoder/pipeline/filter.h"
#include "proto/event/events.h"

namespace auxreel {

// Subscribers who ask for the same view share its encoded bytes.
struct StreamView {
  OutputOptions output;
  EventFilter filter;
  bool compress = false;
  bool operator==(const StreamView&) const = default;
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

// One client of a recording. Any thread may read what is constant or atomic.
struct Subscriber {
  const std::shared_ptr<Outbox> outbox;
  const StreamView view;
  const uid_t uid = 0;
  const bool owner = false;  // Of a private recording: its stream ends only with the recording.

  std::atomic<std::uint64_t> samples = 0;  // Queued for it.
  std::atomic<std::uint64_t> lost = 0;     // Samples that it was too slow for.

  // The rest belongs to the recording's thread.
  std::uint64_t gaps = 0;
  std::uint64_t overflows = 0;  // Its slow-client gaps.
  std::uint64_t untold = 0;     // Lost samples that no gap has reported yet.
  bool behind = false;          // It is losing chunks until its queue is half empty.
  bool laggard = false;         // It has kept others waiting, and will not again.
  LossLedger before;            // The recording's totals when it joined.
};

}  // namespace auxreel
