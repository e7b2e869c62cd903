// What travels on the daemon's socket. docs/protocol.md describes it.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "proto/wire/value.h"

namespace auxreel {

inline constexpr std::uint64_t kProtocolVersion = 1;
inline constexpr std::size_t kMaxRequestBytes = 64 << 10;
inline constexpr std::chrono::seconds kRequestDeadline{5};

// `given` unless it is empty; then $AUXREEL_SOCKET; then /run/auxreel/auxreel.sock.
std::string SocketPath(const std::string& given = {});

// The errors of the protocol. They travel in Error::errnum, and are negative to differ from errnos.
enum class Refusal {
  kFailed = -1,
  kBadRequest = -2,
  kUnsupportedVersion = -3,
  kUnknownMethod = -4,
  kInvalidParameter = -5,
  kNoSuchRecording = -6,
  kNotRunning = -7,
  kAlreadyExists = -8,
  kPermissionDenied = -9,
  kBusy = -10,
  kLimitReached = -11,
  kTimeout = -12,
  kNoSuchFile = -13,
};

Failure MakeRefusal(Refusal refusal, std::string message);

template <typename... Args>
Failure Refuse(Refusal refusal, fmt::format_string<Args...> format, Args&&... args) {
  return MakeRefusal(refusal, fmt::format(format, std::forward<Args>(args)...));
}

// What any error is on the wire.
Refusal RefusalOf(const Error& error);
std::string_view NameOf(Refusal refusal);

struct Request {
  std::string method;
  Value parameters = Value::Object();
};

// Lines are written with their newline, and parsed with or without it.
std::string RequestLine(const Request& request);
Result<Request> ParseRequest(std::string_view line);
std::string ReplyLine(const Result<Value>& parameters);
Result<Value> ParseReply(std::string_view line);

// Leads each piece of a stream that was asked for with "framed":true.
struct FrameHeader {
  enum class Kind : std::uint32_t { kData, kNotice, kEnd };
  Kind kind = Kind::kData;
  std::uint32_t size = 0;
};

}  // namespace auxreel
