#include "kernel-iface/capture/own_trace.h"

#include <gmock/gmock.h>

#include "proto/record/sideband.h"

namespace auxreel {
namespace {

using testing::ElementsAre;

constexpr std::int32_t kRecorder = 7;
constexpr std::int32_t kOther = 8;

// One CPU, on which a tick is a nanosecond and PSB segment N begins at time 100 * N.
class OwnTraceTest : public testing::Test {
 protected:
  static constexpr std::uint64_t kSegment = 32;

  static Attr TimedAttr() {
    Attr attr;
    attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU;
    attr.sample_id_all = 1;
    return attr;
  }

  void Add(const SidebandBody& body, std::int32_t pid, std::uint64_t time) {
    AppendSideband(TimedAttr(), {body, {.pid = pid, .tid = pid, .time = {time}, .cpu = 0}},
                   batch_.records);
  }

  void Switch(std::int32_t from, std::int32_t to, std::uint64_t time) {
    Add(SwitchRecord{.out = true, .cpu_wide = true}, from, time);
    Add(SwitchRecord{.out = false, .cpu_wide = true}, to, time);
  }

  // The numbers of the segments that are kept of ten, negative for one that follows a cut.
  std::vector<int> Kept() {
    Bytes trace;
    for (std::uint64_t segment = 0; segment < 10; ++segment) {
      for (int pair = 0; pair < 8; ++pair) Append(trace, AsBytes("\x02\x82"));
      const std::uint64_t tsc_packet = 0x19 | 100 * segment << 8;
      Append(trace, std::as_bytes(std::span(&tsc_packet, 1)));
      Append(trace, AsBytes("\x02\x23"));
      trace.resize((segment + 1) * kSegment);
    }
    batch_.trace.push_back({.cpu = 0, .bytes = TraceBytes(std::move(trace))});
    OwnTraceCutter(kRecorder, TimedAttr(), {.shift = 0, .mult = 1}).Cut(batch_);

    std::vector<int> kept;
    for (const AuxChunk& chunk : batch_.trace) {
      for (std::uint64_t at = 0; at < chunk.bytes.size(); at += kSegment) {
        const auto segment = static_cast<int>((chunk.offset + at) / kSegment);
        kept.push_back(at == 0 && chunk.after_loss ? -segment : segment);
      }
    }
    return kept;
  }

  Batch batch_;
};

TEST_F(OwnTraceTest, OnlySegmentsThatAreWhollyOursGo) {
  Switch(kOther, kRecorder, 150);
  Switch(kRecorder, kOther, 650);
  EXPECT_THAT(Kept(), ElementsAre(0, 1, -6, 7, 8, 9));
}

TEST_F(OwnTraceTest, AnotherTaskBetweenTwoOfOurTurnsIsKept) {
  Switch(kOther, kRecorder, 50);
  Switch(kRecorder, kOther, 420);
  Switch(kOther, kRecorder, 430);
  EXPECT_THAT(Kept(), ElementsAre(0, -4, -9));
}

TEST_F(OwnTraceTest, NothingGoesWhereTheEndOfATurnMayHaveBeenLost) {
  Switch(kOther, kRecorder, 150);
  Add(LostRecord{.count = 3}, kOther, 900);
  EXPECT_THAT(Kept(), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
}

}  // namespace
}  // namespace auxreel
