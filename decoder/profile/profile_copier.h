// Adds one StackProfile, or a part of it, to another. Not thread-safe.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/result.h"
#include "decoder/pipeline/filter.h"
#include "decoder/profile/profile_builder.h"

namespace auxreel {

struct CopyOptions {
  FrameDetail detail = FrameDetail::kPlaces;

  // With kNames, these become frames of their own, as in the views of a recording.
  bool inlined = false;
  bool srcline = false;

  EventFilter filter;  // A profile knows no pids or tids.
};

class ProfileCopier {
 public:
  using Index = StackProfile::Index;

  // All three must outlive it.
  ProfileCopier(const StackProfile& from, ProfileBuilder& to, const CopyOptions& options);

  // The costs of every stack that the filter takes. Fails if an option cannot apply.
  Result<> CopyCosts();

  // The node that stands for one of `from`.
  Index CopyStack(Index node);

  // The same, with kCutStack for the outer callers of a stack that has more frames than this.
  Index CopyStack(Index node, std::size_t max_frames);

 private:
  // What one location has become, as a part of `frames_`.
  struct Frames {
    Index first = 0;
    Index count = 0;
  };

  [[nodiscard]] const std::string& Text(Index string) const { return from_.strings[string]; }
  Index CopyString(Index string);
  Index CopyFunction(Index function);
  Index CopyPlace(const StackProfile::Location& location);
  Index CopyName(Index function, Index mapping);
  Index CopyFrames(Index parent, Index location);
  Index AddSourceLine(Index copied, Index location);
  [[nodiscard]] std::vector<bool> SelectNodes() const;
  [[nodiscard]] bool TakesLocation(const StackProfile::Location& location) const;

  const StackProfile& from_;
  ProfileBuilder& to_;
  const CopyOptions& options_;

  // By the indexes of `from_`. Zero until it is copied.
  std::vector<Index> strings_;
  std::vector<Index> functions_;
  std::vector<Frames> locations_;
  std::vector<Index> nodes_;

  std::vector<Index> frames_;
  std::vector<Index> path_;
};

}  // namespace auxreel
