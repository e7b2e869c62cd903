// Prints the millions of branches that each encoder writes in a second of CPU time, with no decoder
// before it and no output after it.
#include <ctime>
#include <random>

#include "decoder/output/encoder.h"
#include "tests/support/stage.h"

namespace auxreel {
namespace {

class NullSink final : public ByteSink {
 public:
  Result<> Write(ByteSpan /*bytes*/) override { return {}; }
};

double MeasureRate(OutputFormat format) {
  std::vector<std::string> names(200);
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = fmt::format("function_number_{}", i);
  test::Stage stage(names);

  // A run as the decoder hands them over: a time lasts for many branches.
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  const auto place = [&] { return stage.At(names[random() % names.size()], random() % 8); };
  std::vector<Branch> branches(512);
  for (std::size_t i = 0; i < branches.size(); ++i) {
    branches[i] = {place(), place(), branch_flag::kBranch, 2, 5, {1'000'000'000 + i / 64}};
  }

  NullSink sink;
  const auto encoder = MakeEncoder({format}, stage.tasks, stage.symbols, sink);
  encoder->OnSession(stage.session);
  const std::clock_t start = std::clock();
  double count = 0;
  while (std::clock() - start < CLOCKS_PER_SEC / 2) {
    for (int i = 0; i < 1000; ++i) {
      encoder->OnBranches(
          {test::Stage::kBranches, 0, test::Stage::kPid, test::Stage::kPid, branches});
    }
    count += 1000 * static_cast<double>(branches.size());
  }
  return count / 1e6 / (static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
}

}  // namespace
}  // namespace auxreel

int main() {
  using enum auxreel::OutputFormat;
  for (const auto format : {kPerf, kText, kJsonl}) {
    fmt::print("{} {:.1f}\n", NameOf(format), auxreel::MeasureRate(format));
  }
}
