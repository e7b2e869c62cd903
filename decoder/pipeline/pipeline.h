#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/result.h"
#include "decoder/pipeline/itrace.h"
#include "decoder/pt/engine.h"
#include "decoder/pt/function_extent.h"
#include "proto/event/events.h"
#include "proto/event/source.h"

namespace auxreel {

class CountSink;
class ImageStore;
class TaskTable;

struct DecodeOptions {
  Itrace itrace;
  unsigned jobs = 1;  // Threads that decode, the caller's included.
  bool ipc = false;   // Count cycles. A branch with an IPC then comes as a SampleEvent.
  std::size_t cache_bytes = std::size_t{128} << 20;  // For block graphs and runs, over all jobs.

  // Report an `aux-full` gap wherever a snapshot or an AUX sample does not follow on from the one
  // before. perf says nothing there, but whoever builds call trees must know.
  bool gaps_between_snapshots = false;

  // After missing code, perf waits for a whole address. This also takes a compressed one that leads
  // to code, which may come a PSB period sooner.
  bool resume_early = false;

  bool bare = false;  // The Session only guesses how the trace was recorded.

  // For call trees, with the letter b. If it is set, a direct jump within a function is left out,
  // and its instructions count towards the next Branch. So that none are lost, a mark stands for
  // those that are outstanding at a PSB, a gap, a change of thread and the end: a Branch with no
  // flags, from the present address to itself.
  pt::FunctionExtent function_extent;

  // Such a jump stays if it is the first branch with a new time.
  bool time_marks = true;

  // Gets how often each block and edge ran, whatever the letters say.
  CountSink* counts = nullptr;

  // Asked between events. Once it is true nothing more is decoded or delivered, but for Finish().
  std::function<bool()> satisfied;

  pt::Engine engine = pt::Engine::kFastest;
};

// What to do with the trace in a batch. Records are delivered either way.
enum class TracePolicy {
  kDecode,
  kShed,    // Drop it, report an `overload` gap, and resume at a PSB.
  kIgnore,  // Nobody is listening: the same, without the gap.
};

// Turns batches into events in time order. Owned by one thread, which also calls the sink.
class Pipeline {
 public:
  // Keeps `tasks` as of the event that is being delivered, for the sink to look names up in.
  Pipeline(const DecodeOptions& options, ImageStore& images, TaskTable& tasks, EventSink& sink,
           LossLedger& ledger);
  ~Pipeline();

  // Delivers all that the batch's watermarks allow, then flushes the sink.
  Result<> Feed(Batch batch, TracePolicy policy = TracePolicy::kDecode);

  // Delivers the rest and finishes the sink. `stored` is for LossLedger::RaiseTo().
  Result<> Finish(const LossLedger& stored = {});

  // For the user, at the end: how to record so that stacks are not cut.
  [[nodiscard]] std::optional<std::string> Advice() const;

  // For tests: how often the merge has turned to a stream.
  [[nodiscard]] std::uint64_t CountTurns() const;

 private:
  class Stages;
  std::unique_ptr<Stages> stages_;
};

}  // namespace auxreel
