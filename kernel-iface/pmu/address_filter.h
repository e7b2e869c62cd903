// PT's address filters, from perf's syntax to the kernel's.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace auxreel {

// Where a function lies in its file.
struct FileRange {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

using SymbolLocator =
    std::function<Result<FileRange>(const std::string& file, std::string_view symbol)>;

// A range of code in which the CPU traces, or at which it stops tracing.
struct AddressFilter {
  bool stop = false;
  FileRange range;
  std::string file;  // Empty for the kernel, where the offset is an address.
};

// perf's syntax: "filter START [/ END_OR_SIZE] [@ FILE]", or "tracestop …", any number of times.
// START is a symbol, a number, or '*' for the whole file. `locate` is asked for the kernel's
// symbols with an empty file name.
Result<std::vector<AddressFilter>> ParseAddressFilters(std::string_view text,
                                                       const SymbolLocator& locate);

// The kernel's syntax.
std::string FormatAddressFilters(const std::vector<AddressFilter>& filters);

// A warning, if the kernel would accept `filter` and then never match it. Otherwise empty.
std::string WhyIgnored(const AddressFilter& filter);

}  // namespace auxreel
