// What differs between the stores: how a profile becomes requests, and what a reply means. Keeps no
// state.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "cli/push/http.h"
#include "decoder/output/profiles/pprof.h"
#include "decoder/profile/stack_profile.h"

namespace auxreel {

// What to do after a reply.
struct PushVerdict {
  enum class Kind {
    kTaken,
    kRetry,
    kRejected,  // The store will never take this request, and may take the next.
    kStop,      // It will take none until someone mends the settings.
  };

  Kind kind = Kind::kTaken;
  std::string message;  // The store's own words, which are untrusted.
  std::string_view remedy = "Check --to, --protocol and the credentials in --header-file";
};

// What one request holds: the stacks of one event, or some of them.
struct PushPart {
  StackProfile profile;
  std::string service;
  SampleType count;
  SampleType cost;
};

struct PushRequest {
  HttpRequest http;
  std::size_t unpacked_size = 0;
};

struct PushProtocol {
  static const PushProtocol& Named(std::string_view name);

  std::string_view usual_path;
  std::optional<std::chrono::nanoseconds> max_age;  // Of what the store takes by default.

  PushRequest (*encode)(PushPart part);
  PushVerdict (*judge)(const HttpReply& reply);
};

// Pyroscope's default limits. They hold for both protocols, since it takes both.
inline constexpr std::size_t kMaxPushedStacks = 16'000;
inline constexpr std::size_t kMaxPushedFrames = 1000;
inline constexpr std::size_t kMaxPushedBytes = 4 << 20;

// Gives `send` the requests for one profile: one for each event, or more where the limits need it.
// `service` stands in if no label names the service. Returns how many stacks had to be cut.
Result<std::size_t> ForEachRequest(const StackProfile& profile, const PushProtocol& protocol,
                                   const std::string& service,
                                   const std::function<Result<>(const HttpRequest&)>& send);

}  // namespace auxreel
