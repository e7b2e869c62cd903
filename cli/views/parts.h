// Reads a view's inputs one after another, and keeps account of what they cover together. Each
// perf.data has a Reader and an Analysis of its own, so they may be of any hosts, boots and builds,
// and memory does not grow with their number. For the main thread.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cli/history/recorded_clock.h"
#include "cli/views/view_arguments.h"
#include "decoder/profile/coverage_sum.h"
#include "decoder/profile/profile_copier.h"

namespace auxreel {

class Parts {
 public:
  // One perf.data, ready for its views to be added.
  struct Recording {
    const InputFile& file;
    Playback& playback;
    Analysis& analysis;

    // Gives its coverage, with the dates; or nothing if it has no event in range.
    std::function<Result<std::optional<Coverage>>()> play;
  };

  // `arguments` must outlive it.
  explicit Parts(ViewArguments& arguments) : arguments_(arguments), inputs_(arguments.inputs) {}

  // Refuses a pprof file, which has no single calls.
  Result<> ForEachRecording(std::string_view letters,
                            const std::function<Result<>(Recording&)>& use);

  // Each with the selection applied. A profile cannot be divided, so it counts if its middle is in
  // range. With `at_least_one`, where that leaves none, those count that overlap the range.
  Result<> ForEachProfile(FrameDetail detail, bool at_least_one,
                          const std::function<Result<>(StackProfile, const CopyOptions&)>& use);

  // All of those, added up.
  Result<StackProfile> Sum(FrameDetail detail, bool at_least_one = true);

  // Of the parts so far, with the times in range that none of them covers.
  [[nodiscard]] Coverage coverage() const;

  // For when the view has been written: fails if a file was damaged.
  [[nodiscard]] Result<> outcome() const;

  // For a view that needs events, when it is empty().
  static Result<> NoEvents();

  [[nodiscard]] bool empty() const { return sum_.empty(); }
  [[nodiscard]] bool decoded() const { return decoded_; }

 private:
  Result<std::optional<LocalFile>> Open(const InputFile& file) const;
  Result<> UseRecording(const InputFile& file, std::string_view letters,
                        const std::function<Result<>(Recording&)>& use);
  Result<std::optional<Coverage>> Play(const InputFile& file, Playback& playback,
                                       Analysis& analysis,
                                       const std::optional<RecordedClock>& clock);
  bool Counts(const InputFile& file, const DateSpan& dates);
  Result<std::optional<StackProfile>> ReadProfile(const InputFile& file, bool check_dates);
  [[nodiscard]] bool IsOneOfSeveral(const InputFile& file) const;
  void NoteDamage(const Error& error);

  ViewArguments& arguments_;
  const ViewInputs& inputs_;
  CoverageSum sum_;
  std::size_t files_ = 0;
  std::size_t damaged_ = 0;
  std::size_t undated_ = 0;
  std::vector<InputFile> passed_over_;  // Profiles that overlap the range, but not by their middle.
  bool tree_limit_ = false;
  bool decoded_ = false;
};

// Refuses the options that say how to read a perf.data. For when no input was one.
Result<> RefuseDecoding(const ViewArguments& arguments);

// Refuses a --cost that none of the profile's events has.
Result<> CheckWeight(const StackProfile& profile, Weight weight);

// Gives `write` the profiles of all the inputs together, and what -o names.
using ProfileWriter = std::function<Result<>(std::span<const Profile>, const Coverage&, ByteSink&)>;
Result<> WriteSum(ViewArguments& arguments, const ProfileWriter& write);

}  // namespace auxreel
