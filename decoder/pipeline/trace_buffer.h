#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "base/bytes.h"
#include "base/result.h"
#include "decoder/pt/decoded.h"
#include "decoder/pt/overlap.h"
#include "decoder/pt/state.h"
#include "proto/event/source.h"

namespace auxreel {

// The bytes of one stream that have arrived and are not yet decoded, as one sequence with breaks in
// it. Offsets count the bytes that were added. Owned by the pipeline's thread.
class TraceBuffer {
 public:
  // Where decoding must begin afresh.
  struct Break {
    std::uint64_t offset = 0;
    Tsc reference;
    pt::Thread owner;
    pt::PsbSearch search;
  };

  struct Window {
    Bytes bytes;
    Tsc reference;
    bool ends_here = false;  // At a break, or at the end of the stream.
    bool is_all = false;     // No more bytes are to be had for now.
    std::uint64_t version = 0;
  };

  enum class Kind {
    kLive,
    kStored,       // From a file, where it is padded.
    kOverlapping,  // A copy of a ring, which may repeat part of the one before.
  };
  Result<> Add(const AuxChunk& chunk, pt::Thread owner, Kind kind);

  // What comes next does not follow on.
  void Cut(pt::PsbSearch search);
  [[nodiscard]] bool is_cut() const { return cut_.has_value(); }

  // Hides what lies past this offset of the AUX area, for a stream that is decoded piece by piece.
  void ShowUpTo(std::uint64_t aux_offset);
  void ShowAll();

  // The next one, if bytes follow it. The stream's start is a break too.
  std::optional<Break> TakeBreak();

  // Up to `size` bytes, and never past a break that has not been taken.
  [[nodiscard]] Result<Window> Read(std::uint64_t offset, std::size_t size) const;

  // In a file, each chunk is padded to 8 bytes, and perf counts that in the offsets that it shows.
  [[nodiscard]] std::uint64_t WithPadding(std::uint64_t offset) const;

  void DropBefore(std::uint64_t offset);

  // Changes whenever Read() may have more to tell.
  [[nodiscard]] std::uint64_t version() const { return version_; }

 private:
  struct Piece {
    std::uint64_t offset = 0;
    std::uint64_t aux_offset = 0;
    std::uint64_t padding_before = 0;
    Tsc reference;
    TraceBytes bytes;
  };

  void Append(const AuxChunk& chunk, TraceBytes bytes, pt::Thread owner);

  std::deque<Piece> pieces_;
  std::deque<Break> breaks_;
  std::uint64_t end_ = 0;
  std::uint64_t padding_ = 0;
  std::uint64_t shown_ = UINT64_MAX;
  std::uint64_t version_ = 0;
  std::optional<pt::PsbSearch> cut_ = pt::PsbSearch::kUnannounced;  // Until bytes follow it.
  pt::OverlapFinder overlap_;
  std::size_t held_zeros_ = 0;
};

}  // namespace auxreel
