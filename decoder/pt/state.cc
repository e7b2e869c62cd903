#include "decoder/pt/state.h"

#include <algorithm>

namespace auxreel::pt {

void ReturnStack::Push(std::uint64_t address) {
  if (depth == kCapacity) {
    depth /= 2;
    std::copy_n(addresses.begin() + depth, depth, addresses.begin());
  }
  addresses[depth++] = address;
}

std::optional<std::uint64_t> ReturnStack::Pop() {
  return depth == 0 ? std::nullopt : std::optional(addresses[--depth]);
}

bool ReturnStack::operator==(const ReturnStack& other) const {
  return depth == other.depth &&
         std::equal(addresses.begin(), addresses.begin() + depth, other.addresses.begin());
}

void State::Restart(const Config& config, Tsc reference) {
  position = {
      .parser = {.cyc_may_be_cut = config.errata.skd007, .tma_may_be_junk = config.errata.skz84}};
  position.tells_interrupts = config.has_event_trace && !config.bare;
  returns.depth = 0;
  held = {};
  skipped = 0;
  clock.Restart(reference);
  period.OnTracingOff();
}

bool State::EquivalentTo(const State& other, const Config& config) const {
  const bool nothing_held = held.event_data.empty() && held.pebs.empty() &&
                            other.held.event_data.empty() && other.held.pebs.empty() &&
                            position.awaiting_fup == 0 && position.parser.item_size == 0;
  const bool same_estimates =
      retired - retired_at_clock == other.retired - other.retired_at_clock &&
      retired - retired_at_settled == other.retired - other.retired_at_settled;
  return offset == other.offset && position == other.position && returns == other.returns &&
         nothing_held && clock.EquivalentTo(other.clock, config) && settled == other.settled &&
         shown == other.shown && shown_ratio == other.shown_ratio && thread == other.thread &&
         (same_estimates || !config.time);
}

bool Splittable(const Config& config) {
  return config.instruction_period == 0 && config.tick_period == 0 && !config.count_cycles &&
         config.switch_address == 0 && config.quick == 0 && !config.log;
}

}  // namespace auxreel::pt
