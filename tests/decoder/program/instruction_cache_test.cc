#include "decoder/program/instruction_cache.h"

#include <array>
#include <random>

#include <gtest/gtest.h>

namespace auxreel {
namespace {

// A new cache can only ask Zydis.
TEST(InstructionCache, AnswersAsZydisDoesWhateverItHasSeen) {
  constexpr std::array<std::uint8_t, 24> kTelling{0x48, 0x66, 0x67, 0x0f, 0xf2, 0xf3, 0x8b, 0x81,
                                                  0xc7, 0xe8, 0xeb, 0x74, 0x84, 0xff, 0xa1, 0xb8,
                                                  0x04, 0x05, 0x25, 0x01, 0xca, 0xc5, 0xf7, 0xc8};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  InstructionCache warm;
  int decoded = 0;
  for (int i = 0; i < 100'000; ++i) {
    Bytes code(1 + random() % 15);
    for (std::byte& byte : code) {
      byte = static_cast<std::byte>(random() % 8 == 0 ? random() : kTelling[random() % 24]);
    }
    const auto mode = static_cast<ExecMode>(random() % 3);
    const auto expected = InstructionCache().Decode(code, mode);
    ASSERT_TRUE(warm.Decode(code, mode) == expected) << i;
    decoded += expected ? 1 : 0;
  }
  EXPECT_GT(decoded, 50'000);
}

}  // namespace
}  // namespace auxreel
