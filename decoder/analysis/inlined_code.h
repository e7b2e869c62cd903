// For --inline: which inlined calls an address, or the code between two branches, belongs to. A
// branch tells that all from the last one's target up to it has run, which is a stretch:
//
//   1130  mov    f                 a piece in f, of 1 instruction
//   1133  imul   g, inlined in f   a piece in g, of 2, which enters g at 1133
//   1137  add    g
//   113a  jne    f                 a piece in f, of 1
//
// An optimiser mixes the instructions of a call with its caller's, so one call may be entered
// several times. A new call is taken to begin where the last one has been entered already, and in
// each new call of the real function.
//
// Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "decoder/analysis/routines.h"
#include "decoder/resolve/source_lines.h"
#include "proto/event/events.h"

namespace auxreel {

// One place where a function is inlined. Each chain of callers ends at the real function, which has
// depth 0.
struct InlinedCall {
  const InlinedCall* caller = nullptr;
  const Routine* routine = nullptr;
  std::uint32_t depth = 0;
  std::uint32_t id = 0;

  // Whether it is `outer`, or is inlined into that.
  [[nodiscard]] bool IsWithin(const InlinedCall& outer) const {
    const InlinedCall* call = this;
    while (call->depth > outer.depth) call = call->caller;
    return call == &outer || outer.depth == 0;
  }
};

struct Stretch {
  struct Piece {
    const InlinedCall* call = nullptr;
    std::uint32_t instructions = 0;
  };
  struct Entry {
    const InlinedCall* call = nullptr;
    std::uint64_t places = 0;  // A bit for each address at which it is entered.
  };

  std::vector<Piece> pieces;  // In order, and never empty.
  std::uint32_t instructions = 0;
  std::vector<Entry> entries;  // One for each call.
};

// Where an inlined call has been entered since it began.
struct EntryMarks {
  std::uint64_t frame = 0;  // A number for the real call that this was in.
  std::uint64_t places = 0;

  // Returns whether that begins a new call.
  bool Enter(std::uint64_t in_frame, std::uint64_t at) {
    const bool begins = ((frame ^ in_frame) | (places & at)) != 0;
    frame = in_frame;
    places = (begins ? 0 : places) | at;
    return begins;
  }
};

class InlinedCode {
 public:
  InlinedCode(const TaskTable& tasks, Symbolizer& symbols, Routines& routines, SourceLines& lines)
      : tasks_(tasks), symbols_(symbols), routines_(routines), lines_(lines) {}

  // A real function's own code.
  [[nodiscard]] const InlinedCall& own() const { return own_; }

  // The same, for a call whose start is not in the trace. It may be inside inlined calls already.
  [[nodiscard]] const InlinedCall& unknown() const { return unknown_; }

  // Changes when the process's addresses get other code.
  [[nodiscard]] std::uint64_t VersionOf(std::int32_t pid) const {
    return tasks_.VersionOf(pid, kEndOfTime).id;
  }
  [[nodiscard]] std::uint64_t map_changes() const { return tasks_.map_changes(); }

  struct Process {
    std::int32_t pid = -1;
    std::uint64_t version = 0;
  };

  // From `start` up to `branch`, for a thread that was in `before`. Valid until the next call.
  const std::shared_ptr<const Stretch>& StretchOf(const Process& process, const InlinedCall& before,
                                                  std::uint64_t start, const Branch& branch);

  // The innermost. Null if the code has no debugging information.
  const InlinedCall* CallAt(std::int32_t pid, std::uint64_t address);

  // The call that `branch` returns into. own() if it is no return.
  const InlinedCall& CallerAfter(std::int32_t pid, const Branch& branch);

  // For the user: what is guessed, and what is not known.
  [[nodiscard]] std::vector<std::string> Notes() const;

 private:
  struct Key {
    std::uint64_t version;
    const InlinedCall* before;
    std::uint64_t start;
    std::uint64_t end;
    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const;
  };

  struct KnownCall {
    InlinedCall call;
    std::string linkage_name;
    std::vector<std::uint16_t> places;  // Within their pages, which all processes agree on.
  };

  Stretch Split(std::int32_t pid, const InlinedCall& before, const AddressRange& code);
  bool PassesOn(std::int32_t pid, std::uint64_t address);
  std::vector<std::uint64_t> InstructionsIn(std::int32_t pid, const AddressRange& code) const;
  const InlinedCall& CallOf(const SourceScope* scope);
  void AddEntries(Stretch& stretch, const InlinedCall& from, const InlinedCall& to,
                  std::uint64_t address);

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  Routines& routines_;
  SourceLines& lines_;

  const InlinedCall own_{.id = UINT32_MAX};
  const InlinedCall unknown_{.id = UINT32_MAX - 1};
  std::deque<KnownCall> calls_;  // By id.
  std::map<std::pair<const InlinedCall*, const SourceScope*>, KnownCall*> by_scope_;
  std::unordered_map<Key, std::shared_ptr<const Stretch>, KeyHash> stretches_;
  bool has_entries_ = false;
  std::set<std::string> without_dwarf_;
};

// The end of the code that has run with `branch`. An interrupt comes before its instruction.
inline std::uint64_t StretchEnd(const Branch& branch) {
  return branch.from + ((branch.flags & branch_flag::kAsync) == 0 ? 1 : 0);
}

}  // namespace auxreel
