#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace auxreel::test {

// An ELF core file with one segment.
std::string MakeKcore(std::uint64_t address, std::string_view content);

}  // namespace auxreel::test
