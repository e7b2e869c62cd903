#include "decoder/pipeline/pebs.h"

#include <algorithm>
#include <array>

#include "proto/event/events.h"

namespace auxreel {
namespace {

// The blocks, and the items in each.
constexpr unsigned kRegisters = 1;
constexpr unsigned kRip = 1;
constexpr unsigned kRax = 2;

constexpr unsigned kBasic = 4;
constexpr unsigned kEventIp = 0;
constexpr unsigned kCounters = 1;
constexpr unsigned kTimestamp = 2;

constexpr unsigned kMemory = 5;
constexpr unsigned kDataAddress = 0;
constexpr unsigned kLatency = 2;
constexpr unsigned kTsxInfo = 3;

constexpr std::array<unsigned, 3> kLbrBlocks{8, 9, 10};
constexpr unsigned kXmm = 16;
constexpr unsigned kItemsInABlock = 32;

// The item of each of the kernel's registers: ax bx cx dx si di bp sp ip flags, six segment
// registers that PEBS lacks, then r8 to r15. The XMM registers start at bit 32, two words each.
constexpr unsigned kAbsent = 0xff;
constexpr std::array<unsigned, 24> kRegisterItems{
    2,       5,       3,       4,       8,  9,  7,  6,  1,  0,  kAbsent, kAbsent,
    kAbsent, kAbsent, kAbsent, kAbsent, 10, 11, 12, 13, 14, 15, 16,      17};
constexpr unsigned kFirstXmmBit = 32;

// From the layout of LBR_INFO to that of a branch entry.
std::uint64_t BranchFlags(std::uint64_t info) {
  const std::uint64_t mispredicted = info >> 63;
  return mispredicted | (mispredicted ^ 1) << 1 | (info >> 62 & 1) << 2 | (info >> 61 & 1) << 3 |
         (info & 0xffff) << 4;
}

}  // namespace

std::optional<std::uint64_t> PebsRecord::Find(unsigned block, unsigned id) const {
  const auto item = std::find_if(items_.rbegin(), items_.rend(), [&](const pt::Item& candidate) {
    return candidate.block == block && candidate.id == id;
  });
  return item != items_.rend() ? std::optional(item->value) : std::nullopt;
}

std::optional<std::uint64_t> PebsRecord::counters() const { return Find(kBasic, kCounters); }

void PebsRecord::Fill(const Attr& attr, const std::optional<TimeConversion>& time, Sample& sample) {
  sample.ip = Find(kBasic, kEventIp).value_or(Find(kRegisters, kRip).value_or(sample.ip));
  sample.misc = (IsKernelAddress(sample.ip) ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER) |
                PERF_RECORD_MISC_EXACT_IP;
  sample.period = attr.freq ? 0 : attr.sample_period;
  if (const auto tsc = Find(kBasic, kTimestamp); tsc && time)
    sample.time = time->ToPerfTime({*tsc});
  if (attr.Has(PERF_SAMPLE_REGS_INTR)) FillRegisters(attr, sample);
  if (attr.Has(PERF_SAMPLE_BRANCH_STACK)) FillBranchStack(sample);
  FillMemory(attr, sample);
}

// A register that the record lacks reads as zero, since the attr fixes the sample's layout.
void PebsRecord::FillRegisters(const Attr& attr, Sample& sample) {
  const auto is_register = [](const pt::Item& i) {
    return i.block == kRegisters || i.block == kXmm;
  };
  if (std::ranges::none_of(items_, is_register)) return;
  registers_.clear();
  for (unsigned bit = 0; bit < 64; ++bit) {
    if ((attr.sample_regs_intr >> bit & 1) == 0) continue;
    const unsigned item = bit < kRegisterItems.size() ? kRegisterItems[bit] : kAbsent;
    const auto value =
        bit >= kFirstXmmBit ? Find(kXmm, bit - kFirstXmmBit) : Find(kRegisters, item);
    registers_.push_back(value.value_or(0));
  }
  sample.intr_regs = {PERF_SAMPLE_REGS_ABI_64, registers_};
}

void PebsRecord::FillBranchStack(Sample& sample) {
  branches_.clear();
  for (const unsigned block : kLbrBlocks) {
    for (unsigned id = 0; id + 2 < kItemsInABlock; id += 3) {
      const auto from = Find(block, id);
      const auto to = Find(block, id + 1);
      const auto info = Find(block, id + 2);
      if (from && to && info) branches_.push_back({*from, *to, BranchFlags(*info)});
    }
  }
  if (!branches_.empty()) sample.branch_stack = branches_;
}

void PebsRecord::FillMemory(const Attr& attr, Sample& sample) const {
  sample.addr = Find(kMemory, kDataAddress).value_or(0);
  const std::uint64_t latency = Find(kMemory, kLatency).value_or(0);
  const std::uint64_t tsx = Find(kMemory, kTsxInfo).value_or(0);

  // Newer cores put the cache's latency in the upper half, and the instruction's in the lower.
  const bool two_latencies = (latency >> 32) != 0;
  sample.weight = two_latencies ? latency >> 32 & 0xffff : latency;
  if (sample.weight == 0) sample.weight = tsx & 0xffff'ffff;
  if (two_latencies && attr.Has(PERF_SAMPLE_WEIGHT_STRUCT))
    sample.weight |= (latency & 0xffff) << 32;

  sample.transaction = tsx >> 32 & 0xff;
  const std::uint64_t abort_status = Find(kRegisters, kRax).value_or(0);
  const bool by_xabort =
      (sample.transaction & PERF_TXN_TRANSACTION) != 0 && (abort_status & 1) != 0;
  if (by_xabort) sample.transaction |= (abort_status >> 24 & 0xff) << PERF_TXN_ABORT_SHIFT;
}

}  // namespace auxreel
