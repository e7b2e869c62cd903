#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/event/gap.h"
#include "proto/perfdata/reader.h"

namespace auxreel {

// Counts what is worth a word to the user in a recording, and is neither damage nor a gap. Owned by
// the reading thread.
class ReaderWarnings {
 public:
  void NoteSkipped(const FileEntry& entry);

  // For a kernel record other than a sample. When it ends, perf writes a LOST_SAMPLES record with
  // each event's total, most of which LOST records have told already. For one of those this gives
  // what is news, which may be a count of zero.
  std::optional<Gap> NoteSideband(const Attr& attr, Record record);

  [[nodiscard]] std::vector<std::string> Describe() const;

 private:
  struct Skipped {
    std::uint64_t count = 0;
    std::uint64_t first_offset = 0;
    std::uint32_t first_type = 0;
  };

  Skipped unknown_;
  Skipped orphans_;
  std::uint64_t told_as_lost_ = 0;
  std::uint64_t aux_records_ = 0;
  std::uint64_t partial_aux_ = 0;
  std::uint64_t colliding_aux_ = 0;
};

}  // namespace auxreel
