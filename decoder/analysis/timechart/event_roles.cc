#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "base/text.h"
#include "decoder/analysis/timechart/builder.h"

namespace auxreel::timechart {
namespace {

using Kind = EventRole::Kind;

std::optional<Paint> ClassOf(std::string_view call) {
  constexpr auto kClasses = std::to_array<std::pair<Paint, std::string_view>>({
      {Paint::kRead, "read pread64 readv preadv preadv2"},
      {Paint::kWrite, "write pwrite64 writev pwritev pwritev2"},
      {Paint::kSync, "sync syncfs sync_file_range fsync fdatasync msync"},
      {Paint::kReceive, "recvfrom recvmsg recvmmsg"},
      {Paint::kSend, "sendto sendmsg sendmmsg"},
      {Paint::kPoll, "poll ppoll select pselect6 epoll_wait epoll_pwait epoll_pwait2"},
  });
  for (const auto& [paint, calls] : kClasses) {
    if (std::ranges::count(Split(calls, ' '), call) > 0) return paint;
  }
  return std::nullopt;
}

EventRole PowerRole(Kind kind, const Tracepoint& tracepoint) {
  const TracepointField* state = tracepoint.Field("state");
  return {.kind = kind,
          .cpu = tracepoint.Field("cpu_id"),
          .value = state != nullptr ? state : tracepoint.Field("value")};
}

EventRole CallRole(Kind kind, std::string_view call, const TracepointField* value) {
  const auto paint = ClassOf(call);
  if (!paint) return {};
  return {.kind = kind,
          .call_class = *paint,
          .returns_messages = call.ends_with("mmsg"),
          .value = value};
}

}  // namespace

EventRole RoleOf(const Tracepoint& tracepoint) {
  constexpr std::string_view kEnter = "syscalls:sys_enter_";
  constexpr std::string_view kExit = "syscalls:sys_exit_";
  const std::string_view name = tracepoint.name();
  if (name == "power:cpu_idle" || name == "power:power_start") {
    return PowerRole(Kind::kIdle, tracepoint);
  }
  if (name == "power:power_end") return PowerRole(Kind::kIdleEnd, tracepoint);
  if (name == "power:cpu_frequency" || name == "power:power_frequency") {
    return PowerRole(Kind::kFrequency, tracepoint);
  }
  if (name.starts_with(kEnter)) {
    const TracepointField* fd = tracepoint.Field("fd");
    return CallRole(Kind::kCall, name.substr(kEnter.size()),
                    fd != nullptr ? fd : tracepoint.Field("epfd"));
  }
  if (name.starts_with(kExit)) {
    return CallRole(Kind::kReturn, name.substr(kExit.size()), tracepoint.Field("ret"));
  }
  return {};
}

}  // namespace auxreel::timechart
