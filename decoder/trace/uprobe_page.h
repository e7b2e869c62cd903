// The page that the kernel maps into a process at its first uprobe. No file holds its bytes. It
// starts with the trampoline that a function with a return probe returns to; after that come the
// slots in which displaced instructions run.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "base/bytes.h"

namespace auxreel {

inline constexpr std::string_view kUprobePageName = "[uprobes]";

// The code at an offset in the page, as far as it is the same in every process. Before Linux 6.11
// the trampoline is an INT3, whose FUP has the page's own address, so decoding it reads no code.
inline ByteSpan UprobePageCode(std::uint64_t offset) {
  using std::string_view_literals::operator""sv;
  constexpr auto kTrampoline =
      "\x50\x51\x41\x53"              // push %rax, %rcx, %r11
      "\x48\xc7\xc0\x4f\x01\x00\x00"  // mov $SYS_uretprobe, %rax
      "\x0f\x05"                      // syscall
      "\x41\x5b\x59"                  // pop %r11, %rcx
      "\xc3"sv;                       // ret
  return AsBytes(kTrampoline.substr(std::min(offset, kTrampoline.size())));
}

}  // namespace auxreel
