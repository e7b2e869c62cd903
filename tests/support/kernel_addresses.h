#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace auxreel::test {

// The addresses of the kernel that JSON Lines give away, each as "KEY=0x…". A program's own
// registers do not count, nor does what any program can see: vsyscall, and small negative numbers.
std::vector<std::string> KernelAddressesIn(std::string_view jsonl);

}  // namespace auxreel::test
