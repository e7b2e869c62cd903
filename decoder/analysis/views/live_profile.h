// A profile that can be looked at while events arrive. Owned by an Analysis, on its thread; any
// other thread may call TakePicture().
#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "decoder/analysis/views/profiler.h"

namespace auxreel {

class LiveProfile final : public AnalysisListener {
 public:
  struct Table {
    Profile profile;  // Without nodes.
    std::map<const Routine*, RoutineCost> costs;

    void Add(const Profile& more, const std::vector<RoutineCost>& more_costs);
  };

  struct Picture {
    Table recent;  // Since the previous picture.
    Table whole;
    std::optional<Coverage> coverage;  // From the first Flush() on.
    bool other_events = false;         // The tables are of one event, and there are more.
  };

  LiveProfile(Analysis& analysis, Weight weight)
      : analysis_(analysis), profiler_(analysis.Add<Profiler>()), weight_(weight) {}

  Result<> Flush() override;
  Result<> Finish(const LossLedger& ledger) override;

  Picture TakePicture();

 private:
  void Publish();

  Analysis& analysis_;
  Profiler& profiler_;
  Weight weight_;
  std::chrono::steady_clock::time_point published_;
  std::mutex mutex_;
  Picture picture_;
};

}  // namespace auxreel
