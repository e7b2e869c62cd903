// Describes one recording as plain values, with a part for each consumer. The command line, the
// config and requests all fill it in through option_table.h. Any thread may hold a copy.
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
#include "recorder/flight/condition.h"
#include "recorder/options/history_spec.h"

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

// Describes a file that is a bare PT buffer, with none of perf.data's records.
struct BareSpec {
  bool raw = false;  // The file is one.
  std::vector<BareFile> images;
  std::optional<CpuModel> cpu_model;
  std::string address_filter;
};

struct DecodeSpec {
  std::optional<std::string> itrace;
  std::optional<unsigned> jobs;
  std::string symfs;
};

struct RecordingSpec {
  // The target and its events, for the source.
  CaptureSpec capture;
  std::optional<Duty> duty;
  bool emulate = false;
  BareSpec bare;

  FlightOptions flight;  // Triggers, for the flight recorder.
  DecodeSpec decode;     // For the decoder.

  HistorySpec history;  // For the daemon.

  // For an encoder or a view.
  OutputOptions output;
  EventFilter filter;

  // An option that was used though its row does not allow it to members, such as "--symfs".
  std::string admin_option;

  [[nodiscard]] bool HasTarget() const;

  // Whether it says anything about what to record, beyond what a filter could also mean.
  [[nodiscard]] bool HasWhat() const;

  // Refuses the options of kept profiles without --profile, and --profile where it cannot work.
  [[nodiscard]] Result<> CheckHistory() const;

  // Makes --event, --pid and --tid select, as they do after a recording's name or a file.
  void SelectInstead();

  // `default_letters` stand in for --itrace. Without -j, it uses the cores available, up to 8.
  [[nodiscard]] Result<DecodeOptions> ToDecodeOptions(
      std::string_view default_letters = kDefaultItrace) const;
};

// Splits `list` at its commas, except those in the brackets of a C++ name.
void AppendNames(std::string_view list, std::vector<std::string>& names);

}  // namespace auxreel
