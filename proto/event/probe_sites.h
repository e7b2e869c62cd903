// What a trigger looks for in a program, and where its uprobes go. Plain data: the decoder finds
// the places by reading the file, and kernel-iface puts the probes there.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/result.h"

namespace auxreel {

struct ProbeQuery {
  enum class Kind : std::uint8_t {
    kCall,       // The start of each call of a function.
    kSlowCall,   // The start and the end of each call that can take any time.
    kEveryCall,  // The same, also of a function that only returns.
    kUsdt,       // A static probe.
    kUsdtSpan,   // Two static probes.
  };

  Kind kind = Kind::kCall;
  std::string name;      // Of the function, or of the first static probe.
  std::string provider;  // Of static probes.
  std::string end;       // The second static probe.
};

// What is done at a place. Those that end something come first. An entry "in a loop" may be passed
// many times by one call.
enum class ProbeSite : std::uint8_t {
  kRet,
  kAfterCall,
  kSpanEnd,
  kEntry,
  kEntryInLoop,
  kEntryReportingCallers,
  kSpanBegin,
  kCall,
  kCallInLoop,
};

// Both are offsets in the file.
struct ProbePlace {
  std::uint64_t offset = 0;
  std::uint64_t semaphore = 0;  // A counter that the kernel raises while the probe is in; or none.
  friend auto operator<=>(const ProbePlace&, const ProbePlace&) = default;
};

// Places of one file at which the same is done.
struct ProbeSites {
  ProbeSite kind = ProbeSite::kRet;
  std::vector<ProbePlace> places;
  bool on_goroutine = false;  // The code is Go's, whose stacks move and change threads.
};

struct FoundProbes {
  // In the order in which to place them, so that no call is seen without its end.
  std::vector<ProbeSites> sites;
  bool also_inlined = false;  // Some calls of the function pass none of them.
};

// Reads untrusted files for their probe sites. Process `pid` knows `file` as `path`.
class ProbeFinder {
 public:
  virtual ~ProbeFinder() = default;

  // An answer for each query, or none at all if the file is no program or library.
  virtual std::vector<Result<FoundProbes>> Find(int file, std::int32_t pid, const std::string& path,
                                                std::span<const ProbeQuery> queries) = 0;

  // The probe for `offset`, which lay on top of the stack at some function's entry. Nothing unless
  // a call returns to there.
  virtual std::optional<ProbeSites> ReturnSiteAt(int file, std::int32_t pid,
                                                 const std::string& path, std::uint64_t offset) = 0;
};

}  // namespace auxreel
