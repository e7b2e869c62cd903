#include "tests/support/kernel_addresses.h"

#include <cstdint>

#include "proto/wire/value.h"
#include "tests/support/process.h"

namespace auxreel::test {
namespace {

constexpr std::uint64_t kKernelStart = 0xffff'8000'0000'0000;
constexpr std::uint64_t kVsyscall = 0xffff'ffff'ff60'0000;

void Collect(const Value& value, std::vector<std::string>& found) {
  if (value.key == "user_regs") return;
  if (value.text.starts_with("0x") && value.number() >= kKernelStart &&
      value.number() < kVsyscall) {
    found.push_back(value.key + "=" + value.text);
  }
  for (const Value& item : value.items) Collect(item, found);
}

}  // namespace

std::vector<std::string> KernelAddressesIn(std::string_view jsonl) {
  std::vector<std::string> found;
  for (const std::string& line : Lines(jsonl)) Collect(ParseJson(line).value(), found);
  return found;
}

}  // namespace auxreel::test
