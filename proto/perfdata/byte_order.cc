#include "proto/perfdata/byte_order.h"

#include <algorithm>
#include <bit>
#include <initializer_list>

#include "base/byte_cursor.h"
#include "proto/perfdata/format.h"
#include "proto/record/read_values.h"
#include "proto/record/sample.h"

namespace auxreel {
namespace {

// Walks over bytes, swapping numbers as it goes. At an overrun it stops for good.
class Swapper {
 public:
  explicit Swapper(std::span<std::byte> bytes) : rest_(bytes) {}

  std::span<std::byte> Skip(std::uint64_t count) {
    ok_ = ok_ && count <= rest_.size();
    if (!ok_) return rest_ = {};
    const std::span<std::byte> skipped = rest_.first(count);
    rest_ = rest_.subspan(count);
    return skipped;
  }

  // Returns the native value.
  std::uint64_t Number(std::size_t width) {
    const std::span<std::byte> bytes = Skip(width);
    std::ranges::reverse(bytes);
    std::uint64_t value = 0;
    std::ranges::copy(bytes, reinterpret_cast<std::byte*>(&value));
    return value;
  }

  void Numbers(std::initializer_list<std::size_t> widths) {
    for (const std::size_t width : widths) Number(width);
  }

  void Repeat(std::uint64_t count, const auto& item) {
    for (; count > 0 && ok_; --count) item();
  }

  void Words(std::uint64_t count) {
    Repeat(count, [&] { Number(8); });
  }
  void RemainingWords() { Words(rest_.size() / 8); }

  // The shapes of feature sections.
  void Strings(std::uint64_t count) {
    Repeat(count, [&] { Skip(Number(4)); });
  }
  void List(const auto& item) { Repeat(Number(4), item); }

  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] bool done() const { return rest_.empty(); }

 private:
  std::span<std::byte> rest_;
  bool ok_ = true;
};

// A big-endian compiler packs bit fields from the top of each byte.
void ReverseBits(std::span<std::byte> bytes) {
  for (std::byte& byte : bytes) {
    std::byte reversed{};
    for (int bit = 0; bit < 8; ++bit) reversed |= (byte >> bit & std::byte{1}) << (7 - bit);
    byte = reversed;
  }
}

void SwapBranchFlags(std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  const std::uint64_t foreign = ByteSwap(Load<std::uint64_t>(bytes.data()));
  std::uint64_t flags = 0;
  int at = 0;
  for (const int width : {1, 1, 1, 1, 16, 4, 2, 4, 3}) {
    flags |= (foreign >> (64 - at - width) & ((std::uint64_t{1} << width) - 1)) << at;
    at += width;
  }
  Store(bytes.data(), flags);
}

void SwapBranchStack(const Attr& attr, Swapper& in) {
  const std::uint64_t count = in.Number(8);
  if ((attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX) != 0) in.Words(1);
  in.Repeat(count, [&] {
    in.Words(2);
    SwapBranchFlags(in.Skip(8));
  });
  if ((attr.branch_sample_type & kSampleBranchCounters) != 0) in.Words(count);
}

void SwapWordsOf(const Attr& attr, std::uint64_t fields, Swapper& in) {
  in.Words(static_cast<unsigned>(std::popcount(attr.sample_type & fields)));
}

void SwapRegisters(std::uint64_t mask, Swapper& in) {
  if (in.Number(8) != 0) in.Words(static_cast<unsigned>(std::popcount(mask)));
}

void SwapSample(const Attr& attr, Swapper& in) {
  SwapWordsOf(attr, PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP, in);
  if (attr.Has(PERF_SAMPLE_TID)) in.Numbers({4, 4});
  SwapWordsOf(attr, PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID,
              in);
  if (attr.Has(PERF_SAMPLE_CPU)) in.Numbers({4, 4});
  SwapWordsOf(attr, PERF_SAMPLE_PERIOD, in);
  if (attr.Has(PERF_SAMPLE_READ)) {
    const auto first = static_cast<std::uint32_t>(in.Number(8));
    const bool group = (attr.read_format & PERF_FORMAT_GROUP) != 0;
    in.Words(ReadValues::WordCount(attr.read_format, group ? first : 1) - 1);
  }
  if (attr.Has(PERF_SAMPLE_CALLCHAIN)) in.Words(in.Number(8));
  if (attr.Has(PERF_SAMPLE_RAW)) in.Skip(in.Number(4));
  if (attr.Has(PERF_SAMPLE_BRANCH_STACK)) SwapBranchStack(attr, in);
  if (attr.Has(PERF_SAMPLE_REGS_USER)) SwapRegisters(attr.sample_regs_user, in);
  if (attr.Has(PERF_SAMPLE_STACK_USER) && !in.Skip(in.Number(8)).empty()) in.Words(1);
  SwapWordsOf(attr, PERF_SAMPLE_WEIGHT_TYPE | PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION, in);
  if (attr.Has(PERF_SAMPLE_REGS_INTR)) SwapRegisters(attr.sample_regs_intr, in);
  SwapWordsOf(attr,
              PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_CGROUP | PERF_SAMPLE_DATA_PAGE_SIZE |
                  PERF_SAMPLE_CODE_PAGE_SIZE | PERF_SAMPLE_AUX,
              in);
}

void SwapTrailer(const Attr& attr, Swapper in) {
  if (attr.Has(PERF_SAMPLE_TID)) in.Numbers({4, 4});
  SwapWordsOf(attr, PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID, in);
  if (attr.Has(PERF_SAMPLE_CPU)) in.Numbers({4, 4});
  in.RemainingWords();
}

void SwapSideband(Record record, Swapper in) {
  switch (record.type()) {
    case PERF_RECORD_MMAP:
      return in.Numbers({4, 4, 8, 8, 8});
    case PERF_RECORD_MMAP2:
      in.Numbers({4, 4, 8, 8, 8});
      if ((record.misc() & PERF_RECORD_MISC_MMAP_BUILD_ID) != 0) {
        in.Skip(24);
      } else {
        in.Numbers({4, 4, 8, 8});
      }
      return in.Numbers({4, 4});
    case PERF_RECORD_COMM:
    case PERF_RECORD_ITRACE_START:
    case PERF_RECORD_SWITCH_CPU_WIDE:
      return in.Numbers({4, 4});
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
      return in.Numbers({4, 4, 4, 4, 8});
    case PERF_RECORD_READ:
    case PERF_RECORD_NAMESPACES:
      in.Numbers({4, 4});
      return in.RemainingWords();
    case PERF_RECORD_KSYMBOL:
      return in.Numbers({8, 4, 2, 2});
    case PERF_RECORD_BPF_EVENT:
      return in.Numbers({2, 2, 4});
    case PERF_RECORD_CGROUP:
      return in.Numbers({8});
    case PERF_RECORD_TEXT_POKE:
      return in.Numbers({8, 2, 2});
    default:
      return in.RemainingWords();
  }
}

// Later versions of perf have added to its end, twice.
void SwapCpuTopology(std::uint32_t cpus, Swapper& in) {
  in.Strings(in.Number(4));
  in.Strings(in.Number(4));
  if (in.done()) return;
  in.Repeat(cpus, [&] { in.Numbers({4, 4}); });
  if (in.done()) return;
  in.Strings(in.Number(4));
  in.Repeat(cpus, [&] { in.Number(4); });
}

}  // namespace

