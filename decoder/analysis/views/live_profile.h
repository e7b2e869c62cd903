#pragma once

#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "decoder/analysis/views/profiler.h"
#include "decoder/output/views/report.h"

namespace auxreel {

// A profiler that another thread can look at while events arrive.
class LiveProfile final : public Profiler {
 public:
  struct Table {
    Profile profile;  // Without nodes.
    std::map<const Routine*, RoutineCost> costs;

    void Add(const Profile& more, const std::vector<RoutineCost>& more_costs);
  };

  struct Picture {
    Table recent;  // Since the previous picture.
    Table whole;
    std::vector<std::string> coverage;
  };

  LiveProfile(const TaskTable& tasks, Symbolizer& symbols, ViewOptions options, Weight weight)
      : Profiler(tasks, symbols, std::move(options)), weight_(weight) {}

  Result<> Flush() override;
  Result<> Finish(const LossLedger& summary) override;

  // Thread-safe.
  Picture TakePicture();

 private:
  void Publish();

  Weight weight_;
  std::chrono::steady_clock::time_point published_;
  std::mutex mutex_;
  Picture picture_;
};

struct TopLayout {
  CostOrder order = CostOrder::kSelf;
  bool whole = false;
  std::size_t rows = 0;  // Of the table.
};

// The lines of one screen, safe for a terminal.
std::vector<std::string> DrawTop(const LiveProfile::Picture& picture, const TopLayout& layout);

}  // namespace auxreel
