// Gives the frames of a StackProfile their addresses, build ids and source lines. It reads them
// while the code is mapped, since the program may be gone when the profile is written. Owned by the
// thread that writes the task table.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "decoder/analysis/routines.h"
#include "decoder/profile/profile_builder.h"
#include "decoder/resolve/source_lines.h"

namespace auxreel {

inline std::string_view LinkageNameOf(const Routine& routine) {
  if (!routine.named()) return {};
  return routine.function->linkage_name.empty() ? routine.name : routine.function->linkage_name;
}

// Or code that has no file.
inline bool IsSystemLibrary(std::string_view path) {
  return !path.starts_with('/') || ((path.starts_with("/usr/lib") || path.starts_with("/lib")) &&
                                    FileName(path).find(".so") != std::string_view::npos);
}

class CodeLocator {
 public:
  using Index = StackProfile::Index;

  CodeLocator(const TaskTable& tasks, Symbolizer& symbols)
      : tasks_(tasks), symbols_(symbols), lines_(tasks) {}
  CodeLocator(const CodeLocator&) = delete;
  CodeLocator& operator=(const CodeLocator&) = delete;
  ~CodeLocator() { symbols_.Watch({}); }

  // An address in `routine`, as the task table has it at present.
  Index AddSampled(ProfileBuilder& to, const Routine& routine, std::int32_t pid,
                   std::uint64_t address);

  // A trace's call tree has only functions. From this call on, each is located as it is named.
  void WatchFunctions();

  // The start of the routine's function, where that was last seen. Zero if it never was.
  Index AddTraced(ProfileBuilder& to, const Routine& routine) const;

  // The next call is for another builder.
  void StartProfile() { sampled_.clear(); }

 private:
  // A mapping that outlives its image.
  struct Segment {
    std::uint64_t start = 0;
    std::uint64_t limit = 0;
    std::uint64_t offset = 0;
    BuildId build_id;
  };

  struct Entry {
    std::uint64_t map_changes = 0;  // When it was last checked.
    std::uint64_t image = 0;
    Segment segment;
    std::uint64_t address = 0;
    std::vector<SourceFrame> source;  // At most one: the function's own line.
  };

  void OnResolved(std::int32_t pid, std::uint64_t address, const Symbol& symbol);
  [[nodiscard]] Segment SegmentOf(const Mapping& mapping) const;
  static Index AddPlace(ProfileBuilder& to, const Routine& routine, const Segment& segment,
                        std::uint64_t address, std::span<const SourceFrame> source);

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  SourceLines lines_;
  std::vector<Entry> entries_;  // By function.

  // By routine, image and offset.
  std::map<std::tuple<std::uint32_t, std::uint64_t, std::uint64_t>, Index> sampled_;
};

}  // namespace auxreel
