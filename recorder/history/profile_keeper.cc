#include "recorder/history/profile_keeper.h"

#include "decoder/output/profiles/pprof.h"

namespace auxreel {

ProfileKeeper::ProfileKeeper(const HistorySpec& spec, Reader& reader, Keep keep)
    : labels_(spec.labels),
      keep_(std::move(keep)),
      analysis_(reader.tasks(), reader.symbols(), reader.ledger(),
                {.instructions = spec.cost == "instructions"}),
      collector_(analysis_.Add<StackCollector>(FrameDetail::kPlaces)),
      cutter_(reader, *spec.interval, IntervalCutter::Phase::kWallClock, analysis_,
              [this](const DateSpan& dates) { EndInterval(dates); }) {}

// An interval in which nothing ran gets a file too, which tells it from one that was not recorded.
void ProfileKeeper::EndInterval(const DateSpan& dates) {
  StackProfile profile = collector_.Take();
  profile.labels = labels_;
  profile.coverage.SetDates(dates);
  const Result<> kept = keep_(dates, AsBytes(WritePprof(profile).gzip));
  ++counts_.in;
  ++(kept ? counts_.out : counts_.dropped);
  if (!kept && problem_.empty()) error_ = kept.error().message;
  problem_ = kept ? "" : kept.error().message;
}

}  // namespace auxreel
