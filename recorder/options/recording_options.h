#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "decoder/output/encoder.h"
#include "decoder/pipeline/filter.h"
#include "decoder/pipeline/pipeline.h"
#include "proto/event/capture_spec.h"
#include "proto/event/session.h"
#include "proto/wire/value.h"
#include "recorder/flight/condition.h"
#include "recorder/options/arguments.h"

namespace auxreel {

// Records for `on` at the start of every `period`.
struct Duty {
  std::chrono::nanoseconds on{};
  std::chrono::nanoseconds period{};
  bool operator==(const Duty&) const = default;
};

struct CpuModel {
  unsigned family = 0;
  unsigned model = 0;
  unsigned stepping = 0;
};

struct BareFile {
  std::string path;
  std::uint64_t address = 0;
};

// All that the options which commands, the config and requests share can say.
struct RecordingOptions {
  // WHAT.
  CaptureSpec capture;
  std::optional<Duty> duty;
  bool emulate = false;
  FlightOptions flight;

  // DECODE.
  std::optional<std::string> itrace;
  std::optional<unsigned> jobs;
  std::string symfs;
  OutputOptions output;

  // A bare PT buffer.
  bool raw = false;
  std::vector<BareFile> images;
  std::optional<CpuModel> cpu_model;
  std::string address_filter;

  EventFilter filter;

  // The options that were set, in the form of a request's parameters.
  Value given = Value::Object();

  [[nodiscard]] bool HasTarget() const;

  // Whether anything of WHAT was given, beyond what FILTER shares with it.
  [[nodiscard]] bool HasWhat() const;

  // Makes --event, --pid and --tid select, as they do after a recording's name or a file.
  void SelectInstead();

  // `default_letters` stand in for --itrace. Without -j, it uses the cores available, up to 8.
  [[nodiscard]] Result<DecodeOptions> ToDecodeOptions(
      std::string_view default_letters = kDefaultItrace) const;
};

// Sets of options. With kFilter and without kWhat, --event, --pid and --tid go to the filter.
namespace option_set {
inline constexpr unsigned kWhat = 1 << 0;
inline constexpr unsigned kEmulate = 1 << 1;
inline constexpr unsigned kItrace = 1 << 2;
inline constexpr unsigned kJobs = 1 << 3;
inline constexpr unsigned kSymfs = 1 << 4;
inline constexpr unsigned kOutput = 1
                                    << 5;  // --format text|jsonl|perf, and what the first two show.
inline constexpr unsigned kBare = 1 << 6;  // --raw, --image, --cpu-model
inline constexpr unsigned kFilter = 1 << 7;
inline constexpr unsigned kTriggers = 1 << 8;  // --when and what goes with it.
inline constexpr unsigned kDecode = kItrace | kJobs | kSymfs;
}  // namespace option_set

void DeclareOptions(Arguments& arguments, RecordingOptions& options, unsigned sets);

}  // namespace auxreel
