// Makes a pprof file of each interval of a recording. A file that cannot be kept is counted, and
// never ends the recording. It opens no file itself. Owned by the thread that feeds the Reader.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "decoder/profile/interval_cutter.h"
#include "decoder/profile/stack_collector.h"
#include "proto/event/source.h"
#include "recorder/options/history_spec.h"

namespace auxreel {

class ProfileKeeper {
 public:
  using Keep = std::function<Result<>(const DateSpan& dates, ByteSpan pprof)>;

  ProfileKeeper(const HistorySpec& spec, Reader& reader, Keep keep);

  // Its Finish() keeps the last interval.
  [[nodiscard]] EventSink& sink() { return cutter_; }

  [[nodiscard]] StageCounts counts() const { return counts_; }  // Of intervals.

  // Why the latest file could not be kept. Empty if it was.
  [[nodiscard]] const std::string& problem() const { return problem_; }

  // The same, once for each series of failures.
  std::optional<std::string> TakeError() { return std::exchange(error_, std::nullopt); }

 private:
  void EndInterval(const DateSpan& dates);

  const ProfileLabels labels_;
  const Keep keep_;
  Analysis analysis_;
  StackCollector& collector_;
  IntervalCutter cutter_;
  StageCounts counts_;
  std::string problem_;
  std::optional<std::string> error_;
};

}  // namespace auxreel
