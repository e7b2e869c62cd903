#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/event/events.h"
#include "proto/event/source.h"
#include "proto/event/trigger.h"
#include "proto/perfdata/attachment.h"

namespace auxreel {

// A perf.data of any format and byte order, as a Source. Batches hold only records that parse.
//
// A file lists all its trace in the first batch. A pipe with raw trace is first copied to a
// temporary file; any other is delivered as it arrives.
class ReplaySource : public Source {
 public:
  // A file, a directory, a FIFO, or "-" for standard input. Returns once the events are known.
  static Result<std::unique_ptr<ReplaySource>> Open(const std::string& path);

  // From a descriptor, such as a socket. Messages call it `name`.
  static Result<std::unique_ptr<ReplaySource>> Open(UniqueFd fd, std::string name);

  // As far as it is known: for a file, all of it from the start.
  [[nodiscard]] virtual std::shared_ptr<const Session> session() const = 0;

  // In the order of writing. A file's are all known from the start; a pipe's as they arrive.
  [[nodiscard]] virtual std::vector<Attachment> attachments() const = 0;

  // Gives `listener` those that are known, and each further one from within Next(), before the
  // batch that follows it. For the thread that calls Next().
  virtual void ListenForAttachments(std::function<void(const Attachment&)> listener) = 0;

  struct Progress {
    std::uint64_t done = 0;   // Bytes of input.
    std::uint64_t total = 0;  // Zero for a pipe.
  };
  [[nodiscard]] virtual Progress progress() const = 0;
};

// What fired, if the file is a flight recorder's snapshot.
inline std::optional<Trigger> TriggerOf(const ReplaySource& file) {
  for (const Attachment& attachment : file.attachments()) {
    if (attachment.kind() != OwnKind::kTrigger) continue;
    if (const auto payload = attachment.ReadAll()) return ParseTrigger(*payload);
  }
  return std::nullopt;
}

}  // namespace auxreel
