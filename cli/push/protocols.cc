#include "cli/push/protocols.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.h"
#include "decoder/output/profiles/otlp.h"
#include "decoder/profile/profile_copier.h"

namespace auxreel {
namespace {

using Verdict = PushVerdict::Kind;

std::string ServiceOf(const ProfileLabels& labels, const std::string& otherwise) {
  for (const char* key : {"service.name", "service_name", "service"}) {
    if (const auto found = labels.find(key); found != labels.end()) return found->second;
  }
  return otherwise;
}

// With '_' for all but ASCII letters, digits and `marks`.
std::string PlainName(std::string name, std::string_view marks = "") {
  const auto is_odd = [&](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) == 0 &&
           marks.find(letter) == std::string_view::npos;
  };
  std::ranges::replace_if(name, is_odd, '_');
  return name;
}

// A store adds up all that a service sends under one sample type, so only one event may be `cpu`.
// Pyroscope refuses a type with '-', and its queries split a type's name at ':'.
void NameSampleTypes(const StackProfile::Event& event, bool is_cpu, PushPart& part) {
  std::string count = event.traced ? "calls" : "samples";
  std::string cost = is_cpu ? "cpu" : "instructions";
  if (!is_cpu && !event.traced) {
    cost = PlainName(event.name);
    count = cost + "_samples";
  }
  const bool timed = event.unit == CostUnit::kNanoseconds;
  part.count = {.name = count, .unit = "count", .value = &StackProfile::Cost::count};
  part.cost = {
      .name = cost, .unit = timed ? "nanoseconds" : "count", .value = &StackProfile::Cost::self};
}

bool IsWebPage(std::string_view body) {
  const auto starts_with = [start = Trim(body)](std::string_view tag) {
    const auto lower = [](unsigned char letter) { return std::tolower(letter); };
    return std::ranges::equal(start.substr(0, tag.size()), tag, {}, lower);
  };
  return starts_with("<!doctype html") || starts_with("<html");
}

// The rules of OTLP/HTTP. The first two replies come from something in front of the store, and by
// their status alone would use up every profile.
PushVerdict JudgeStatus(const HttpReply& reply) {
  const long status = reply.status;
  const bool success = status >= 200 && status < 300;
  if (success && IsWebPage(reply.body)) {
    return {Verdict::kStop, "a web page, such as a proxy's login, and not a store's reply"};
  }
  const auto says = [&](std::string_view words) {
    return reply.body.find(words) != std::string::npos;
  };
  if (status == 400 && says("HTTP request") && says("HTTPS")) {  // As Go and nginx put it.
    return {Verdict::kStop, "this port expects TLS", "Start --to with https://"};
  }
  if (success) return {Verdict::kTaken};
  if (status == 0 || status == 429 || (status >= 502 && status <= 504)) {
    return {Verdict::kRetry, reply.body};
  }
  const bool about_the_data = status == 400 || status == 409 || status == 413 || status == 422;
  return {about_the_data || status >= 500 ? Verdict::kRejected : Verdict::kStop, reply.body};
}

PushRequest EncodeOtlp(PushPart part) {
  ProfileLabels& labels = part.profile.labels;
  labels.erase("service_name");  // Pyroscope makes it from service.name, and refuses a second.
  labels["service.name"] = part.service;
  if (!part.profile.host.empty()) labels.try_emplace("host.name", part.profile.host);
  // A viewer shows the first profile.
  PackedProfile packed = WriteOtlpRequest(part.profile, std::array{part.cost, part.count});
  return {{.headers = {"Content-Type: application/x-protobuf", "Content-Encoding: gzip"},
           .body = std::move(packed.gzip)},
          packed.unpacked_size};
}

// The specification's "OTLP/HTTP Response": a partial success must not be sent again.
PushVerdict JudgeOtlp(const HttpReply& reply) {
  PushVerdict verdict = JudgeStatus(reply);
  if (verdict.kind == Verdict::kTaken) {
    OtlpPartialSuccess partial = ReadOtlpResponse(reply.body);
    return {partial.rejected > 0 ? Verdict::kRejected : Verdict::kTaken,
            std::move(partial.message)};
  }
  if (reply.status != 0 && verdict.message == reply.body)
    verdict.message = ReadOtlpStatus(reply.body);
  if (reply.status == 404) {
    verdict.remedy =
        "Check --to. A Collector needs a pipeline `profiles`, and "
        "--feature-gates=service.profilesSupport";
  }
  return verdict;
}

// The parameter `name` reads "APP{key=value,key=value}", and has no escapes. A value that it cannot
// hold goes on every sample instead, where Pyroscope finds labels too.
PushRequest EncodePyroscope(PushPart part) {
  StackProfile& profile = part.profile;
  if (CheckLabel("hostname", profile.host)) profile.labels.try_emplace("hostname", profile.host);
  std::string pairs;
  std::erase_if(profile.labels, [&](const auto& label) {
    const auto& [key, value] = label;
    if (value.find_first_of(",{}") != std::string::npos || Trim(value) != value) return false;
    pairs += fmt::format("{}{}={}", pairs.empty() ? "" : ",", key, value);
    return true;
  });

  // A trace's wall time is left out: with that type, it would file the whole profile under it.
  PackedProfile packed = WritePprof(profile, {.types = std::array{part.count, part.cost}});
  using std::chrono::seconds;
  const DateSpan dates = profile.coverage.dates.value_or(DateSpan());
  const std::string name = fmt::format("{}{{{}}}", PlainName(part.service, "-."), pairs);
  return {{.query = fmt::format("name={}&from={}&until={}&format=pprof", PercentEncode(name),
                                std::chrono::floor<seconds>(dates.start).time_since_epoch().count(),
                                std::chrono::ceil<seconds>(dates.end).time_since_epoch().count()),
           .headers = {"Content-Type: application/octet-stream"},
           .body = std::move(packed.gzip)},
          packed.unpacked_size};
}

// It has no rule of its own, and answers 500 while a part of it restarts.
PushVerdict JudgePyroscope(const HttpReply& reply) {
  if (reply.status == 408 || reply.status >= 500) return {Verdict::kRetry, reply.body};
  return JudgeStatus(reply);
}

// Sends the events of one profile, each in as many parts as the limits need.
class RequestSplitter {
 public:
  using Index = StackProfile::Index;

