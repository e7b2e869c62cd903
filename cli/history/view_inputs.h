// What a view is asked to read: files and folders, or what the daemon has kept of a recording, and
// the dates that are wanted of them. For the main thread.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cli/history/input_file.h"
#include "recorder/options/arguments.h"

namespace auxreel {

// What a view can be made from. A recording's folder may hold both, of the same time.
enum class InputKinds { kEvents, kEventsOrProfiles };

struct ViewInputs {
  std::vector<std::string> paths;
  std::string recording;
  std::string socket;
  std::optional<Date> since;
  std::optional<Date> until;

  // --recording and --socket; --since and --until.
  void DeclareRecording(Arguments& arguments);
  void DeclareDates(Arguments& arguments);

  // Whether it is just one perf.data, whole.
  [[nodiscard]] bool IsOneRecording() const;

  [[nodiscard]] bool dated() const { return since || until; }
  [[nodiscard]] DateSpan dates() const {
    return {since.value_or(kAllTime.start), until.value_or(kAllTime.end)};
  }

  // Each file once: a folder's kept profiles by their order, and then the rest by when they were
  // written. It leaves out those whose name or time of writing shows them to be out of range.
  Result<> ForEachFile(InputKinds kinds,
                       const std::function<Result<>(const InputFile&)>& visit) const;
};

// An option that takes what ParseDate() does.
Option DateInto(std::optional<Date>& into);

}  // namespace auxreel
