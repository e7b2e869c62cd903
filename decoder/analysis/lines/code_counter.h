// The view behind `annotate` and the exports lcov, callgrind and bolt. It takes the decoder's own
// counts where it can; else it counts branches, as from a decoded file or for their times; and
// without a trace it counts samples. Owned by an Analysis, on its thread.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "decoder/analysis/analysis.h"
#include "decoder/analysis/lines/branch_tally.h"
#include "decoder/analysis/lines/code_table.h"
#include "decoder/pipeline/code_counts.h"

namespace auxreel {

class CodeCounter final : public AnalysisListener {
 public:
  // `timed` asks for the time of each instruction, which takes a trace with CYC to mean anything.
  CodeCounter(Analysis& analysis, bool timed);

  // After Finish(), and once. It has no code if the recording has neither branches nor samples.
  Result<CodeProfile> Take();

 private:
  // The flow of instructions on one CPU, or of one thread where CPUs are not known.
  struct Flow {
    std::uint64_t position = 0;  // Where the last branch went. 0 if it is not known.
    PerfTime time;
    std::vector<std::pair<std::uint32_t, std::uint32_t>> untimed;  // Entries and instructions.
  };

  // Where an entry of the tally is.
  struct Located {
    CodePlace start;
    CodePlace from;
    CodePlace to;
  };

  [[nodiscard]] std::optional<Detail> Needs() const override {
    return timed_ ? Detail::kEveryBranch : Detail::kCounts;
  }
  [[nodiscard]] bool WantsIndirectJumps() const override { return true; }
  void OnCounts(const CodeCounts& counts) override;
  void OnBranches(const BranchRun& run) override;
  void OnSample(const SampleEvent& event) override;
  void OnSideband(const SidebandEvent& event) override;
  void OnGap(const Gap& gap) override;

  void AddRange(CodePlace start, CodePlace last, std::uint64_t size, std::uint64_t count,
                double cost);
  void PassTime(Flow& flow, PerfTime until);
  void EmptyTally();

  Analysis& analysis_;
  const bool timed_;
  CodeTable traced_;
  std::map<std::size_t, CodeTable> sampled_;  // By event.
  std::uint64_t unplaced_ = 0;
  bool has_trace_ = false;
  bool has_jumps_ = false;

  BranchTally tally_;
  std::vector<Located> located_;
  std::map<std::pair<std::int32_t, std::int32_t>, Flow> flows_;  // By CPU, or else by thread.
};

// Whether the recording's trace has CYC packets.
bool HasCycleTimes(const Session& session);

}  // namespace auxreel
