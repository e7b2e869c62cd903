// Subscribes to a recording with the C++ library, and reads it to its end:
//
//   client_rate batches|jsonl SOCKET RECORDING [digest]
//
// Prints the count of samples, the wall and CPU seconds, and a sum over them. With `digest` the sum
// is a hash of every member, which must be the same for both kinds of stream.
#include <chrono>
#include <functional>
#include <string_view>

#include "base/hash.h"
#include "proto/client/batch_stream.h"

namespace auxreel {
namespace {

struct Tally {
  void Add(const auto& sample, std::string_view addr_dso, bool call) {
    ++samples;
    if (!digest) {
      sum += call ? sample.addr_sym.size() : sample.sym.size();
      return;
    }
    for (const std::uint64_t number : std::initializer_list<std::uint64_t>{
             sample.time, sample.ip, sample.addr, static_cast<std::uint64_t>(sample.tid), call}) {
      sum = Scatter(sum) + number;
    }
    for (const std::string_view text : std::initializer_list<std::string_view>{
             sample.event, sample.comm, sample.sym, sample.dso, sample.addr_sym, addr_dso}) {
      sum = Scatter(sum) + std::hash<std::string_view>()(text);
    }
  }

  bool digest = false;
  std::uint64_t samples = 0;
  std::uint64_t sum = 0;
};

Result<> ReadBatches(const Client& client, std::string_view recording, Tally& tally) {
  AUXREEL_ASSIGN(auto batches, BatchStream::Subscribe(client, recording));
  while (true) {
    AUXREEL_ASSIGN(const EventBatch* batch, batches.Next());
    if (batch == nullptr) return {};
    for (const NamedSample& sample : batch->samples) {
      tally.Add(sample, sample.addr_dso, sample.Has(branch_flag::kCall));
    }
  }
}

Result<> ReadLines(const Client& client, std::string_view recording, Tally& tally) {
  AUXREEL_ASSIGN(auto stream, client.Subscribe(recording));
  while (true) {
    AUXREEL_ASSIGN(const auto event, stream.Next());
    if (!event) return {};
    if (event->type != Event::Type::kSample) continue;
    tally.Add(*event, event->object["addr_dso"].text, event->HasFlag("call"));
  }
}

}  // namespace
}  // namespace auxreel

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  const auto seconds = [](clockid_t clock) {
    return std::chrono::duration<double>(auxreel::ReadClock(clock)).count();
  };
  const double start = seconds(CLOCK_MONOTONIC);
  auxreel::Tally tally{.digest = argc > 4};
  const auto read =
      std::string_view(argv[1]) == "batches" ? auxreel::ReadBatches : auxreel::ReadLines;
  if (const auto done = read(auxreel::Client(argv[2]), argv[3], tally); !done) {
    fmt::print(stderr, "{}\n", done.error().message);
    return 1;
  }
  fmt::print("{} {} {} {}\n", tally.samples, seconds(CLOCK_MONOTONIC) - start,
             seconds(CLOCK_PROCESS_CPUTIME_ID), tally.sum);
}
