#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "proto/event/session.h"
#include "proto/perfdata/record_stream.h"

// A Session as records, and back.
namespace auxreel {

// What `session` has beyond `known`, of the parts that a file keeps outside its data: attrs,
// features, tracing data and build ids.
void AppendDescription(const Session* known, const Session& session, Bytes& out);

// The same for the parts that are records in either format: ID_INDEX and AUXTRACE_INFO.
void AppendBufferSetup(const Session* known, const Session& session, Bytes& out);

// Builds a Session from the pieces of a recording, as they are met. Owned by the reading thread.
class SessionBuilder {
 public:
  static constexpr std::size_t kMaxEvents = 65536;

  explicit SessionBuilder(bool swapped) : swapped_(swapped) {}

  // These return false if the piece is damaged.
  [[nodiscard]] bool AddEvent(ByteSpan attr, ByteSpan ids);
  [[nodiscard]] bool AddFeature(unsigned bit, ByteSpan section);

  // Records that say nothing of the session are passed over. `payload` is that of TRACING_DATA.
  [[nodiscard]] bool AddRecord(const StoredRecord& record, ByteSpan payload = {});

  // The payloads of OwnKind::kSession and kEventIndex.
  [[nodiscard]] bool AddDescription(ByteSpan records);
  [[nodiscard]] bool ExpectEvent(ByteSpan payload);

  void SetEmulated(bool emulated) { Change().emulated = emulated; }

  // Events may lack names here.
  [[nodiscard]] const Session& current() const { return session_; }

  // A copy in which every event has a name. The same one until something changes.
  std::shared_ptr<const Session> Snapshot();

 private:
  struct ExpectedEvent {
    std::size_t index = 0;
    std::string name;
  };

  Session& Change();
  bool ReadIdIndex(ByteSpan body);
  bool ReadEventUpdate(ByteSpan body);

  bool swapped_;
  Session session_;
  std::shared_ptr<const Session> snapshot_;
  std::optional<ExpectedEvent> expected_;
};

}  // namespace auxreel
