#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "decoder/output/address_text.h"
#include "decoder/output/chunk_writer.h"
#include "decoder/output/encoder.h"
#include "decoder/pipeline/sample_kind.h"
#include "decoder/resolve/source_lines.h"
#include "decoder/trace/task_table.h"
#include "decoder/trace/tracepoints.h"
#include "proto/event/events.h"

namespace auxreel {

// The x86 instruction at a sample's address, from the code of that time.
struct SampledInstruction {
  ByteSpan bytes;    // Valid until the task table changes.
  std::string text;  // In AT&T syntax.
};

// Nothing where the code is not to be had, or where no instruction ran.
std::optional<SampledInstruction> InstructionOf(const SampleEvent& event, const TaskTable& tasks);

// What `text` and `jsonl` have in common: all but how an event is spelled.
class LineEncoder : public Encoder {
 public:
  LineEncoder(const OutputOptions& options, const TaskTable& tasks, Symbolizer& symbols,
              ByteSink& sink)
      : options_(options), tasks_(tasks), symbols_(symbols), writer_(sink), lines_(tasks) {}

  void OnSession(const Session& session) final;
  void OnSideband(const SidebandEvent& event) final;
  void OnSample(const SampleEvent& event) final;
  void OnBranches(const BranchRun& run) final;
  void OnGap(const Gap& gap) final;
  void OnTrigger(const Trigger& trigger) final;
  Result<> Flush() final { return writer_.Flush(); }
  Result<> Finish(const LossLedger& summary) final;

  [[nodiscard]] const EncodedChunk& chunk() const final { return writer_.chunk(); }
  [[nodiscard]] Bytes Preamble() const final { return TaskState(); }
  [[nodiscard]] Bytes TaskState() const final;
  [[nodiscard]] Bytes EncodeGap(const Gap& gap) const final;
  [[nodiscard]] Bytes EncodeEnd(std::uint64_t samples, std::uint64_t gaps, std::string_view reason,
                                LossLedger losses) const final;

 protected:
  struct EventStyle {
    Attr attr;
    SampleKind kind = SampleKind::kCounter;
    const Tracepoint* tracepoint = nullptr;
    std::string label;
  };

  // An event's name as it stands in each line. `widest` is for lining them up.
  [[nodiscard]] virtual std::string Label(std::string_view name, std::size_t widest) const = 0;

  virtual void WriteSample(OutputBuffer& out, const EventStyle& style,
                           const SampleEvent& event) = 0;

  // The same lines as WriteSample() gives for each branch, but faster.
  virtual void WriteBranches(ChunkWriter& out, const EventStyle& style, const BranchRun& run) = 0;

  virtual void WriteSideband(OutputBuffer& out, const Sideband& sideband) const = 0;
  virtual void WriteGap(OutputBuffer& out, const Gap& gap) const = 0;
  virtual void WriteTrigger(OutputBuffer& out, const Trigger& trigger) const = 0;
  virtual void WriteEnd(OutputBuffer& out, std::uint64_t samples, std::uint64_t gaps,
                        std::string_view reason, const LossLedger& losses) const = 0;

  [[nodiscard]] std::string_view CommOf(std::int32_t tid, PerfTime time) const;

  // Nothing unless the options ask for it.
  [[nodiscard]] std::optional<SampledInstruction> WantedInstruction(const SampleEvent& event) const;

  // The same.
  std::span<const SourceFrame> WantedSource(const AddressSpace& space, std::uint64_t address) {
    if (!options_.srcline || space.foreign) return {};
    return lines_.At(space.pid, address);
  }

  // Where a frame's name and line are looked up.
  std::uint64_t SiteOf(const AddressSpace& space, const ChainFrame& frame) {
    if (frame.interrupted || frame.foreign) return frame.address;
    return symbols_.CallSiteOf(space.pid, frame.address, space.time);
  }

  static AddressSpace SpaceOf(const Sample& sample) {
    return {sample.pid, OrLatest(sample.time), IsGuestMode(sample.misc)};
  }

  [[nodiscard]] const OutputOptions& options() const { return options_; }
  [[nodiscard]] Symbolizer& symbols() const { return symbols_; }
  [[nodiscard]] bool x86() const { return x86_; }

 private:
  OutputOptions options_;
  const TaskTable& tasks_;
  Symbolizer& symbols_;
  ChunkWriter writer_;
  SourceLines lines_;
  Tracepoints tracepoints_;
  std::size_t tracing_data_size_ = 0;
  std::vector<EventStyle> styles_;
  bool x86_ = true;
};

std::unique_ptr<Encoder> MakeTextEncoder(const OutputOptions& options, const TaskTable& tasks,
                                         Symbolizer& symbols, ByteSink& sink);
std::unique_ptr<Encoder> MakeJsonlEncoder(const OutputOptions& options, const TaskTable& tasks,
                                          Symbolizer& symbols, ByteSink& sink);

}  // namespace auxreel
