#include "cli/views/streamed_profile.h"

#include <algorithm>
#include <utility>

#include "decoder/profile/arrange.h"

namespace auxreel {
namespace {

// As Routines names code that has no symbol: "[libz.so.1]", "libz.so.1+0x3a40", "0x7f3a40".
bool IsSymbolName(std::string_view name) {
  return !name.starts_with('[') && !name.starts_with("0x") &&
         name.find("+0x") == std::string_view::npos;
}

}  // namespace

Value ProfileParameters(const EventFilter& filter, Weight weight,
                        std::chrono::nanoseconds interval) {
  const auto numbers = [](const std::vector<std::int32_t>& ids) {
    Value list = Value::List();
    for (const std::int32_t id : ids)
      list.items.push_back(Value::Number(static_cast<std::uint64_t>(id)));
    return list;
  };
  return Value::Object()
      .Set("format", Value::Text("profile"))
      .Set("interval", Value::Text(fmt::format("{}ns", interval.count())))
      .Set("cost", Value::Text(NameOfWeight(weight)))
      .Set("event", Value::Texts(filter.events))
      .Set("pid", numbers(filter.pids))
      .Set("tid", numbers(filter.tids))
      .Set("comm", Value::Texts(filter.comms))
      .Set("dso", Value::Texts(filter.dsos))
      .Set("symbol", Value::Texts(filter.symbols));
}

void StreamedProfile::Add(const Value& line) {
  coverage_.Add(ParseCoverage(line["coverage"]));
  Coverage coverage = coverage_.Total();

  const std::vector<Value>& events = line["events"].items;
  // It keeps to one event, which is the trace once there is one.
  const bool traced = coverage.trace.branches > 0;
  if (traced || (shown_.empty() && !events.empty()))
    shown_ = traced ? "trace" : events.front()["event"].text;
  const auto found =
      std::ranges::find_if(events, [&](const Value& each) { return each["event"].text == shown_; });
  const bool any = found != events.end();
  Profile profile{.traced = traced};
  std::vector<RoutineCost> costs;
  if (any) {
    const Value& event = *found;
    profile.event = event["event"].text;
    profile.total = event["total"].number();
    if (event["unit"].text == "ns") profile.unit = CostUnit::kNanoseconds;
    if (event["unit"].text == "instructions") profile.unit = CostUnit::kInstructions;
    for (const Value& row : event["functions"].items) {
      const std::string& name = row["name"].text;
      costs.push_back({&routines_.Get(name, row["dso"].text, IsSymbolName(name)),
                       row["self"].number(), row["total"].number(),
                       row[profile.count_name()].number()});
    }
  }

  const std::lock_guard lock(mutex_);
  if (any) {
    picture_.recent.Add(profile, costs);
    picture_.whole.Add(profile, costs);
  }
  picture_.coverage = std::move(coverage);
  picture_.other_events |= events.size() > (any ? 1U : 0U);
}

Result<> StreamedProfile::Read(Stream& stream, const std::function<void()>& on_interval) {
  std::string text;
  while (true) {
    AUXREEL_ASSIGN(const ByteSpan bytes, stream.Read());
    if (bytes.empty()) return {};
    std::size_t searched = text.size();
    text += AsText(bytes);
    for (std::size_t end = 0; (end = text.find('\n', searched)) != std::string::npos;
         searched = 0) {
      AUXREEL_ASSIGN(const Value line, ParseJson(std::string_view(text).substr(0, end)));
      text.erase(0, end + 1);
      Add(line);
      if (line["type"].text == "profile") on_interval();
    }
  }
}

LiveProfile::Picture StreamedProfile::TakePicture() {
  const std::lock_guard lock(mutex_);
  return {std::exchange(picture_.recent, {}), picture_.whole, picture_.coverage,
          picture_.other_events};
}

}  // namespace auxreel
