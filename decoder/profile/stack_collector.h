// The view that gives a StackProfile: of a whole recording, or of one interval after another.
// Owned by an Analysis, on its thread.
#pragma once

#include <optional>
#include <vector>

#include "decoder/analysis/analysis.h"
#include "decoder/analysis/views/profiler.h"
#include "decoder/profile/code_locator.h"
#include "decoder/profile/profile_builder.h"

namespace auxreel {

class StackCollector final : public AnalysisListener {
 public:
  // With kPlaces, it must be the only such view on its Symbolizer.
  StackCollector(Analysis& analysis, FrameDetail detail);

  // All since the last call. It lists every event of the recording, also one without a sample:
  // `go tool pprof` merges only files that have the same.
  StackProfile Take();

 private:
  using Index = StackProfile::Index;

  void OnSession(const Session& session) override;
  void OnSample(const SampleEvent& event) override;
  void ListEvents();
  void Add(const Profile& profile);
  Index FrameOf(const Routine& routine);

  Analysis& analysis_;
  Profiler& profiler_;
  std::optional<CodeLocator> locator_;
  ProfileBuilder builder_;
  std::vector<Index> frames_;  // By routine. Zero until it is in `builder_`.
  Coverage taken_;

  // From the Session, which may be gone when the last profile is taken.
  std::string host_;
  std::vector<StackProfile::Event> events_;
};

}  // namespace auxreel
