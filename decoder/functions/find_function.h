// From a function's name to its place in a file, for address filters and triggers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace auxreel {

struct ElfSymbols;

// Where a function lies in an ELF file.
struct ElfFunction {
  std::string signature;
  std::uint64_t address = 0;      // As linked.
  std::uint64_t file_offset = 0;  // What uprobes and address filters take.
  std::uint64_t size = 0;
  bool indirect = false;  // An IFUNC: this is the resolver, which runs once, at load time.
};

// The functions called `name` (see IsNamed) in the file or in its debug file, by address. Overloads
// and static functions give several. Where there is none, the error suggests a near name.
Result<std::vector<ElfFunction>> FindFunctions(const std::string& path, std::string_view name);

// The same among symbols that have been read. Messages call their file `path`.
Result<std::vector<ElfFunction>> FindFunctions(const ElfSymbols& symbols, const std::string& path,
                                               std::string_view name);

// The same, with the versions of a C function that the compiler has made for some of its callers,
// such as "parse.constprop.0". Those of a C++ function have its name anyway.
Result<std::vector<ElfFunction>> FindFunctionsAndClones(const ElfSymbols& symbols,
                                                        const std::string& path,
                                                        std::string_view name);

// The same as the first, and an error that lists the candidates if there is more than one. "NAME#2"
// picks one.
Result<ElfFunction> FindFunction(const std::string& path, std::string_view name);

}  // namespace auxreel