  RequestSplitter(const StackProfile& profile, const PushProtocol& protocol, std::string service,
                  const std::function<Result<>(const HttpRequest&)>& send)
      : profile_(profile),
        protocol_(protocol),
        service_(std::move(service)),
        send_(send),
        cpu_(std::ranges::find(profile.events, CostUnit::kNanoseconds,
                               &StackProfile::Event::unit)) {}

  Result<> SendEvent(const StackProfile::Event& event, std::span<const Index> nodes) {
    parts_of_event_ = 0;
    return Send(event, nodes);
  }

 private:
  Result<> Send(const StackProfile::Event& event, std::span<const Index> nodes) {
    if (nodes.size() <= kMaxPushedStacks) {
      const PushRequest request = protocol_.encode(MakePart(event, nodes));
      if (request.unpacked_size <= kMaxPushedBytes || nodes.size() == 1) {
        ++parts_of_event_;
        losses_told_ = true;
        return send_(request.http);
      }
    }
    const std::size_t first = std::min(nodes.size() / 2, kMaxPushedStacks);
    AUXREEL_TRY(Send(event, nodes.first(first)));
    return Send(event, nodes.subspan(first));
  }

  [[nodiscard]] PushPart MakePart(const StackProfile::Event& event,
                                  std::span<const Index> nodes) const {
    ProfileBuilder builder;
    const CopyOptions whole;
    ProfileCopier copier(profile_, builder, whole);
    StackProfile::Event& costs = builder.AddEvent(event.name, event.traced, event.unit);
    for (const Index node : nodes)
      costs.Add(copier.CopyStack(node, kMaxPushedFrames), event.costs[node]);
    PushPart part{.profile = std::move(builder.profile()), .service = service_};
    NameSampleTypes(event, &event == std::to_address(cpu_), part);
    part.profile.host = profile_.host;
    part.profile.labels = profile_.labels;
    if (!losses_told_) part.profile.coverage = profile_.coverage;

    // A store takes two profiles of one series and one millisecond for copies, and keeps only one.
    DateSpan dates = profile_.coverage.dates.value_or(DateSpan());
    dates.start += std::chrono::milliseconds(parts_of_event_);
    part.profile.coverage.SetDates({dates.start, std::max(dates.start, dates.end)});
    return part;
  }

  const StackProfile& profile_;
  const PushProtocol& protocol_;
  const std::string service_;
  const std::function<Result<>(const HttpRequest&)>& send_;
  const std::vector<StackProfile::Event>::const_iterator cpu_;  // The first event that is a time.
  int parts_of_event_ = 0;
  bool losses_told_ = false;
};

}  // namespace

const PushProtocol& PushProtocol::Named(std::string_view name) {
  static constexpr PushProtocol kOtlp{"/v1development/profiles", {}, EncodeOtlp, JudgeOtlp};
  static constexpr PushProtocol kPyroscope{"/ingest", std::chrono::hours(1), EncodePyroscope,
                                           JudgePyroscope};
  return name == "otlp" ? kOtlp : kPyroscope;
}

Result<std::size_t> ForEachRequest(const StackProfile& profile, const PushProtocol& protocol,
                                   const std::string& service,
                                   const std::function<Result<>(const HttpRequest&)>& send) {
  std::vector<std::size_t> frames(profile.nodes.size());
  for (StackProfile::Index node = 1; node < frames.size(); ++node) {
    if (!profile.IsThread(node)) frames[node] = frames[profile.nodes[node].parent] + 1;
  }
  RequestSplitter splitter(profile, protocol, ServiceOf(profile.labels, service), send);
  std::size_t cut = 0;
  for (const StackProfile::Event& event : profile.events) {
    std::vector<StackProfile::Index> nodes;
    for (StackProfile::Index node = 1; node < event.costs.size(); ++node) {
      if (event.costs[node].count == 0 && event.costs[node].self == 0) continue;
      nodes.push_back(node);
      cut += frames[node] > kMaxPushedFrames ? 1 : 0;
    }
    if (!nodes.empty()) AUXREEL_TRY(splitter.SendEvent(event, nodes));
  }
  return cut;
}

}  // namespace auxreel
