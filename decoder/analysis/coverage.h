#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"
#include "decoder/analysis/call_tracker.h"
#include "decoder/output/json_writer.h"
#include "proto/event/events.h"

namespace auxreel {

// What a cost counts.
enum class CostUnit { kNanoseconds, kInstructions, kEvents };

std::string FormatNanoseconds(std::uint64_t ns);
std::string FormatCost(std::uint64_t cost, CostUnit unit);
double Percent(std::uint64_t part, std::uint64_t whole);

// What every view says of itself: how much it covers, and what was lost.
struct Coverage {
  PerfTime first;  // The times of the recording's first and last events.
  PerfTime last;
  bool emulated = false;
  bool snapshot = false;
  std::uint64_t samples = 0;  // Other than branches.
  TraceCoverage trace;
  LossLedger summary;
  bool tree_limit = false;         // See CallTree::hit_limit().
  std::vector<std::string> notes;  // What else the view cannot tell, in sentences without names.

  // Of times in call stacks from trace.
  [[nodiscard]] CostUnit unit() const {
    return trace.timeless ? CostUnit::kInstructions : CostUnit::kNanoseconds;
  }

  // Since the first event, as --from and --to count.
  [[nodiscard]] std::uint64_t Offset(PerfTime time) const {
    return time > first ? time.ns - first.ns : 0;
  }

  [[nodiscard]] std::vector<std::string> Sentences() const;

  // Fails if the recording has trace, of which no branch reached the view.
  [[nodiscard]] Result<> CheckDecoded() const;

  // Where the view may differ from the truth. Sentences() ends with these.
  [[nodiscard]] std::vector<std::string> Doubts() const;

  // As the member "coverage".
  void Write(JsonWriter& json) const;
};

// A note, if the recording has the switches of only some of the host's CPUs.
std::optional<std::string> NoteOnOtherCpus(const Session& session);

// As members such as "running_ns".
void WriteSpent(JsonWriter& json, const Spent& spent);

}  // namespace auxreel
