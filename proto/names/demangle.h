// Turns linkage names into those that people read.
#pragma once

#include <string>
#include <string_view>

namespace auxreel {

struct DemangledName {
  std::string name;       // "ns::Parse"
  std::string signature;  // "ns::Parse(char const*)"
};

// C++ and Rust. A suffix such as "@plt" is kept, and any other name comes back as it is.
DemangledName Demangle(std::string_view linkage_name);

// Without "@GLIBC_2.2.5" or "@@GLIBC_2.34".
std::string_view WithoutVersion(std::string_view name);

}  // namespace auxreel
