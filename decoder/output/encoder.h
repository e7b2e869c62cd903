// The interface of the stream formats: `text`, `jsonl`, `perf` and the daemon's `profile`.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/file.h"
#include "proto/event/events.h"

namespace auxreel {

class Symbolizer;
class TaskTable;

enum class OutputFormat { kText, kJsonl, kPerf, kProfile };

std::optional<OutputFormat> ParseOutputFormat(std::string_view name);
std::string_view NameOf(OutputFormat format);

// What `text` and `jsonl` show beside samples and gaps. `perf` always has the side-band records,
// and has no room for the rest.
struct OutputOptions {
  OutputFormat format = OutputFormat::kText;
  bool sideband = false;
  bool insn = false;     // The bytes of the instruction at each sample's address.
  bool disasm = false;   // The same, disassembled.
  bool ipc = false;      // Needs DecodeOptions::ipc.
  bool srcline = false;  // File and line, and inlined frames.

  // For `profile`, which shows none of those.
  std::optional<std::chrono::nanoseconds> interval;
  std::string cost;  // As --cost has it. Empty for the default.

  bool operator==(const OutputOptions&) const = default;
};

// What one ByteSink::Write() of an encoder holds.
struct EncodedChunk {
  std::uint64_t samples = 0;  // Branches included.
  std::uint64_t gaps = 0;
  bool essential = false;  // It describes events that later chunks use, so it must not be dropped.
};

// Turns events into a stream. Each Write() to the sink holds whole lines or records, at most about
// 256 KiB, so a reader can join or skip between any two. Owned by the thread that delivers events.
class Encoder : public EventSink {
 public:
  // Valid during the sink's Write().
  [[nodiscard]] virtual const EncodedChunk& chunk() const = 0;

  // For a stream that is shared, and so gets no Finish(): no further event will come.
  virtual void EndOfEvents() {}

  // The rest give bytes for one reader of a shared stream, and take nothing from the others. They
  // may be called between events, or from the sink's Write(), for what follows that chunk.

  // What a reader who joins now needs first: the start of the stream and TaskState(). Call Flush()
  // before, or the reader may get a few events from before it joined. Empty until the first
  // OnSession(), which writes the start of the stream to the sink.
  [[nodiscard]] virtual Bytes Preamble() const = 0;

  // The threads and maps of this moment, for a reader that has missed some chunks. In `perf`
  // format, later chunks then repeat the names that they need.
  [[nodiscard]] virtual Bytes TaskState() const = 0;

  [[nodiscard]] virtual Bytes EncodeGap(const Gap& gap) const = 0;

  // What the end marker itself would hold, as that of `profile` holds its last interval.
  [[nodiscard]] virtual EncodedChunk InEndMarker() const { return {}; }

  // The end marker. Finish() writes one that counts all that was written; a stream that is shared
  // is ended with Flush() and one of these for each reader. Only `jsonl` has room for a reason.
  [[nodiscard]] virtual Bytes EncodeEnd(std::uint64_t samples, std::uint64_t gaps,
                                        std::string_view reason, LossLedger losses) const = 0;
};

// Not for `profile`. `perf` is written in pipe format. All the arguments but `options` must outlive
// the encoder.
std::unique_ptr<Encoder> MakeEncoder(const OutputOptions& options, const TaskTable& tasks,
                                     Symbolizer& symbols, ByteSink& sink);

}  // namespace auxreel