void SwapAttr(Attr& attr) {
  Swapper in(std::as_writable_bytes(std::span(&attr, 1)));
  in.Numbers({4, 4, 8, 8, 8, 8});
  ReverseBits(in.Skip(8));
  // That reversed the one flag that has two bits, too.
  attr.precise_ip = (attr.precise_ip >> 1 | attr.precise_ip << 1) & 3;
  in.Numbers({4, 4, 8, 8, 8, 8, 4, 4, 8, 4, 2, 2, 4});
  ReverseBits(in.Skip(4));
  in.RemainingWords();
}

void SwapRecordBody(const Attr& attr, std::span<std::byte> record) {
  const std::span<std::byte> body = record.subspan(sizeof(perf_event_header));
  if (Record(record.data()).type() == PERF_RECORD_SAMPLE) {
    Swapper in(body);
    return SwapSample(attr, in);
  }
  const std::size_t trailer = TrailerSize(attr);
  if (trailer > body.size()) return;
  SwapSideband(Record(record.data()), Swapper(body.first(body.size() - trailer)));
  SwapTrailer(attr, Swapper(body.last(trailer)));
}

bool SwapFeature(unsigned bit, std::uint32_t cpus, std::span<std::byte> section) {
  Swapper in(section);
  switch (bit) {
    case feature::kVersion:
    case feature::kCpuDesc:
      in.Strings(1);
      break;
    case feature::kTotalMem:
    case feature::kSampleTime:
    case feature::kMemTopology:
    case feature::kClockId:
      in.RemainingWords();
      break;
    case feature::kCpuTopology:
      SwapCpuTopology(cpus, in);
      break;
    case feature::kNumaTopology:
      in.List([&] { in.Numbers({4, 8, 8}), in.Strings(1); });
      break;
    case feature::kGroupDesc:
      in.List([&] { in.Strings(1), in.Numbers({4, 4}); });
      break;
    case feature::kCache:
      in.Number(4);
      in.List([&] { in.Numbers({4, 4, 4, 4}), in.Strings(3); });
      break;
    case feature::kClockData:
      in.Numbers({4, 4, 8, 8});
      break;
    case feature::kCpuPmuCaps:
    case feature::kHybridTopology:
      in.List([&] { in.Strings(2); });
      break;
    case feature::kPmuCaps:
      in.List([&] { in.Strings(2 * in.Number(4) + 1); });
      break;
    default:
      return false;
  }
  return in.ok();
}

}  // namespace auxreel
