#include "tests/oracle/true_path.h"

#include <algorithm>

#include "base/file.h"

namespace auxreel::test {
namespace {

std::string Describe(const std::vector<TrueBranch>& path, std::size_t index) {
  if (index >= path.size()) return "nothing";
  const TrueBranch& branch = path[index];
  return fmt::format("thread {}: {:x} => {:x}, flags {:#x}, {} instructions", branch.tid,
                     branch.from, branch.to, branch.flags, branch.instructions);
}

}  // namespace

Result<std::vector<TrueBranch>> ReadTruePath(const std::string& path) {
  AUXREEL_ASSIGN(const std::string bytes, ReadFile(path, std::size_t{1} << 30));
  std::vector<TrueBranch> branches(bytes.size() / sizeof(TrueBranch));
  std::ranges::copy(AsBytes(bytes).first(branches.size() * sizeof(TrueBranch)),
                    std::as_writable_bytes(std::span(branches)).begin());
  return branches;
}

std::string FirstDifference(std::vector<TrueBranch> actual, std::vector<TrueBranch> expected) {
  std::ranges::stable_sort(actual, {}, &TrueBranch::tid);
  std::ranges::stable_sort(expected, {}, &TrueBranch::tid);
  if (actual == expected) return "";
  const auto index =
      static_cast<std::size_t>(std::ranges::mismatch(actual, expected).in1 - actual.begin());
  return fmt::format("branch {} of {} is\n  {}\ninstead of\n  {}\nafter\n  {}", index,
                     expected.size(), Describe(actual, index), Describe(expected, index),
                     Describe(expected, index - 1));
}

}  // namespace auxreel::test
