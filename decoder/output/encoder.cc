#include "decoder/output/encoder.h"

#include <algorithm>
#include <array>

#include "decoder/output/line_encoder.h"
#include "decoder/output/perf_encoder.h"

namespace auxreel {
namespace {

constexpr std::array<std::string_view, 4> kFormatNames{"text", "jsonl", "perf", "profile"};

}  // namespace

std::optional<OutputFormat> ParseOutputFormat(std::string_view name) {
  const auto found = std::ranges::find(kFormatNames, name);
  if (found == kFormatNames.end()) return std::nullopt;
  return static_cast<OutputFormat>(found - kFormatNames.begin());
}

std::string_view NameOf(OutputFormat format) {
  return kFormatNames[static_cast<std::size_t>(format)];
}

std::unique_ptr<Encoder> MakeEncoder(const OutputOptions& options, const TaskTable& tasks,
                                     Symbolizer& symbols, ByteSink& sink) {
  if (options.format == OutputFormat::kText) return MakeTextEncoder(options, tasks, symbols, sink);
  if (options.format == OutputFormat::kJsonl)
    return MakeJsonlEncoder(options, tasks, symbols, sink);
  return MakePerfEncoder(tasks, symbols, sink);
}

}  // namespace auxreel
