#include <algorithm>
#include <stdexcept>

#include "base/text.h"
#include "tests/support/process.h"
#include "tests/vm/support/paths.h"

namespace auxreel::test {
namespace {

using virtual_pt::Ask;
using virtual_pt::PathEntry;
using virtual_pt::Request;

Paths FetchTruePath(bool by_cpu) {
  const std::uint64_t size = Ask(Request::kPathSize).value;
  if (size == virtual_pt::kPathTooLong) throw std::runtime_error("the true path is too long");
  constexpr std::uint64_t kAtOnce = 1 << 14;
  Paths paths;
  Path* path = nullptr;
  Path piece;
  for (std::uint64_t first = 0; first < size; first += kAtOnce) {
    do {  // QEMU cannot write to a page that is not there, so each is touched first.
      piece.assign(std::min(kAtOnce, size - first), {});
    } while (
        Ask(Request::kReadPath, first, piece.size(), reinterpret_cast<std::uint64_t>(piece.data()))
            .value == 0);
    for (const PathEntry& entry : piece) {
      if (entry.from == virtual_pt::kCpuMark) {
        path = &paths[by_cpu ? static_cast<std::int32_t>(entry.to) : kAnyCpu];
      } else {
        path->push_back(entry);
      }
    }
  }
  return paths;
}

}  // namespace

void ResetTruePath() { Ask(Request::kResetPath); }

Paths TruePaths() { return FetchTruePath(true); }

Paths TruePathAcrossCpus() { return FetchTruePath(false); }

std::uint64_t WorkloadFunction(std::string_view name) {
  static const std::vector<std::string> lines = Lines(Must("/vm/bin/workload functions").out);
  for (const std::string& line : lines) {
    const auto words = Split(line, ' ');
    if (words.at(0) == name) return ParseUnsigned(words.at(1)).value();
  }
  throw std::runtime_error("the workload has no function " + std::string(name));
}

std::size_t CountBranches(const Paths& paths) {
  std::size_t count = 0;
  for (const auto& [key, path] : paths) {
    count += path.size() - static_cast<std::size_t>(std::ranges::count(path, virtual_pt::kHole));
  }
  return count;
}

// Not where tracing begins, as after an interrupt at that address.
std::size_t CountBranchesTo(std::uint64_t address, const Path& path) {
  return static_cast<std::size_t>(std::ranges::count_if(path, [&](const PathEntry& entry) {
    return entry.to == address && entry.from != 0 && entry.from >> 63 == address >> 63;
  }));
}

std::size_t CountBranchesTo(std::uint64_t address, const Paths& paths) {
  std::size_t count = 0;
  for (const auto& [key, path] : paths) count += CountBranchesTo(address, path);
  return count;
}

}  // namespace auxreel::test
