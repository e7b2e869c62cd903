#include <algorithm>
#include <iterator>
#include <map>

#include <fmt/format.h>

#include "base/escape.h"
#include "decoder/output/lines/formats.h"

namespace auxreel {
namespace {

void AppendLcovRecord(const std::string& path, const FileCoverage& file, std::string& text) {
  const auto out = std::back_inserter(text);
  fmt::format_to(out, "TN:\nSF:{}\n", TerminalText(path));

  std::map<std::string_view, int> namesakes;
  for (const auto& [function, calls] : file.functions) ++namesakes[function.first];
  std::size_t hit = 0;
  for (const auto& [function, calls] : file.functions) {
    const auto& [linkage_name, line] = function;
    std::string name = TerminalText(linkage_name);
    std::ranges::replace(name, ',', ';');  // A comma would end the name.
    if (namesakes[linkage_name] > 1) name += fmt::format(":{}", line);  // Readers go by the name.
    fmt::format_to(out, "FN:{},{}\nFNDA:{},{}\n", line, name, calls, name);
    hit += calls > 0 ? 1 : 0;
  }
  fmt::format_to(out, "FNF:{}\nFNH:{}\n", file.functions.size(), hit);

  hit = 0;
  for (const auto& [place, branch] : file.branches) {
    int way = 0;
    for (const std::uint64_t count : {branch.runs - branch.taken, branch.taken}) {
      fmt::format_to(out, "BRDA:{},{},{},{}\n", place.first, place.second, way++,
                     branch.runs > 0 ? std::to_string(count) : "-");
      hit += count > 0 ? 1 : 0;
    }
  }
  fmt::format_to(out, "BRF:{}\nBRH:{}\n", 2 * file.branches.size(), hit);

  hit = 0;
  for (const auto& [line, count] : file.lines) {
    fmt::format_to(out, "DA:{},{}\n", line, count);
    hit += count > 0 ? 1 : 0;
  }
  fmt::format_to(out, "LF:{}\nLH:{}\nend_of_record\n", file.lines.size(), hit);
}

}  // namespace

Result<> WriteLcov(const LineCoverage& coverage, ByteSink& sink) {
  for (const auto& [path, file] : coverage.files) {
    if (file.lines.empty()) continue;
    std::string text;
    AppendLcovRecord(path, file, text);
    AUXREEL_TRY(sink.Write(AsBytes(text)));
  }
  return {};
}

}  // namespace auxreel
