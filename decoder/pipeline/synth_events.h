#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "decoder/pipeline/event_dispatcher.h"
#include "decoder/pipeline/itrace.h"
#include "decoder/pt/config.h"
#include "decoder/pt/decoded.h"

// Which events the --itrace letters call for, and how each is laid out.
namespace auxreel {

// A PT recording, as far as synthesis goes.
struct TraceRecording {
  const Session& session;
  const EventInfo& event;  // The intel_pt one.
};

// What the decoder must know and produce. With `ipc`, branches come as Steps.
pt::Config MakeDecoderConfig(const TraceRecording& recording, const Itrace& itrace, bool ipc);

// The branch flags that the letters select.
std::uint16_t SelectedBranches(const Itrace& itrace);

// The synthesized events, by their index in the EventDispatcher's Session.
struct SynthEvents {
  struct WithPayload {
    std::uint32_t step_kind;
    std::size_t event;
  };

  std::optional<std::size_t> branches;
  std::optional<std::size_t> instructions;
  std::optional<std::size_t> cycles;
  std::optional<std::size_t> transactions;
  std::optional<std::size_t> ptwrite;
  std::vector<WithPayload> leading;  // Those that precede an instruction's own, in their order.

  // Adds them to the Session, with perf's attrs and ids.
  static SynthEvents Declare(const TraceRecording& recording, const Itrace& itrace,
                             const pt::Config& config, EventDispatcher& dispatcher);
};

// The RAW payload of one of a step's kinds.
void WritePayload(std::uint32_t kind, const pt::Step& step, const pt::Config& config, Bytes& out);

}  // namespace auxreel
