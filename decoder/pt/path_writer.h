#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "decoder/pt/decision_times.h"
#include "decoder/pt/decoded.h"
#include "decoder/pt/run_follower.h"
#include "decoder/pt/state.h"
#include "decoder/pt/step_writer.h"

namespace auxreel::pt {

// Makes events of a Path. A run has any number of wanted branches, and a loop over them would be
// mispredicted at most runs. So one pass copies each run's whole list and moves on by its count,
// and a second makes a Branch of each entry. With `cr`, and each entry as decisions/instructions:
//
//   run                                   its list                     all, after the copy
//   mov, mov, call, dec, ret, jnz, call   call 0/3, ret 1/5, call 2/7  0/3 1/5 2/7
//   dec, ret                              ret 1/2                      0/3 1/5 2/7 3/9
//   jnz not taken, jmp *%rcx                                           0/3 1/5 2/7 3/9
//
// The decisions give the time. A branch whose target only the trace tells gets the start of the
// next run. Owned by one worker.
class PathWriter {
 public:
  PathWriter(const Config& config, BlockGraph& graph, const DecisionTimes& times, bool has_avx2)
      : config_(config), graph_(graph), times_(times), has_avx2_(has_avx2), finder_(graph) {}

  // Adds the events, and moves the State's counts on. If the path has more than `most`
  // instructions it does neither, and returns how many decisions come before that.
  std::optional<std::uint32_t> Write(const RunBook& book, const Path& path, std::uint64_t most,
                                     State& state, Decoded& out);

  // There is a new book.
  void Forget() { finder_.Forget(); }

 private:
  static constexpr std::size_t kRoom = Progress::kMostRuns * RunBranches::kMost + 64;

  std::optional<std::uint32_t> WriteRuns(const RunBook& book, const Path& path, std::uint64_t most,
                                         State& state, Decoded& out);
  std::size_t List(const RunBook& book, std::span<const RunId> runs, std::uint64_t next_ip);
  void Measure(const RunBook& book, std::span<const RunId> runs);
  template <std::size_t kMost, bool kWithStarts>
  std::size_t ListBranches(const RunBook& book, std::span<const RunId> runs, std::uint64_t next_ip);
  [[nodiscard]] std::uint32_t EndOf(std::size_t period, std::uint32_t decided) const;
  void KeepTimeMarks(std::size_t count, std::uint32_t decided, PerfTime& last_time);
  std::size_t DropInnerJumps(std::size_t count);
  void MakeBranches(const RunBook& book, std::size_t count, std::uint32_t decided, State& state,
                    Decoded& out);
  std::uint64_t InstructionsAfter(const RunBook& book, const Path& path, std::uint32_t decided);

  const Config& config_;
  BlockGraph& graph_;
  const DecisionTimes& times_;
  const bool has_avx2_;
  InstructionFinder finder_;

  std::size_t runs_ahead_ = 0;  // How far past the runs in hand the path may be read.

  // Of the runs in hand, and of their branches.
  std::array<Progress, Progress::kMostRuns + 1> starts_{};
  // A store that crosses a page takes twenty cycles more, so each of these two has its own.
  alignas(4096) std::array<Progress, kRoom> at_{};
  alignas(4096) std::array<std::uint32_t, kRoom> edges_{};
  std::array<std::uint64_t, kRoom> targets_{};
};

}  // namespace auxreel::pt
