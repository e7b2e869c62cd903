#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/event/source.h"
#include "proto/record/sample.h"
#include "tests/support/paths.h"
#include "tests/traces/program.h"
#include "tests/traces/trace.h"

namespace auxreel::test {

// A PT recording put together by hand, for our pipeline or, as a file, for perf.
class Recording {
 public:
  static constexpr std::int32_t kPid = 100;  // Exists from the start, and owns stream 0.
  static constexpr std::uint64_t kStart = 2'000'000'000;  // A TSC for traces to start at.
  static constexpr std::size_t kStreams = 4;

  struct Options {
    std::uint64_t terms = 0;  // Beside branch, tsc and mtc.
    std::uint64_t without_terms = 0;
    SwitchSource switches = SwitchSource::kNone;  // With any, there is a stream for each CPU.
    bool kernel = false;
    bool snapshot = false;
    std::string cpu_id = "GenuineIntel,6,85,4";
    std::string filter;
    std::uint64_t id_field = PERF_SAMPLE_IDENTIFIER;  // What tells whose a record is.
  };

  explicit Recording(const Options& options);
  Recording() : Recording(Options{}) {}

  // Times are TSC readings, as in the trace. Zero is before everything.
  Recording& Map(const Program& code, std::int32_t pid = kPid, std::uint64_t tsc = 0);
  Recording& Add(const SidebandBody& body, std::uint64_t tsc = 0, std::int32_t tid = kPid,
                 std::int32_t cpu = 0, std::size_t event = 0);
  Recording& AddTrace(ByteSpan bytes, std::uint32_t stream = 0);
  Recording& AddTrace(const Trace& trace, std::uint32_t stream = 0) {
    return AddTrace(trace.bytes(), stream);
  }

  // An event with the PT event's sample fields and those of `attr`. Returns its index.
  std::size_t AddEvent(Attr attr, const std::string& name);
  Recording& AddSample(std::size_t event, Sample sample, std::uint64_t tsc);

  static constexpr PerfTime TimeOf(std::uint64_t tsc) { return {tsc / 2}; }
  [[nodiscard]] std::uint64_t IdOf(std::size_t event, std::size_t stream = 0) const {
    return session_.events[event].instances[stream].id;
  }

  [[nodiscard]] Session& session() { return session_; }
  [[nodiscard]] Batch ToBatch() const;  // All of it.
  [[nodiscard]] std::string WriteFile() const;
  [[nodiscard]] const TempDir& folder() const { return folder_; }

 private:
  std::uint64_t id_field_;
  TempDir folder_;
  Session session_;
  Bytes records_;
  std::vector<AuxChunk> chunks_;
  std::vector<std::uint64_t> offsets_ = std::vector<std::uint64_t>(kStreams);
  unsigned files_ = 0;
};

}  // namespace auxreel::test
