#include "proto/client/event.h"

#include <algorithm>

namespace auxreel {

bool Event::HasFlag(std::string_view flag) const { return std::ranges::count(flags, flag) > 0; }

Result<Event> ParseEvent(std::string_view line) {
  auto parsed = ParseJson(line);
  if (!parsed) return WithContext(parsed.error(), "a line of the stream is no event");
  const Value& object = *parsed;
  const auto id = [&](std::string_view key) {
    return static_cast<std::int32_t>(object[key].number(UINT64_MAX));
  };
  Event event{.time = object["time"].number(),
              .cpu = id("cpu"),
              .pid = id("pid"),
              .tid = id("tid"),
              .comm = object["comm"].text,
              .event = object["event"].text,
              .ip = object["ip"].number(),
              .sym = object["sym"].text,
              .dso = object["dso"].text,
              .addr = object["addr"].number(),
              .addr_sym = object["addr_sym"].text,
              .period = object["period"].number(),
              .count = object["count"].number(),
              .bytes = object["bytes"].number()};
  const std::string& type = object["type"].text;
  if (type == "sample") event.type = Event::Type::kSample;
  if (type == "gap") event.type = Event::Type::kGap;
  if (type == "end") event.type = Event::Type::kEnd;
  for (const Value& flag : object["flags"].items) event.flags.push_back(flag.text);
  const auto* const cause = std::ranges::find(kGapCauseNames, object["cause"].text);
  if (cause != kGapCauseNames.end()) {
    event.cause = static_cast<GapCause>(cause - kGapCauseNames.begin());
  }
  event.object = *std::move(parsed);
  return event;
}

}  // namespace auxreel
