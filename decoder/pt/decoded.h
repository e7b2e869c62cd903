#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/arrays.h"
#include "decoder/pt/run_book.h"
#include "proto/event/events.h"
#include "proto/event/gap.h"

// What the decoder makes of a part of one stream.
namespace auxreel::pt {

namespace step_kind {
inline constexpr std::uint32_t kBranch = 1 << 0;
inline constexpr std::uint32_t kInstruction = 1 << 1;
inline constexpr std::uint32_t kTransaction = 1 << 2;
inline constexpr std::uint32_t kPtwrite = 1 << 3;
inline constexpr std::uint32_t kPsb = 1 << 4;
inline constexpr std::uint32_t kCbr = 1 << 5;
inline constexpr std::uint32_t kMwait = 1 << 6;
inline constexpr std::uint32_t kPwre = 1 << 7;
inline constexpr std::uint32_t kExstop = 1 << 8;
inline constexpr std::uint32_t kPwrx = 1 << 9;
inline constexpr std::uint32_t kPebs = 1 << 10;
inline constexpr std::uint32_t kEvent = 1 << 11;
inline constexpr std::uint32_t kIflag = 1 << 12;
inline constexpr std::uint32_t kIpc = 1 << 13;  // The Branch that follows has this Step's counts.
inline constexpr std::uint32_t kDirect = 1 << 14;  // With kBranch: the code gives its target.
}  // namespace step_kind

// The value of a BIP or an EVD packet.
struct Item {
  std::uint8_t block = 0;
  std::uint8_t id = 0;
  std::uint64_t value = 0;
};

// The payloads of a step's kinds.
struct Payloads {
  std::uint64_t ptwrite = 0;
  std::uint64_t mwait = 0;
  std::uint64_t pwre = 0;
  std::uint64_t pwrx = 0;
  std::uint64_t psb_offset = 0;
  std::uint16_t cbr = 0;
  std::uint8_t event_type = 0;
  std::uint8_t event_vector = 0;
  bool exact_ip = false;
  bool interrupts_enabled = false;
  std::vector<Item> event_data;
  std::vector<Item> pebs;
};

// All that happened at one instruction, where more is wanted than a Branch.
struct Step {
  std::uint32_t kinds = 0;
  Branch at;                  // Without kBranch, only `from` is an address.
  std::uint64_t retired = 0;  // Both since the stream began.
  std::uint64_t cycles = 0;
  bool cycles_are_sound = false;
  Payloads payloads;
};

struct Thread {
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  bool operator==(const Thread&) const = default;
};

struct Fault {
  TraceError error = TraceError::kUnknown;
  std::uint64_t ip = 0;
  PerfTime time;
};

// Trace that could not be decoded for want of a PSB before it, or because it ends inside a packet.
struct Skip {
  std::uint64_t bytes = 0;
  bool is_gap = false;  // Otherwise it only prolongs one that has been reported.
  PerfTime time;
};

struct LogLine {
  std::string text;
};

// What is counted after this belongs to this time.
struct CountMark {
  PerfTime time;
};

// Code that ran, for counting: a path of the fast path's, or else one block or edge of the
// walker's.
struct Counted {
  std::int32_t pid = -1;
  PerfTime code_as_of;
  PerfTime until;
  std::shared_ptr<const RunBook> book;
  std::size_t first_run = 0;  // In Decoded::runs().
  std::size_t runs = 0;
  Edge edge;  // Of a path, only `to`: where it ends.
};

// Branches, which are nearly all there is, and notes on what came between them. From one note to
// the next, time never goes back.
class Decoded {
 public:
  struct Note {
    std::size_t position;  // How many branches came before it.
    std::variant<Thread, Step, Fault, Skip, LogLine, CountMark, Counted> what;
  };

  [[nodiscard]] std::span<const Branch> branches() const { return {storage_.get(), count_}; }
  [[nodiscard]] const std::vector<Note>& notes() const { return notes_; }
  [[nodiscard]] std::span<const RunId> runs() const { return runs_; }

  // For budgets, in units of a Branch's size.
  [[nodiscard]] std::size_t weight() const {
    return count_ + (notes_.size() * sizeof(Note) + runs_.size() * sizeof(RunId)) / sizeof(Branch);
  }

  void AddBranch(const Branch& branch) {
    *Reserve(1) = branch;
    ++count_;
  }
  template <typename What>
  void AddNote(What what) {
    notes_.push_back({count_, std::move(what)});
  }

  // Before branches that have been added already, and after all other notes.
  void InsertStep(std::size_t position, Step step) {
    notes_.push_back({position, std::move(step)});
  }

  void AddRuns(std::span<const RunId> runs) { runs_.insert(runs_.end(), runs.begin(), runs.end()); }

  // Room for that many more branches. Commit() takes the end of those that were written.
  Branch* Reserve(std::size_t count) {
    if (!storage_ || count_ + count > capacity_) Grow(2 * (count_ + count));
    return storage_.get() + count_;
  }
  void Commit(const Branch* end) { count_ = static_cast<std::size_t>(end - storage_.get()); }

  // For instructions that ran before this part began. There must be a branch.
  void AddToFirstBranch(std::uint64_t instructions) {
    storage_[0].instructions += static_cast<std::uint32_t>(instructions);
  }

  void Truncate(std::size_t branches, std::size_t notes) {
    count_ = branches;
    notes_.resize(notes);
  }

  // Keeps the memory.
  void Clear() {
    count_ = 0;
    notes_.clear();
    runs_.clear();
  }

 private:
  void Grow(std::size_t capacity) {
    auto larger = MakeAlignedArray<Branch>(capacity);
    // Also what is written and not yet committed.
    if (storage_) std::copy_n(storage_.get(), capacity_, larger.get());
    storage_ = std::move(larger);
    capacity_ = capacity;
  }

  AlignedArray<Branch> storage_;
  std::size_t capacity_ = 0;
  std::size_t count_ = 0;
  std::vector<Note> notes_;
  std::vector<RunId> runs_;
};

}  // namespace auxreel::pt
