#include "decoder/output/branch_stamp.h"

#include <immintrin.h>

#include <cstring>

#include "base/check.h"
#include "decoder/pipeline/sample_kind.h"

namespace auxreel {
namespace {

constexpr std::size_t kHalf = sizeof(Branch) / 2;
constexpr std::int8_t kNoByte = -1;

void StoreCpuMode(const Branch& branch, char* record) {
  if (static_cast<std::int64_t>(branch.from) <= 0) {
    Store(record + offsetof(perf_event_header, misc), CpuModeOf(branch));
  }
}

}  // namespace

BranchStamp::BranchStamp(const EventInfo& event, bool has_avx2) : has_avx2_(has_avx2) {
  std::uint32_t flags = 0;
  Sample sample;
  sample.pid = sample.tid = sample.cpu = 0;
  sample.id = sample.stream_id = event.instances.empty() ? 0 : event.instances.front().id;
  sample.misc = PERF_RECORD_MISC_USER;
  sample.period = 1;
  sample.raw = std::as_bytes(std::span(&flags, 1));
  size_ = SampleSize(event.attr, sample);
  AUXREEL_CHECK(size_ + sizeof(std::uint64_t) <= kMaxSize);
  WriteSample(event.attr, sample, std::as_writable_bytes(std::span(template_).first(size_)));

  // A field is where the record changes when the field does.
  const auto offset_of = [&](auto& field) {
    std::array<char, kMaxSize> changed{};
    field = 1;
    WriteSample(event.attr, sample, std::as_writable_bytes(std::span(changed).first(size_)));
    field = 0;
    std::size_t offset = 0;
    while (offset < size_ && changed[offset] == template_[offset]) ++offset;
    return offset;
  };
  offsets_ = {.pid = offset_of(sample.pid),
              .tid = offset_of(sample.tid),
              .cpu = offset_of(sample.cpu),
              .time = offset_of(sample.time.ns),
              .from = offset_of(sample.ip),
              .to = offset_of(sample.addr),
              .flags = offset_of(flags)};

  for (auto& half : sources_) half.fill(kNoByte);
  const auto route = [&](std::size_t to, std::size_t from, std::size_t size) {
    for (std::size_t i = 0; i < size; ++i) {
      sources_[from / kHalf][to + i] = static_cast<std::int8_t>(from % kHalf + i);
    }
  };
  route(offsets_.from, offsetof(Branch, from), sizeof(Branch::from));
  route(offsets_.to, offsetof(Branch, to), sizeof(Branch::to));
  route(offsets_.time, offsetof(Branch, time), sizeof(Branch::time));
  route(offsets_.flags, offsetof(Branch, flags), sizeof(Branch::flags));
}

void BranchStamp::SetThread(const BranchRun& run) {
  Store(&template_[offsets_.pid], run.pid);
  Store(&template_[offsets_.tid], run.tid);
  Store(&template_[offsets_.cpu], run.cpu);
}

void BranchStamp::StampPortably(std::span<const Branch> branches, char* out) const {
  constexpr std::size_t kPiece = 16;
  const Offsets offsets = offsets_;
  const std::size_t size = size_;
  for (const Branch& branch : branches) {
    for (std::size_t at = 0; at < size; at += kPiece) std::memcpy(out + at, &template_[at], kPiece);
    Store(out + offsets.from, branch.from);
    Store(out + offsets.time, branch.time);
    Store(out + offsets.to, branch.to);
    Store(out + offsets.flags, branch.flags);
    StoreCpuMode(branch, out);
    out += size;
  }
}

// Each vector of a record is the template's, with bytes of the branch moved into it. What is
// written past one record, the next overwrites.
template <std::size_t kVectors>
[[gnu::target("avx2")]] void BranchStamp::StampVectors(std::span<const Branch> branches,
                                                       char* out) const {
  struct Vector {
    __m256i model;
    __m256i from_low;
    __m256i from_high;
  };
  std::array<Vector, kVectors> vectors;
#pragma GCC unroll 3
  for (std::size_t i = 0; i < kVectors; ++i) {
    std::memcpy(&vectors[i].model, &template_[32 * i], 32);
    std::memcpy(&vectors[i].from_low, &sources_[0][32 * i], 32);
    std::memcpy(&vectors[i].from_high, &sources_[1][32 * i], 32);
  }
  const std::size_t size = size_;
  for (const Branch& branch : branches) {
    const __m256i low = _mm256_broadcastsi128_si256(Load<__m128i>(&branch.from));
    const __m256i high = _mm256_broadcastsi128_si256(Load<__m128i>(&branch.flags));
#pragma GCC unroll 3
    for (std::size_t i = 0; i < kVectors; ++i) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out) + i,
                          vectors[i].model | _mm256_shuffle_epi8(low, vectors[i].from_low) |
                              _mm256_shuffle_epi8(high, vectors[i].from_high));
    }
    StoreCpuMode(branch, out);
    out += size;
  }
}

void BranchStamp::Stamp(std::span<const Branch> branches, OutputBuffer& out) const {
  char* const start = out.Reserve(branches.size() * size_ + kMaxSize);
  if (has_avx2_ && size_ <= 64) {
    StampVectors<2>(branches, start);
  } else if (has_avx2_ && size_ <= 96) {
    StampVectors<3>(branches, start);
  } else {
    StampPortably(branches, start);
  }
  out.Commit(branches.size() * size_);
}

}  // namespace auxreel
