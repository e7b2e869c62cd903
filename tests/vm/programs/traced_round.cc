#include "tests/vm/programs/traced_round.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "tests/vm/standin/feed.h"

asm(R"(
  .pushsection .text
  .globl round_start, round_leaf
  .type round_start, @function
  .type round_leaf, @function
round_start:
  call round_leaf
  dec %edi
  jnz round_start
  ret
  .size round_start, . - round_start
round_leaf:
  ret
  .size round_leaf, . - round_leaf
  .popsection
)");

void RoundStart(unsigned loops) asm("round_start");

namespace auxreel::test {
namespace {

constexpr std::uint32_t kTscAt = 17;

std::vector<std::uint8_t> TraceOf(unsigned loops, std::uint64_t start) {
  std::vector<std::uint8_t> trace;
  const auto put = [&](std::initializer_list<std::uint8_t> bytes) {
    for (const std::uint8_t byte : bytes) trace.push_back(byte);
  };
  for (int i = 0; i < 8; ++i) put({0x02, 0x82});  // PSB
  put({0x19, 0, 0, 0, 0, 0, 0, 0});               // TSC, which the PMU fills in
  put({0x02, 0x23});                              // PSBEND
  put({0x99, 0x01});                              // MODE.Exec: 64 bits
  put({0x71});                                    // TIP.PGE, with six bytes of address
  for (int i = 0; i < 6; ++i) put({static_cast<std::uint8_t>(start >> 8 * i)});

  // Each loop has a compressed return and a jump. All are taken but the last jump.
  unsigned left = loops;
  for (; left > 3; left -= 3) put({0xfe});
  put({static_cast<std::uint8_t>((4U << 2 * left) - 4)});
  put({0x01});  // TIP.PGD
  return trace;
}

}  // namespace

Round RunRound(unsigned loops, std::uint32_t aux_flags) {
  static const int device = open(STANDIN_DEVICE, O_RDONLY | O_CLOEXEC);
  const auto start = reinterpret_cast<std::uint64_t>(RoundStart);
  RoundStart(loops);

  Round round{.bytes = TraceOf(loops, start)};
  StandinFeed feed{.data = reinterpret_cast<std::uint64_t>(round.bytes.data()),
                   .size = static_cast<std::uint32_t>(round.bytes.size()),
                   .tsc_at = kTscAt,
                   .ip = start,
                   .aux_flags = aux_flags};
  const int count = ioctl(device, STANDIN_FEED, &feed);
  if (count < 0 && errno != EAGAIN) {
    std::perror(STANDIN_DEVICE);
    std::exit(1);
  }
  round.traced = count >= 0;
  round.complete = count == static_cast<int>(feed.size);
  round.cpu = feed.cpu;
  round.bytes.resize(round.traced ? static_cast<std::size_t>(count) : 0);
  return round;
}

}  // namespace auxreel::test
