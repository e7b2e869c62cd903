// How often the code of a program ran, down to the instruction: what `annotate` and the exports of
// counts are made from. Positions are offsets in a file, so they hold for every process that mapped
// it; for code without a file they are addresses. Owned by the thread of the Analysis that counted,
// which must outlive it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "decoder/analysis/coverage.h"
#include "decoder/program/block_shape.h"
#include "decoder/program/elf_file.h"
#include "decoder/program/image_store.h"
#include "decoder/resolve/source_lines.h"
#include "decoder/resolve/symbolizer.h"

namespace auxreel {

class CountedCode;

// Each instruction that starts in [start, end) ran `count` times. Ranges may overlap.
struct RanRange {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t count = 0;  // Or else the samples at `start`.
  double cost = 0;          // Nanoseconds, or the periods of those samples.
};

// A jump or a call that was taken. Returns, system calls and interrupts are not kept.
struct TakenEdge {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  const CountedCode* target = nullptr;  // What `to` is in. Null if nothing is mapped there.
  std::uint64_t count = 0;
  bool call = false;
};

struct CountedInstruction {
  [[nodiscard]] std::uint64_t end() const { return offset + shape.first_length; }
  [[nodiscard]] bool conditional() const { return shape.ending == BlockEnd::kConditional; }
  [[nodiscard]] bool always_leaves() const;

  std::uint64_t offset = 0;
  std::uint64_t count = 0;
  double cost = 0;
  BlockShape shape;  // Of this instruction alone. Its length is 0 if its bytes are not to be had.
};

// A function that ran, or a piece of code that has no symbol.
struct CountedFunction {
  [[nodiscard]] std::string name() const;

  // Null if it has no lines. Valid until `lines` is next used.
  [[nodiscard]] SourceInfo* SourceIn(SourceLines& lines) const;

  const CountedCode* code = nullptr;
  const Function* function = nullptr;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
};

// A file, the kernel, or one function that was made at run time.
class CountedCode {
 public:
  CountedCode(const TaskTable& tasks, Symbolizer& symbols, const Image& image);

  // For code that may be gone or replaced when counting ends: keeps its name and its bytes.
  void Pin(std::int32_t pid, const Symbol& symbol, PerfTime time);

  void Add(const RanRange& range);
  void Add(const TakenEdge& edge);
  void set_mode(ExecMode mode) { mode_ = mode; }

  // Sorts and joins what was added. All below needs that, for every CountedCode of the profile.
  void Compact();

  [[nodiscard]] const Image& image() const { return *image_; }
  [[nodiscard]] bool is_file() const { return image_->kind() == Image::Kind::kFile; }
  [[nodiscard]] ExecMode mode() const { return mode_; }
  [[nodiscard]] const Symbol& pinned() const { return pinned_; }

  // By offset.
  [[nodiscard]] std::span<const RanRange> ranges() const { return ranges_; }
  [[nodiscard]] std::span<const TakenEdge> edges() const { return edges_; }
  [[nodiscard]] std::span<const TakenEdge> EdgesFrom(std::uint64_t start, std::uint64_t end) const;
  [[nodiscard]] std::vector<CountedFunction> Functions() const;

  // Where no symbol tells its extent, it starts and ends at `offset`.
  [[nodiscard]] CountedFunction FunctionAt(std::uint64_t offset) const;

  // A file's only function of that linkage name, whether it ran or not.
  [[nodiscard]] std::optional<CountedFunction> FunctionNamed(std::string_view name) const;

  // Those in [start, end) that ran, by offset.
  [[nodiscard]] std::vector<CountedInstruction> Instructions(std::uint64_t start = 0,
                                                             std::uint64_t end = UINT64_MAX) const;

  // With a count of 0.
  [[nodiscard]] CountedInstruction InstructionAt(std::uint64_t offset) const;

  // Empty where there is no code. Valid until the next call.
  [[nodiscard]] ByteSpan BytesAt(std::uint64_t offset) const;

  // As the file is linked, which is how objdump shows it. Without a file, `offset` itself.
  [[nodiscard]] std::uint64_t AddressOf(std::uint64_t offset) const {
    return segments_.AddressOf(offset).value_or(offset);
  }

  // How many runs of straight code Instructions() has had to cut short, because the code there is
  // missing or is not straight.
  [[nodiscard]] std::uint64_t misfits() const { return misfits_; }

  // Orders the targets of edges.
  std::size_t rank = 0;

 private:
  const TaskTable& tasks_;
  Symbolizer& symbols_;
  std::shared_ptr<const Image> image_;
  ExecMode mode_ = ExecMode::k64;
  LoadSegments segments_;
  Symbol pinned_;
  Bytes pinned_bytes_;

  std::vector<RanRange> ranges_;
  std::vector<TakenEdge> edges_;
  std::size_t compact_at_ = 1 << 20;
  std::uint64_t longest_range_ = 0;

  mutable std::shared_ptr<const ImageStore::Page> page_;
  mutable std::uint64_t misfits_ = 0;
};

struct CodeProfile {
  // What a RanRange's cost is.
  enum class Cost { kNone, kTime, kSamples };

  // The runs of straight code that could not be counted, as far as instructions have been listed.
  [[nodiscard]] std::uint64_t CountMisfits() const;

  std::vector<std::unique_ptr<CountedCode>> code;  // By name.
  Cost cost = Cost::kNone;
  std::string event;  // Of the samples.
  bool x86 = true;
  std::uint64_t unplaced = 0;  // Runs of straight code that lie in no one mapping.
  Coverage coverage;
};

// Why a profile has no code.
Failure NothingCounted(const Coverage& coverage);

void NoteMisfits(std::uint64_t misfits, Coverage& coverage);

// In instructions that are sorted by offset: those in [start, end), and the count of one.
std::span<const CountedInstruction> Within(std::span<const CountedInstruction> instructions,
                                           std::uint64_t start, std::uint64_t end);
std::uint64_t CountAt(std::span<const CountedInstruction> instructions, std::uint64_t offset);

std::uint64_t SumOf(std::span<const TakenEdge> edges);

}  // namespace auxreel
