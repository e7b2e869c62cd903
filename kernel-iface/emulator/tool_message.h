// One message of the tool, copied out of the ring, and the words that a user gets for its troubles.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/result.h"
#include "kernel-iface/emulator/tool_abi.h"

namespace auxreel::emulator {

struct ToolMessage {
  // Fields that the message is too short for are zero.
  template <typename Body>
  [[nodiscard]] Body As() const {
    Body body{};
    std::ranges::copy(bytes.first(std::min(bytes.size(), sizeof body)),
                      reinterpret_cast<std::byte*>(&body));
    return body;
  }

  template <typename Body>
  [[nodiscard]] ByteSpan After() const {
    return bytes.subspan(std::min(bytes.size(), sizeof(Body)));
  }

  unsigned kind = 0;
  ByteSpan bytes;
};

// Of a kExec or kRefusal: why the program does not run under the emulator, and the remedy.
Error ExplainObstacle(const ToolMessage& message);

// Empty if it is the program's own doing, as an instruction that is meant to be invalid.
std::string ExplainMishap(const MishapMessage& message);

// The gist of what Valgrind's core has logged, on one line.
std::string SummariseLog(std::string_view log);

}  // namespace auxreel::emulator
