#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"

// Looks into the emulated program. Its addresses are also the host's, since qemu is not asked to
// move them.
namespace auxreel::emulator {

// The start of qemu's state of a CPU.
struct GuestRegisters {
  std::uint64_t rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi;

  // A cheap test that holds at the start of every signal handler, and seldom elsewhere.
  [[nodiscard]] bool PointAtSignalFrame() const { return rdx == rsp + 8 && rax == 0; }
};

// Where a signal handler will return to.
struct InterruptedState {
  std::uint64_t ip;
  GuestRegisters registers;
};
std::optional<InterruptedState> ReadSignalFrame(const GuestRegisters& in_handler);

// Reads that the program's bad pointers cannot crash.
bool ReadGuest(std::uint64_t address, std::span<std::byte> out);
std::optional<std::uint64_t> ReadGuestWord(std::uint64_t address);
std::optional<std::string> ReadGuestString(std::uint64_t address);
std::optional<std::vector<std::string>> ReadGuestStrings(std::uint64_t address);

}  // namespace auxreel::emulator
