// Typed events with names, in batches, from a `perf` stream: the client for high rates.
//
//   AUXREEL_ASSIGN(auto batches, BatchStream::Subscribe(Client(), "api"));
//   AUXREEL_ASSIGN(const EventBatch* batch, batches.Next());
//   for (const NamedSample& sample : batch->samples) ...
//
// The names come from the stream, so the client opens no file. Owned by one thread, but for
// stream().AskToEnd().
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "proto/client/client.h"
#include "proto/event/events.h"

namespace auxreel {

// An address with its function and file. The text is untrusted, and empty where it is not known.
struct NamedAddress {
  std::uint64_t ip = 0;
  std::string_view sym;
  std::string_view dso;
};

// A sample, with the members that `jsonl` has under the same names. A branch goes from `ip` to
// `addr`.
struct NamedSample {
  [[nodiscard]] bool Has(std::uint16_t flag) const { return (flags & flag) != 0; }

  std::uint64_t time = 0;  // Nanoseconds.
  std::int32_t cpu = -1;
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::uint16_t flags = 0;  // Of a branch, such as branch_flag::kCall.
  std::uint64_t period = 0;
  std::string_view event;
  std::string_view comm;
  std::uint64_t ip = 0;
  std::string_view sym;
  std::string_view dso;
  std::uint64_t addr = 0;
  std::string_view addr_sym;
  std::string_view addr_dso;
  std::span<const NamedAddress> callchain;  // Innermost first.
  ByteSpan raw;                             // The payload of a tracepoint or a ptwrite.
};

struct EndMarker {
  LossLedger totals;   // Since this client joined. `samples` counts those that it was sent.
  std::string reason;  // Empty if the recording came to its own end.
};

// Samples in time order, and at most one of the others, which comes after them all.
struct EventBatch {
  std::span<const NamedSample> samples;
  std::optional<Gap> gap;
  std::optional<Trigger> trigger;
  std::optional<EndMarker> end;
};

class BatchStream {
 public:
  // As those of Client, with the format `perf`.
  static Result<BatchStream> Subscribe(const Client& client, std::string_view recording,
                                       Value parameters = Value::Object());
  static Result<BatchStream> Record(const Client& client, Value parameters);

  BatchStream(BatchStream&&) noexcept;
  BatchStream& operator=(BatchStream&&) noexcept;
  ~BatchStream();

  // Waits only if nothing has arrived. The batch, and all that it points to, is valid until the
  // next call. After the end marker comes null, or an error if the recording failed or was
  // displaced. A stream that is cut short ends in an error, with no marker.
  Result<const EventBatch*> Next();

  // For the reply, notices and AskToEnd(). Its bytes are not to be read.
  [[nodiscard]] Stream& stream();

 private:
  class Parser;

  static Result<BatchStream> Open(const Client& client, Request request);
  explicit BatchStream(Stream stream);

  std::unique_ptr<Parser> parser_;
};

}  // namespace auxreel
