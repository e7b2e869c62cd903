// Parses and writes PERF_RECORD_SAMPLE and the sample_id trailer, as an attr lays them out.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "base/result.h"
#include "proto/record/attr.h"
#include "proto/record/record.h"
#include "proto/record/time.h"

namespace auxreel {

// Where and when: the fields that a sample shares with the sample_id trailer of other records.
struct SampleId {
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  PerfTime time;
  std::uint64_t id = 0;  // ID or IDENTIFIER.
  std::uint64_t stream_id = 0;
  std::int32_t cpu = -1;
};

struct BranchEntry {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  std::uint64_t flags = 0;  // From bit 0: mispredicted, predicted, in_tx, abort, 16 of cycles, ...
};

// In branch_sample_type; newer than the system's headers.
inline constexpr std::uint64_t kSampleBranchCounters = 1 << 19;

struct Registers {
  std::uint64_t abi = 0;                  // Zero: there are none.
  std::span<const std::uint64_t> values;  // One for each bit of the attr's mask, lowest first.
};

// PERF_RECORD_SAMPLE. Fields that the attr does not select keep their defaults, except that the
// period is then the attr's. Spans point into the record that was parsed, or at the writer's data.
struct Sample : SampleId {
  std::uint16_t misc = 0;
  std::uint64_t ip = 0;
  std::uint64_t addr = 0;
  std::uint64_t period = 0;
  std::span<const std::uint64_t> read;  // The words of the attr's read_format.
  std::span<const std::uint64_t> callchain;
  ByteSpan raw;  // Parsed, it includes the padding; the writer pads it.
  std::optional<std::uint64_t> branch_hw_index;
  std::span<const BranchEntry> branch_stack;
  std::span<const std::uint64_t> branch_counters;
  Registers user_regs;
  ByteSpan user_stack;  // Of which `user_stack_valid` bytes were filled.
  std::uint64_t user_stack_valid = 0;
  std::uint64_t weight = 0;  // WEIGHT or WEIGHT_STRUCT.
  std::uint64_t data_src = 0;
  std::uint64_t transaction = 0;
  Registers intr_regs;
  std::uint64_t phys_addr = 0;
  std::uint64_t cgroup = 0;
  std::uint64_t data_page_size = 0;
  std::uint64_t code_page_size = 0;
  ByteSpan aux;
};

// Checks every length against the record.
Result<Sample> ParseSample(const Attr& attr, Record record);

// The size of the record that WriteSample() writes, header included.
std::size_t SampleSize(const Attr& attr, const Sample& sample);

// Writes the record in the kernel's layout. `out` holds SampleSize() bytes, at most kMaxRecordSize.
void WriteSample(const Attr& attr, const Sample& sample, std::span<std::byte> out);
void AppendSample(const Attr& attr, const Sample& sample, Bytes& out);

// The SampleId of a sample, or the trailer of another kernel record, without parsing the rest.
// Nothing if the record is too short for it.
std::optional<SampleId> ReadSampleId(const Attr& attr, Record record);

// The id alone, which tells whose attr lays out the rest. Zero if `attr` selects none.
std::optional<std::uint64_t> ReadEventId(const Attr& attr, Record record);

// The sample_id trailer, which is empty without `sample_id_all`.
std::size_t TrailerSize(const Attr& attr);
void AppendTrailer(const Attr& attr, const SampleId& id, Bytes& out);

}  // namespace auxreel
