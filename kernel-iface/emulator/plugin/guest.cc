#include "kernel-iface/emulator/plugin/guest.h"

#include <sys/ucontext.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <unistd.h>

#include <array>
#include <utility>

namespace auxreel::emulator {

std::optional<InterruptedState> ReadSignalFrame(const GuestRegisters& in_handler) {
  std::array<std::uint64_t, NGREG> saved{};
  if (!ReadGuest(in_handler.rdx + offsetof(ucontext_t, uc_mcontext),
                 std::as_writable_bytes(std::span(saved)))) {
    return std::nullopt;
  }
  return InterruptedState{
      saved[REG_RIP],
      {.rax = saved[REG_RAX], .rdx = saved[REG_RDX], .rsp = saved[REG_RSP], .rdi = saved[REG_RDI]}};
}

bool ReadGuest(std::uint64_t address, std::span<std::byte> out) {
  const iovec to{out.data(), out.size()};
  const iovec from{reinterpret_cast<void*>(address), out.size()};
  return std::cmp_equal(process_vm_readv(gettid(), &to, 1, &from, 1, 0), out.size());
}

std::optional<std::uint64_t> ReadGuestWord(std::uint64_t address) {
  std::uint64_t word = 0;
  if (!ReadGuest(address, std::as_writable_bytes(std::span(&word, 1)))) return std::nullopt;
  return word;
}

std::optional<std::string> ReadGuestString(std::uint64_t address) {
  std::string text;
  std::array<std::byte, PAGE_SIZE> buffer{};
  for (;;) {
    const std::uint64_t at = address + text.size();
    const auto rest_of_page = std::span(buffer).subspan(at % PAGE_SIZE);
    if (!ReadGuest(at, rest_of_page)) return std::nullopt;
    const std::size_t length = AsText(rest_of_page).find('\0');
    text += AsText(rest_of_page).substr(0, length);
    if (length != std::string::npos) return text;
  }
}

std::optional<std::vector<std::string>> ReadGuestStrings(std::uint64_t address) {
  std::vector<std::string> strings;
  for (; address != 0; address += sizeof address) {
    const auto pointer = ReadGuestWord(address);
    if (pointer == 0U) break;
    auto text = pointer ? ReadGuestString(*pointer) : std::nullopt;
    if (!text) return std::nullopt;
    strings.push_back(*std::move(text));
  }
  return strings;
}

}  // namespace auxreel::emulator
