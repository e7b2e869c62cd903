// The traced program can write over the memory that it shares with the recorder. These tests read
// changed copies of what /bin/true left there.

#include <unistd.h>

#include <random>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/file.h"
#include "kernel-iface/emulator/emulated_source.h"
#include "kernel-iface/emulator/shared_memory.h"
#include "proto/record/sideband.h"
#include "tests/support/process.h"

namespace auxreel::emulator {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr std::size_t kRingSize = 1 << 20;
constexpr std::size_t kRingOffset = kMemoryHeaderSize + kSlotHeaderSize;

struct EndedCommand final : EmulatorHost {
  void Stop() override {}
  std::optional<int> Check() override { return 0; }
};

struct Reading {
  std::size_t trace_size = 0;
  std::size_t gaps = 0;
  std::vector<std::string> notices;
};

class WrittenOver : public testing::Test {
 protected:
  void SetUp() override {
    const auto command = EmulatedCommand::Start(spec_, {}).value();
    // It is let go on from each pause, but its ring stays unread.
    ASSERT_TRUE(test::WaitUntil([&] {
      const __u32 paused = 0;
      EXPECT_EQ(pwrite(command->memory(), &paused, sizeof paused,
                       kMemoryHeaderSize + offsetof(SlotHeader, paused)),
                sizeof paused);
      return command->Check().has_value();
    }));
    memory_ = ReadRange(command->memory(), 0, kRingOffset + kRingSize);
    const auto slot = Load<SlotHeader>(&memory_[kMemoryHeaderSize]);
    memory_.resize(kRingOffset + slot.head - slot.ring_address);
  }

  // Whatever the memory holds, the batches must be sound.
  Reading Read(const Bytes& memory) {
    UniqueFd file = CreateSharedMemory(kRingSize).value();
    EXPECT_EQ(pwrite(file.get(), memory.data(), memory.size(), 0), memory.size());
    const auto source = ReadEmulator(spec_, std::move(file), 1, std::make_unique<EndedCommand>());
    Reading reading;
    if (!source) return reading;
    Attr attr;
    PerfTime watermark;
    while (const auto batch = (*source)->Next().value()) {
      if (batch->session) attr = batch->session->events[0].attr;
      for (const Record record : Records(batch->records)) {
        EXPECT_GE(ParseSideband(attr, record).value().id.time, watermark);
      }
      watermark = batch->records_until;
      for (const AuxChunk& chunk : batch->trace) reading.trace_size += chunk.bytes.size();
      reading.gaps += batch->gaps.size();
    }
    reading.notices = (*source)->TakeNotices();
    return reading;
  }

  const CaptureSpec spec_{.command = {"/bin/true"}, .aux_size = kRingSize};
  Bytes memory_;
};

TEST_F(WrittenOver, WhatMakesNoSenseEndsTheTraceWithAGapAndANotice) {
  const Reading whole = Read(memory_);
  EXPECT_EQ(whole.gaps, 0);
  EXPECT_THAT(whole.notices, IsEmpty());

  std::ranges::fill(std::span(memory_).last(10000), std::byte{0xff});
  const Reading cut = Read(memory_);
  EXPECT_EQ(cut.gaps, 1);
  EXPECT_THAT(cut.notices, ElementsAre(HasSubstr("written over")));
  EXPECT_GT(cut.trace_size, whole.trace_size / 2);
  EXPECT_LT(cut.trace_size, whole.trace_size);
}

TEST_F(WrittenOver, NothingThereHarmsTheRecorder) {
  std::mt19937_64 chance(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  std::size_t noticed = 0;
  for (int round = 0; round < 300; ++round) {
    Bytes memory = memory_;
    for (int change = 0; change < 4; ++change) {
      // In the headers, in the first messages, or anywhere.
      const std::size_t places[] = {4 * (chance() % 10), kMemoryHeaderSize + 4 * (chance() % 6),
                                    kRingOffset + 4 * (chance() % 100),
                                    4 * (chance() % (memory.size() / 4))};
      std::byte* word = &memory[places[std::min<std::size_t>(chance() % 16, 3)]];
      const std::uint64_t values[] = {chance(), chance() % 100,
                                      (chance() % 20) << kKindShift | chance() % 64,
                                      Load<std::uint32_t>(word) ^ (1U << (chance() % 32))};
      Store(word, static_cast<std::uint32_t>(values[chance() % 4]));
    }
    noticed += Read(memory).gaps;
  }
  EXPECT_GT(noticed, 100);
}

}  // namespace
}  // namespace auxreel::emulator
