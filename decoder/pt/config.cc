#include "decoder/pt/config.h"

#include <algorithm>
#include <initializer_list>

#include "base/text.h"

namespace auxreel::pt {

Errata Errata::Of(std::string_view cpu_id) {
  const auto fields = Split(cpu_id, ',');
  if (fields.size() < 3 || fields[0] != "GenuineIntel") return {};
  const std::uint64_t cpu =
      ParseUnsigned(fields[1]).value_or(0) << 8 | ParseUnsigned(fields[2]).value_or(0);
  const auto among = [&](std::initializer_list<std::uint64_t> families_and_models) {
    return std::ranges::count(families_and_models, cpu) > 0;
  };
  const bool skylake_client = among({0x64e, 0x65e, 0x68e, 0x69e, 0x6a5, 0x6a6});
  const bool server = among({0x655, 0x66a, 0x66c, 0x68f, 0x6cf, 0x6ad, 0x6ae, 0x1301});
  const bool later_client =
      among({0x666, 0x67d, 0x67e, 0x68c, 0x68d, 0x6a7, 0x6a8, 0x697, 0x69a, 0x6aa,  0x6ac,
             0x6b5, 0x6b7, 0x6ba, 0x6bd, 0x6bf, 0x6c5, 0x6c6, 0x6cc, 0x6d5, 0x1201, 0x1203});
  return {.bdm64 = among({0x63d, 0x647, 0x64f, 0x656}),
          .skd007 = skylake_client,
          .skd022 = skylake_client || server || later_client,
          .skz84 = server,
          .apl12 = among({0x65c, 0x65f}),
          .fup_after_branch = among({0x65c})};
}

std::vector<AddressFilter> ParseFilters(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace(spaced, ',', ' ');
  std::vector<AddressFilter> filters;
  std::string_view action;
  for (const std::string_view word : Split(spaced, ' ')) {
    const std::size_t at = std::min(word.find('@'), word.size());
    const auto range = Split(word.substr(0, at), '/');
    const auto start = range.size() == 2 ? ParseUnsigned(range[0]) : std::nullopt;
    if ((action == "filter" || action == "stop") && start) {
      filters.push_back({.stops = action == "stop",
                         .start = *start,
                         .size = ParseUnsigned(range[1]).value_or(0),
                         .file = std::string(word.substr(std::min(at + 1, word.size())))});
    }
    action = word;
  }
  return filters;
}

}  // namespace auxreel::pt
