#include <algorithm>
#include <optional>
#include <set>
#include <span>

#include <fmt/core.h>

#include "tests/vm/support/paths.h"

namespace auxreel::test {
namespace {

using virtual_pt::kHole;
using virtual_pt::PathEntry;
using PathSpan = std::span<const PathEntry>;

std::string Around(PathSpan path, std::size_t at) {
  std::string text;
  for (std::size_t index = at - std::min<std::size_t>(at, 3); index < at + 3; ++index) {
    const char mark = index == at ? '>' : ' ';
    if (index >= path.size()) return text + fmt::format("  {} the end\n", mark);
    const PathEntry& entry = path[index];
    text += entry == kHole ? fmt::format("  {} a hole\n", mark)
                           : fmt::format("  {} {:x} => {:x}\n", mark, entry.from, entry.to);
  }
  return text;
}

std::string Parting(PathSpan decoded, std::size_t decoded_at, PathSpan truth,
                    std::size_t truth_at) {
  return fmt::format("decoded, at {} of {}:\n{}true, at {} of {}:\n{}", decoded_at, decoded.size(),
                     Around(decoded, decoded_at), truth_at, truth.size(), Around(truth, truth_at));
}

struct Match {
  std::size_t at = 0;
  std::size_t size = 0;
};

// The first of the longest starts of `piece` that `path` holds from `from` on. By Knuth, Morris and
// Pratt, because loops make a plain search quadratic.
Match FindLongest(PathSpan piece, PathSpan path, std::size_t from) {
  std::vector<std::uint32_t> border(piece.size() + 1);
  const auto extend = [&](std::uint32_t size, const PathEntry& next) {
    while (size > 0 && piece[size] != next) size = border[size];
    return piece[size] == next ? size + 1 : 0;
  };
  for (std::size_t end = 1; end < piece.size(); ++end) {
    border[end + 1] = extend(border[end], piece[end]);
  }
  Match best{from, 0};
  for (std::uint32_t size = 0; from < path.size() && best.size < piece.size();) {
    size = extend(size, path[from++]);
    if (size > best.size) best = {from - size, size};
  }
  return best;
}

Match MatchAt(PathSpan piece, PathSpan path, std::size_t at) {
  const auto parted = std::ranges::mismatch(piece, path.subspan(at)).in1;
  return {at, static_cast<std::size_t>(parted - piece.begin())};
}

// What lies between two gaps.
struct Piece {
  PathSpan branches;
  bool after_gap = false;
  bool before_gap = false;
};

// Beside a gap a decoder says that the trace ends or begins, which the CPU did not.
std::vector<Piece> PiecesOf(PathSpan decoded, bool open_ends) {
  std::vector<Piece> pieces;
  for (auto start = decoded.begin();;) {
    const auto end = std::find(start, decoded.end(), kHole);
    Piece piece{.branches = {start, end},
                .after_gap = open_ends || start != decoded.begin(),
                .before_gap = open_ends || end != decoded.end()};
    PathSpan& branches = piece.branches;
    if (piece.after_gap && !branches.empty() && branches.front().from == 0) {
      branches = branches.subspan(1);
    }
    if (piece.before_gap && !branches.empty() && branches.back().to == 0) {
      branches = branches.first(branches.size() - 1);
    }
    pieces.push_back(piece);
    if (end == decoded.end()) return pieces;
    start = end + 1;
  }
}

// A gap may stand for any stretch of the true path, so each piece takes the first place that fits.
std::string DifferenceAcrossGaps(PathSpan decoded, PathSpan truth, bool open_ends) {
  std::size_t done = 0;
  for (const auto& [branches, after_gap, before_gap] : PiecesOf(decoded, open_ends)) {
    Match match = after_gap ? FindLongest(branches, truth, done) : MatchAt(branches, truth, done);
    if (match.size == branches.size() && after_gap && !before_gap) {
      const Match at_end = MatchAt(branches, truth, truth.size() - branches.size());
      if (at_end.size == branches.size()) match = at_end;
    }
    done = match.at + match.size;
    if (match.size < branches.size() || (!before_gap && done < truth.size())) {
      const auto start = static_cast<std::size_t>(branches.data() - decoded.data());
      return Parting(decoded, start + match.size, truth, done);
    }
  }
  return "";
}

std::string Difference(PathSpan decoded, PathSpan truth) {
  const std::size_t same = MatchAt(decoded, truth, 0).size;
  if (same == decoded.size() && same == truth.size() && std::ranges::count(truth, kHole) == 0) {
    return "";
  }
  const auto hole = static_cast<std::size_t>(std::ranges::find(truth, kHole) - truth.begin());
  return Parting(decoded, std::min(same, hole), truth, std::min(same, hole));
}

template <typename Compare>
testing::AssertionResult CompareEach(const Paths& decoded, const Paths& truth, Compare compare) {
  if (CountBranches(decoded) == 0) {
    return testing::AssertionFailure()
           << "nothing was decoded, of " << CountBranches(truth) << " true branches";
  }
  std::set<std::int32_t> cpus;
  for (const auto& [cpu, path] : decoded) cpus.insert(cpu);
  for (const auto& [cpu, path] : truth) cpus.insert(cpu);
  std::string differences;
  for (const std::int32_t cpu : cpus) {
    const auto of = [&](const Paths& paths) {
      return paths.contains(cpu) ? PathSpan(paths.at(cpu)) : PathSpan();
    };
    const std::string difference = compare(of(decoded), of(truth));
    if (!difference.empty()) differences += fmt::format("\nCPU {}, {}", cpu, difference);
  }
  return differences.empty() ? testing::AssertionSuccess()
                             : testing::AssertionFailure() << differences;
}

}  // namespace

testing::AssertionResult IsWholePath(const Paths& decoded, const Paths& truth) {
  return CompareEach(decoded, truth, Difference);
}

testing::AssertionResult HasGapAtEveryHole(const Paths& decoded, const Paths& truth) {
  return CompareEach(decoded, truth, [](PathSpan ours, PathSpan theirs) {
    return DifferenceAcrossGaps(ours, theirs, /*open_ends=*/false);
  });
}

testing::AssertionResult IsPieceOfPath(const Paths& decoded, const Paths& truth) {
  return CompareEach(decoded, truth, [](PathSpan ours, PathSpan theirs) {
    return DifferenceAcrossGaps(ours, theirs, /*open_ends=*/true);
  });
}

}  // namespace auxreel::test
