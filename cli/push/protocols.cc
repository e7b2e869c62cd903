#include "cli/push/protocols.h"

#include <algorithm>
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

Verdict VerdictOfStatus(long status) {
  if (status >= 200 && status < 300) return Verdict::kTaken;
  if (status == 0 || status == 429 || (status >= 502 && status <= 504)) return Verdict::kRetry;
  const bool about_the_data = status == 400 || status == 409 || status == 413 || status == 422;
  return about_the_data || status >= 500 ? Verdict::kRejected : Verdict::kStop;
}

HttpRequest EncodeOtlp(StackProfile profile, const std::string& service,
                       std::size_t& unpacked_size) {
  profile.labels.try_emplace("service.name", ServiceOf(profile.labels, service));
  if (!profile.host.empty()) profile.labels.try_emplace("host.name", profile.host);
  PackedProfile packed = WriteOtlpRequest(profile);
  unpacked_size = packed.unpacked_size;
  return {.headers = {"Content-Type: application/x-protobuf", "Content-Encoding: gzip"},
          .body = std::move(packed.gzip)};
}

// The specification's "OTLP/HTTP Response": a partial success must not be sent again.
PushVerdict JudgeOtlp(const HttpReply& reply) {
  const Verdict verdict = VerdictOfStatus(reply.status);
  if (verdict != Verdict::kTaken) {
    return {verdict, reply.status == 0 ? reply.body : ReadOtlpStatus(reply.body)};
  }
  OtlpPartialSuccess partial = ReadOtlpResponse(reply.body);
  return {partial.rejected > 0 ? Verdict::kRejected : Verdict::kTaken, std::move(partial.message)};
}

// The parameter `name` reads "APP{key=value,key=value}", and has no escapes. A value that it cannot
// hold goes on every sample instead, where Pyroscope finds labels too.
HttpRequest EncodePyroscope(StackProfile profile, const std::string& service,
                            std::size_t& unpacked_size) {
  std::string name = ServiceOf(profile.labels, service);
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  if (CheckLabel("hostname", profile.host)) profile.labels.try_emplace("hostname", profile.host);
  std::string pairs;
  std::erase_if(profile.labels, [&](const auto& label) {
    const auto& [key, value] = label;
    if (value.find_first_of(",{}") != std::string::npos || Trim(value) != value) return false;
    pairs += fmt::format("{}{}={}", pairs.empty() ? "" : ",", key, value);
    return true;
  });

  // With a sample type "wall", it would file the whole profile under that kind.
  PackedProfile packed = WritePprof(profile, {.wall = false});
  unpacked_size = packed.unpacked_size;
  using std::chrono::seconds;
  const DateSpan dates = profile.coverage.dates.value_or(DateSpan());
  return {fmt::format("name={}&from={}&until={}&format=pprof",
                      PercentEncode(fmt::format("{}{{{}}}", name, pairs)),
                      std::chrono::floor<seconds>(dates.start).time_since_epoch().count(),
                      std::chrono::ceil<seconds>(dates.end).time_since_epoch().count()),
          {"Content-Type: application/octet-stream"},
          std::move(packed.gzip)};
}

// It has no rule of its own, and answers 500 while a part of it restarts.
PushVerdict JudgePyroscope(const HttpReply& reply) {
  const bool passing = reply.status == 408 || reply.status >= 500;
  const Verdict verdict = passing ? Verdict::kRetry : VerdictOfStatus(reply.status);
  return {verdict, verdict == Verdict::kTaken ? "" : reply.body};
}

class RequestSplitter {
 public:
  using Index = StackProfile::Index;

  RequestSplitter(const StackProfile& profile, const PushProtocol& protocol,
                  const std::string& service,
                  const std::function<Result<>(const HttpRequest&)>& send)
      : profile_(profile), protocol_(protocol), service_(service), send_(send) {}

  Result<> Send(const StackProfile::Event& event, std::span<const Index> nodes) {
    if (nodes.size() <= kMaxPushedStacks) {
      std::size_t size = 0;
      const HttpRequest request = protocol_.encode(Slice(event, nodes), service_, size);
      if (size <= kMaxPushedBytes || nodes.size() == 1) {
        ++sent_;
        return send_(request);
      }
    }
    const std::size_t first = std::min(nodes.size() / 2, kMaxPushedStacks);
    AUXREEL_TRY(Send(event, nodes.first(first)));
    return Send(event, nodes.subspan(first));
  }

 private:
  [[nodiscard]] StackProfile Slice(const StackProfile::Event& event,
                                   std::span<const Index> nodes) const {
    ProfileBuilder builder;
    const CopyOptions whole;
    ProfileCopier copier(profile_, builder, whole);
    StackProfile::Event& costs = builder.AddEvent(event.name, event.traced, event.unit);
    for (const Index node : nodes)
      costs.Add(copier.CopyStack(node, kMaxPushedFrames), event.costs[node]);
    StackProfile slice = std::move(builder.profile());
    slice.host = profile_.host;
    slice.labels = profile_.labels;
    if (sent_ == 0) slice.coverage = profile_.coverage;  // The losses are told once.

    // A store takes two profiles of one series and one millisecond for copies, and keeps only one.
    DateSpan dates = profile_.coverage.dates.value_or(DateSpan());
    dates.start += std::chrono::milliseconds(sent_);
    slice.coverage.SetDates({dates.start, std::max(dates.start, dates.end)});
    return slice;
  }

  const StackProfile& profile_;
  const PushProtocol& protocol_;
  const std::string& service_;
  const std::function<Result<>(const HttpRequest&)>& send_;
  int sent_ = 0;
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
  RequestSplitter splitter(profile, protocol, service, send);
  std::size_t cut = 0;
  for (const StackProfile::Event& event : profile.events) {
    std::vector<StackProfile::Index> nodes;
    for (StackProfile::Index node = 1; node < event.costs.size(); ++node) {
      if (event.costs[node].count == 0 && event.costs[node].self == 0) continue;
      nodes.push_back(node);
      cut += frames[node] > kMaxPushedFrames ? 1 : 0;
    }
    if (!nodes.empty()) AUXREEL_TRY(splitter.Send(event, nodes));
  }
  return cut;
}

}  // namespace auxreel
