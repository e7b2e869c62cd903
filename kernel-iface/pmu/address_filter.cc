#include "kernel-iface/pmu/address_filter.h"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

#include "base/text.h"

namespace auxreel {
namespace {

constexpr std::string_view kSeparators = " \t\r\n,";

struct FilterSyntax {
  std::string_view action;
  std::string_view start;
  std::string_view end;
  std::string_view file;
};

void SkipSeparators(std::string_view& rest) {
  rest.remove_prefix(std::min(rest.find_first_not_of(kSeparators), rest.size()));
}

std::string_view TakeWord(std::string_view& rest, std::string_view ends) {
  const std::string_view word =
      rest.substr(0, std::min(rest.find_first_of(kSeparators), rest.find_first_of(ends)));
  rest.remove_prefix(word.size());
  SkipSeparators(rest);
  return word;
}

// The word after `mark`, if `mark` comes next.
std::string_view TakeAfter(char mark, std::string_view& rest, std::string_view ends) {
  if (!rest.starts_with(mark)) return {};
  rest.remove_prefix(1);
  SkipSeparators(rest);
  return TakeWord(rest, ends);
}

Result<FileRange> Locate(const std::string& file, std::string_view symbol,
                         const SymbolLocator& locate) {
  if (const auto number = ParseUnsigned(symbol)) return FileRange{.offset = *number};
  if (symbol == "*") {
    struct stat status{};
    if (stat(file.c_str(), &status) != 0) {
      return Fail(ErrorKind::kUsage, "'*' stands for a whole file.\nWrite: filter * @ FILE");
    }
    return FileRange{.size = static_cast<std::uint64_t>(status.st_size)};
  }
  return locate(file, symbol);
}

Result<AddressFilter> Resolve(const FilterSyntax& syntax, const SymbolLocator& locate) {
  AddressFilter filter{.stop = syntax.action != "filter"};
  if (!syntax.file.empty()) {
    std::array<char, PATH_MAX> path{};
    if (realpath(std::string(syntax.file).c_str(), path.data()) == nullptr) {
      return FailErrno("cannot filter on {}", syntax.file);
    }
    filter.file = path.data();
    if (filter.file.find_first_of(kSeparators) != std::string::npos) {
      return Fail(
          "the kernel cannot read a filter on '{}', for the space or comma in its path.\n"
          "Name a hard link to it.",
          filter.file);
    }
  }
  AUXREEL_ASSIGN(filter.range, Locate(filter.file, syntax.start, locate));
  if (const auto size = ParseUnsigned(syntax.end)) {
    filter.range.size = *size;
  } else if (!syntax.end.empty()) {
    AUXREEL_ASSIGN(const FileRange last, Locate(filter.file, syntax.end, locate));
    if (last.offset < filter.range.offset) {
      return Fail(ErrorKind::kUsage, "'{}' lies before '{}'.\nSwap them.", syntax.end,
                  syntax.start);
    }
    filter.range.size = last.offset + last.size - filter.range.offset;
  }
  if (filter.range.size > 0) return filter;
  return Fail(ErrorKind::kUsage, "the filter on '{0}' has no size.\nGive one: {1} {0} / 0x100",
              syntax.start, syntax.action);
}

}  // namespace

Result<std::vector<AddressFilter>> ParseAddressFilters(std::string_view text,
                                                       const SymbolLocator& locate) {
  std::vector<AddressFilter> filters;
  std::string_view rest = text;
  SkipSeparators(rest);
  do {
    const FilterSyntax syntax{.action = TakeWord(rest, "/@"),
                              .start = TakeWord(rest, "/@"),
                              .end = TakeAfter('/', rest, "@"),
                              .file = TakeAfter('@', rest, "")};
    if (syntax.action == "start") {
      return Fail(ErrorKind::kUsage,
                  "Intel PT has no 'start' filter.\nUse 'filter' or 'tracestop'.");
    }
    if ((syntax.action != "filter" && syntax.action != "stop" && syntax.action != "tracestop") ||
        syntax.start.empty()) {
      return Fail(
          ErrorKind::kUsage,
          "cannot read the address filter '{}'.\n"
          "Write it like 'filter main @ /usr/bin/x' or 'tracestop 0x1200 / 0x40 @ /usr/bin/x'.",
          text);
    }
    AUXREEL_ASSIGN(filters.emplace_back(), Resolve(syntax, locate));
  } while (!rest.empty());
  return filters;
}

std::string FormatAddressFilters(const std::vector<AddressFilter>& filters) {
  std::string text;
  for (const AddressFilter& filter : filters) {
    text += fmt::format("{}{} {:#x}/{:#x}{}{}", text.empty() ? "" : ",",
                        filter.stop ? "stop" : "filter", filter.range.offset, filter.range.size,
                        filter.file.empty() ? "" : "@", filter.file);
  }
  return text;
}

std::string WhyIgnored(const AddressFilter& filter) {
  if (struct statfs system{};
      statfs(filter.file.c_str(), &system) == 0 && system.f_type == OVERLAYFS_SUPER_MAGIC) {
    return fmt::format(
        "{} is on an overlay file system, where the kernel may accept an address filter and never "
        "match it. If the trace is empty, run the program from a volume or a tmpfs.",
        filter.file);
  }
  if (struct stat status{}; stat(filter.file.c_str(), &status) == 0 &&
                            filter.range.offset >= static_cast<std::uint64_t>(status.st_size)) {
    return fmt::format(
        "the filter at {:#x} lies past the end of {}, and will never match: a number is an offset "
        "in the file, not an address.",
        filter.range.offset, filter.file);
  }
  return {};
}

}  // namespace auxreel
