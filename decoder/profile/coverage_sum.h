// Takes a Coverage apart by intervals, and puts those of several together. Not thread-safe.
#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "base/wall_time.h"
#include "decoder/analysis/coverage.h"
#include "proto/wire/value.h"

namespace auxreel {

// What one Analysis has covered since it gave `earlier`.
Coverage CoverageSince(Coverage now, const Coverage& earlier);

// From the JSON of a view. Its caveats come back as notes.
Coverage ParseCoverage(const Value& json);

// Its memory grows with the holes between the parts, and not with the parts.
class CoverageSum {
 public:
  void Add(const Coverage& part);

  // There is data for this time, whether or not it is added.
  void Cover(DateSpan span);

  // With the times within `asked` that have no data. An open end is not missed.
  [[nodiscard]] Coverage Total(const DateSpan& asked = kAllTime) const;

  [[nodiscard]] bool empty() const { return parts_ == 0; }

 private:
  Coverage sum_;
  std::size_t parts_ = 0;
  std::map<Date, Date> covered_;              // From start to end. None touches another.
  std::map<std::string, std::string> notes_;  // One of each kind.
};

}  // namespace auxreel
