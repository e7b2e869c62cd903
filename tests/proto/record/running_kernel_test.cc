// The running kernel is the reference for the layout of records.
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <set>
#include <thread>

#include <gtest/gtest.h>

#include "base/unique_fd.h"
#include "proto/record/read_values.h"
#include "proto/record/sample.h"
#include "proto/record/sideband.h"

namespace auxreel {
namespace {

constexpr std::size_t kPage = 4096;
constexpr std::size_t kFaults = 8;

Attr PageFaults(std::uint64_t sample_type, std::uint64_t read_format = 0) {
  Attr attr;
  attr.type = PERF_TYPE_SOFTWARE;
  attr.config = PERF_COUNT_SW_PAGE_FAULTS;
  attr.sample_period = 1;
  attr.sample_type = sample_type;
  attr.read_format = read_format;
  attr.disabled = attr.exclude_kernel = attr.exclude_hv = attr.sample_id_all = 1;
  if (attr.Has(PERF_SAMPLE_REGS_USER)) attr.sample_regs_user = 0x1c1;  // ax, bp, sp and ip.
  if (attr.Has(PERF_SAMPLE_REGS_INTR)) attr.sample_regs_intr = 0x103;
  if (attr.Has(PERF_SAMPLE_STACK_USER)) attr.sample_stack_user = 512;
  if (attr.Has(PERF_SAMPLE_BRANCH_STACK)) attr.branch_sample_type = PERF_SAMPLE_BRANCH_ANY;
  return attr;
}

UniqueFd Open(Attr attr, int leader = -1) {
  return UniqueFd(static_cast<int>(syscall(SYS_perf_event_open, &attr, 0, -1, leader, 0)));
}

// What the kernel writes while this thread does `work`.
Bytes RecordWhile(const Attr& attr, const auto& work) {
  constexpr std::size_t kSize = 65 * kPage;
  const UniqueFd event = Open(attr);
  Attr counter = PageFaults(0);
  counter.sample_period = counter.disabled = 0;
  const UniqueFd member = Open(counter, event.get());
  void* ring = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_SHARED, event.get(), 0);
  if (ring == MAP_FAILED) return {};
  ioctl(event.get(), PERF_EVENT_IOC_ENABLE, 0);
  work();
  ioctl(event.get(), PERF_EVENT_IOC_DISABLE, 0);
  const auto* data = static_cast<const std::byte*>(ring) + kPage;
  Bytes records(data, data + static_cast<perf_event_mmap_page*>(ring)->data_head);
  munmap(ring, kSize);
  return records;
}

void ExpectSamplesWriteBack(const Attr& attr) {
  SCOPED_TRACE(testing::Message() << std::hex << attr.sample_type << " " << attr.read_format);
  auto* pages = static_cast<volatile char*>(
      mmap(nullptr, kFaults * kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  const Bytes records = RecordWhile(attr, [&] {
    for (std::size_t i = 0; i < kFaults; ++i) pages[i * kPage] = 1;
  });
  std::size_t count = 0;
  std::set<std::uint64_t> addresses;
  for (const Record record : Records(records)) {
    if (record.type() != PERF_RECORD_SAMPLE) continue;
    ++count;
    const Sample sample = ParseSample(attr, record).value();
    Bytes written;
    AppendSample(attr, sample, written);
    ASSERT_EQ(AsText(written), AsText(record.bytes()));

    // A mistake that both directions share would get past that.
    addresses.insert(sample.addr);
    EXPECT_EQ(sample.tid, attr.Has(PERF_SAMPLE_TID) ? gettid() : -1);
    EXPECT_EQ(sample.period, 1);
    EXPECT_EQ(sample.code_page_size % kPage, 0);
    EXPECT_EQ(sample.code_page_size != 0, attr.Has(PERF_SAMPLE_CODE_PAGE_SIZE));
    EXPECT_EQ(sample.data_src != 0, attr.Has(PERF_SAMPLE_DATA_SRC));
    if (attr.Has(PERF_SAMPLE_IP) && attr.Has(PERF_SAMPLE_REGS_USER)) {
      EXPECT_EQ(sample.user_regs.values.back(), sample.ip);
    }
    if (attr.Has(PERF_SAMPLE_READ)) {
      const ReadValues counters(attr.read_format, sample.read);
      ASSERT_EQ(counters.size(), (attr.read_format & PERF_FORMAT_GROUP) != 0 ? 2 : 1);
      EXPECT_EQ(counters[0].value, count);
      EXPECT_EQ(counters[0].id, (attr.read_format & PERF_FORMAT_ID) != 0 ? sample.id : 0);
    }
  }
  EXPECT_GE(count, kFaults);
  EXPECT_EQ(addresses.contains(reinterpret_cast<std::uint64_t>(pages)), attr.Has(PERF_SAMPLE_ADDR));
  munmap(const_cast<char*>(pages), kFaults * kPage);
}

class RunningKernel : public testing::Test {
  void SetUp() override {
    if (!Open(PageFaults(0))) GTEST_SKIP() << "this user may not open perf events";
  }
};

TEST_F(RunningKernel, SamplesWithEveryAcceptedFieldWriteBackToTheSameBytes) {
  std::uint64_t accepted = 0;
  for (int bit = 0; bit < 64; ++bit) {
    const Attr attr = PageFaults(std::uint64_t{1} << bit);
    if (!Open(attr)) continue;
    accepted |= attr.sample_type;
    ExpectSamplesWriteBack(attr);
  }
  RecordProperty("accepted", fmt::format("{:#x}", accepted));
  ASSERT_GE(std::popcount(accepted), 20);

  // The two kinds of weight exclude each other.
  ExpectSamplesWriteBack(PageFaults(accepted & ~PERF_SAMPLE_WEIGHT));
  for (std::uint64_t format = 0; format < PERF_FORMAT_MAX; ++format) {
    const Attr attr = PageFaults(accepted & ~PERF_SAMPLE_WEIGHT_STRUCT, format);
    if (Open(attr)) ExpectSamplesWriteBack(attr);
  }
}

TEST_F(RunningKernel, SidebandRecordsWriteBackToTheSameBytes) {
  Attr attr = PageFaults(PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_CPU |
                         PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_IDENTIFIER);
  attr.config = PERF_COUNT_SW_DUMMY;
  attr.mmap = attr.mmap2 = attr.mmap_data = attr.comm = attr.task = attr.context_switch = 1;
  const Bytes records = RecordWhile(attr, [] {
    prctl(PR_SET_NAME, "renamed");
    munmap(mmap(nullptr, kPage, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), kPage);
    std::thread([] {}).join();
    usleep(1000);
  });
  std::set<std::uint32_t> types;
  for (const Record record : Records(records)) {
    const Sideband sideband = ParseSideband(attr, record).value();
    EXPECT_EQ(sideband.id.tid, gettid());
    Bytes written;
    AppendSideband(attr, sideband, written);
    EXPECT_EQ(AsText(written), AsText(record.bytes())) << record.type();
    types.insert(record.type());
  }
  EXPECT_EQ(types, (std::set<std::uint32_t>{PERF_RECORD_COMM, PERF_RECORD_FORK, PERF_RECORD_MMAP2,
                                            PERF_RECORD_SWITCH}));
}

}  // namespace
}  // namespace auxreel
