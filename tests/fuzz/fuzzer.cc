#include "tests/fuzz/fuzzer.h"

#include <cstdint>
#include <fstream>

#include <fmt/core.h>

// libFuzzer names these two.
// NOLINTBEGIN(readability-identifier-naming)

// With --seeds=FOLDER, which libFuzzer leaves to us, writes the seeds there first.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  constexpr std::string_view kOption = "--seeds=";
  for (const std::string_view word : std::span(*argv, static_cast<std::size_t>(*argc))) {
    if (!word.starts_with(kOption)) continue;
    int number = 0;
    for (const std::string& seed : auxreel::test::Seeds()) {
      const std::string path = fmt::format("{}/seed-{}", word.substr(kOption.size()), ++number);
      AUXREEL_CHECK(std::ofstream(path, std::ios::binary) << seed);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  auxreel::test::Fuzz(std::as_bytes(std::span(data, size)));
  return 0;
}

// NOLINTEND(readability-identifier-naming)
