// Sums up a path that is too long to keep, so that two can be compared. Reads standard input: the
// emulator's true path with --true, else branch samples in perf format. Prints a line for each
// thread: its id, the number of branches, and a hash of their addresses and flags in order.

#include <cstdio>
#include <map>
#include <string_view>

#include "kernel-iface/emulator/true_path.h"
#include "proto/perfdata/replay.h"
#include "proto/record/sample.h"

namespace auxreel::test {
namespace {

struct Digest {
  std::uint64_t count = 0;
  std::uint64_t hash = 0;

  void Add(std::uint64_t from, std::uint64_t to, std::uint64_t flags) {
    ++count;
    for (const std::uint64_t word : {from, to, flags}) {
      hash = (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15;
    }
  }
};
using Digests = std::map<std::int32_t, Digest>;

Digests DigestTruePath() {
  Digests digests;
  std::vector<TrueBranch> buffer(4096);
  while (const std::size_t count =
             std::fread(buffer.data(), sizeof(TrueBranch), buffer.size(), stdin)) {
    for (const TrueBranch& branch : std::span(buffer).first(count)) {
      digests[branch.tid].Add(branch.from, branch.to, branch.flags);
    }
  }
  return digests;
}

Result<Digests> DigestSamples() {
  Digests digests;
  AUXREEL_ASSIGN(const auto stream, ReplaySource::Open("-"));
  std::shared_ptr<const Session> session;
  for (;;) {
    AUXREEL_ASSIGN(const auto batch, stream->Next());
    if (!batch) return digests;
    if (batch->session) session = batch->session;
    for (const Record record : Records(batch->records)) {
      if (record.type() != PERF_RECORD_SAMPLE) continue;
      const Attr& attr = session->events[session->events.FindOwner(record).value()].attr;
      AUXREEL_ASSIGN(const Sample sample, ParseSample(attr, record));
      if (sample.raw.size() < sizeof(std::uint32_t)) return Fail("a sample has no branch flags");
      digests[sample.tid].Add(sample.ip, sample.addr, Load<std::uint32_t>(sample.raw.data()));
    }
  }
}

}  // namespace
}  // namespace auxreel::test

int main(int argc, char** argv) {
  const bool true_path = argc > 1 && std::string_view(argv[1]) == "--true";
  const auto digests = true_path ? auxreel::test::DigestTruePath() : auxreel::test::DigestSamples();
  if (!digests) {
    fmt::print(stderr, "{}\n", digests.error().message);
    return 1;
  }
  for (const auto& [tid, digest] : *digests) {
    fmt::print("{} {} {:016x}\n", tid, digest.count, digest.hash);
  }
}
