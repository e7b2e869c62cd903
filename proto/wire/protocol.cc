#include "proto/wire/protocol.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/message.h"

namespace auxreel {
namespace {

constexpr std::array<std::string_view, 13> kRefusalNames{
    "Failed",          "BadRequest", "UnsupportedVersion", "UnknownMethod",    "InvalidParameter",
    "NoSuchRecording", "NotRunning", "AlreadyExists",      "PermissionDenied", "Busy",
    "LimitReached",    "Timeout",    "NoSuchFile"};

constexpr std::string_view kExample =
    R"(A request is one line, such as {"version":1,"method":"status"}.)";

}  // namespace

std::string SocketPath(const std::string& given) {
  if (!given.empty()) return given;
  const char* inherited = std::getenv("AUXREEL_SOCKET");
  return inherited != nullptr && *inherited != '\0' ? inherited : "/run/auxreel/auxreel.sock";
}

Failure MakeRefusal(Refusal refusal, std::string message) {
  const bool usage = refusal == Refusal::kInvalidParameter;
  return Failure(Error{std::move(message), usage ? ErrorKind::kUsage : ErrorKind::kFailed,
                       static_cast<int>(refusal)});
}

Refusal RefusalOf(const Error& error) {
  if (error.errnum < 0) return static_cast<Refusal>(error.errnum);
  if (error.errnum == EBUSY) return Refusal::kBusy;
  if (error.errnum == EMFILE || error.errnum == ENFILE) return Refusal::kLimitReached;
  return error.kind == ErrorKind::kUsage ? Refusal::kInvalidParameter : Refusal::kFailed;
}

std::string_view NameOf(Refusal refusal) {
  return kRefusalNames[static_cast<std::size_t>(-1 - static_cast<int>(refusal))];
}

std::string RequestLine(const Request& request) {
  return ToJson(Value::Object()
                    .Set("version", Value::Number(kProtocolVersion))
                    .Set("method", Value::Text(request.method))
                    .Set("parameters", request.parameters)) +
         '\n';
}

Result<Request> ParseRequest(std::string_view line) {
  const auto bad = [](std::string_view problem) {
    return Refuse(Refusal::kBadRequest, "the request cannot be read: {}.\n{}", problem, kExample);
  };
  const auto parsed = ParseJson(line);
  if (!parsed) return bad(parsed.error().message);
  const Value& root = *parsed;
  if (root.type != Value::Type::kObject) return bad("it is not an object");
  if (root["version"].type != Value::Type::kNumber) return bad("it has no number as its version");
  if (root["version"].number() != kProtocolVersion) {
    return Refuse(Refusal::kUnsupportedVersion,
                  "the request is of version {:.20}, and this daemon speaks version {}.",
                  root["version"].text, kProtocolVersion);
  }
  if (root["method"].type != Value::Type::kText) return bad("it names no method");
  const Value& parameters = root["parameters"];
  if (parameters.null()) return Request{root["method"].text};
  if (parameters.type != Value::Type::kObject) return bad("its parameters are not an object");
  return Request{root["method"].text, parameters};
}

std::string ReplyLine(const Result<Value>& parameters) {
  Value reply = Value::Object();
  if (parameters) {
    reply.Set("parameters", *parameters);
  } else {
    reply.Set("error", Value::Text(NameOf(RefusalOf(parameters.error()))))
        .Set("message", Value::Text(SafeMessage(parameters.error().message)));
  }
  return ToJson(reply) + '\n';
}

Result<Value> ParseReply(std::string_view line) {
  const Value reply = ParseJson(line).value_or(Value{});
  if (reply["parameters"].type == Value::Type::kObject) return reply["parameters"];
  if (reply["error"].null()) return Fail("the reply is not that of an auxreel daemon.");
  const auto* const name = std::ranges::find(kRefusalNames, reply["error"].text);
  const auto index = name == kRefusalNames.end() ? 0 : name - kRefusalNames.begin();
  return MakeRefusal(static_cast<Refusal>(-1 - index), reply["message"].text);
}

}  // namespace auxreel
