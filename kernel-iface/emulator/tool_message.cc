#include "kernel-iface/emulator/tool_message.h"

#include <system_error>

#include <fmt/format.h>

#include "base/escape.h"
#include "base/text.h"

namespace auxreel::emulator {
namespace {

std::string ReasonFor(const ExecMessage& exec) {
  const std::string error = std::generic_category().message(exec.error);
  switch (exec.obstacle) {
    case kUnreadable:
      return fmt::format("it cannot be read: {}.\nRun it as a user who may read it.", error);
    case kOtherArchitecture:
      return "it is a 32-bit program, or one for another CPU.\nBuild it for x86-64.";
    case kPrivileged:
      return "it is set-user-ID or set-group-ID, or has capabilities.\nRun it as its owner.";
    case kScriptsTooDeep:
      return "its interpreters are scripts, more than 4 deep";
    case kIsEmulator:
      return "it is the emulator itself";
    case kToolUnreachable:
      return fmt::format("the emulator cannot start again through /proc: {}", error);
    default:
      return "it is neither an x86-64 program nor a script with a #! line";
  }
}

std::string ExplainInstruction(const MishapMessage& message) {
  constexpr std::uint8_t kEvex = 0x62;
  const auto& bytes = message.bytes;
  if (bytes[0] == 0x0f && (bytes[1] == 0xb9 || bytes[1] == 0xff)) return {};  // UD1 and UD0.
  return fmt::format(
      "got SIGILL for {} at {:#x} ({:02x}...), which the emulator lacks.\nBuild it for "
      "-march=x86-64-v3 or older.",
      bytes[0] == kEvex ? "an AVX-512 instruction" : "an instruction", message.ip,
      fmt::join(bytes, " "));
}

}  // namespace

Error ExplainObstacle(const ToolMessage& message) {
  const auto exec = message.As<ExecMessage>();
  const std::string program = (exec.of_interpreter != 0 ? "the interpreter " : "") +
                              TerminalText(AsText(message.After<ExecMessage>()));
  if (exec.obstacle == kCannotRun)
    return SystemFailure(exec.error, "cannot run " + program).value();
  return {fmt::format("cannot emulate {}: {}", program, ReasonFor(exec))};
}

std::string ExplainMishap(const MishapMessage& message) {
  switch (message.mishap) {
    case kUnknownInstruction:
      return ExplainInstruction(message);
    case kTooManyThreads:
      return fmt::format("was refused a thread: the emulator runs at most {} threads in a process",
                         std::size_t{kMaxThreads});
    default:
      return "mapped memory between vfork and exec, so its parent sees nothing that it wrote";
  }
}

std::string SummariseLog(std::string_view log) {
  constexpr int kLines = 3;
  std::string summary;
  int count = 0;
  for (std::string_view line : Split(log, '\n')) {
    // Most lines start with "==PID==" or "--PID--".
    if (line.starts_with("==") || line.starts_with("--")) {
      line.remove_prefix(std::min(line.size(), line.find(' ')));
    }
    line = Trim(line);
    if (line.empty()) continue;
    if (count > 0) summary += ' ';
    AppendTerminalText(summary, line);
    if (++count == kLines) break;
  }
  return summary;
}

}  // namespace auxreel::emulator
