#include "decoder/output/branch_stamp.h"

#include <cstring>

#include "base/check.h"
#include "decoder/synth/sample_kind.h"

namespace auxreel {
namespace {

// RAW's size and its four bytes of flags make one word.
constexpr std::uint64_t RawWord(std::uint32_t flags) {
  return std::uint64_t{flags} << 32 | sizeof flags;
}

}  // namespace

BranchStamp::BranchStamp(const EventInfo& event) {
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
              .raw = offset_of(flags) / sizeof(std::uint64_t) * sizeof(std::uint64_t)};
}

void BranchStamp::SetThread(const BranchRun& run) {
  Store(&template_[offsets_.pid], run.pid);
  Store(&template_[offsets_.tid], run.tid);
  Store(&template_[offsets_.cpu], run.cpu);
}

// The copy is of a fixed size, so that the template stays in vector registers. What it writes past
// one record, the next overwrites.
template <std::size_t kCopied>
void BranchStamp::StampCopying(std::span<const Branch> branches, char* out) const {
  using Vector = char __attribute__((vector_size(16)));
  const auto model = Load<std::array<Vector, kCopied / sizeof(Vector)>>(template_.data());
  const Offsets offsets = offsets_;
  const std::size_t size = size_;
  for (const Branch& source : branches) {
    const Branch branch = source;
#pragma GCC unroll 16
    for (std::size_t i = 0; i < model.size(); ++i) Store(out + i * sizeof(Vector), model[i]);
    if (const auto mode = CpuModeOf(branch); mode != PERF_RECORD_MISC_USER) {
      Store(out + offsetof(perf_event_header, misc), mode);
    }
    Store(out + offsets.from, branch.from);
    Store(out + offsets.time, branch.time);
    Store(out + offsets.to, branch.to);
    Store(out + offsets.raw, RawWord(branch.flags));
    out += size;
  }
}

void BranchStamp::Stamp(std::span<const Branch> branches, OutputBuffer& out) const {
  char* const start = out.Reserve(branches.size() * size_ + kMaxSize);
  const bool ends_in_raw = offsets_.raw + sizeof(std::uint64_t) == size_;
  const std::size_t constant = ends_in_raw ? offsets_.raw : size_;
  if (constant <= 64) {
    StampCopying<64>(branches, start);
  } else if (constant <= 80) {
    StampCopying<80>(branches, start);
  } else {
    StampCopying<kMaxSize>(branches, start);
  }
  out.Commit(branches.size() * size_);
}

}  // namespace auxreel
