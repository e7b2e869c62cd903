#include "proto/record/sample.h"

#include <algorithm>
#include <bit>

#include "base/check.h"
#include "proto/record/read_values.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);

// Fields of one word each.
constexpr std::uint64_t kTrailerFields = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
                                         PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU |
                                         PERF_SAMPLE_IDENTIFIER;
constexpr std::uint64_t kHeadFields = kTrailerFields | PERF_SAMPLE_IP | PERF_SAMPLE_ADDR;

// What follows the period.
constexpr std::uint64_t kTailFields = ~(kHeadFields | PERF_SAMPLE_PERIOD);

// The bytes of these one-word fields, as far as `attr` selects them. Every such bit is below 32.
std::size_t SizeOf(const Attr& attr, std::uint64_t fields) {
  auto bits = static_cast<std::uint32_t>(attr.sample_type & fields);
  std::size_t size = 0;
  for (; bits != 0; bits &= bits - 1) size += kWord;
  return size;
}

// Reads a record's body. After an overrun it gives zeros and empty spans.
class FieldReader {
 public:
  explicit FieldReader(ByteSpan bytes) : at_(bytes.data()), end_(at_ + bytes.size()) {}

  template <typename T = std::uint64_t>
  T Read() {
    if (left() < sizeof(T)) return Overrun<T>();
    at_ += sizeof(T);
    return Load<T>(at_ - sizeof(T));
  }

  template <typename T>
  std::span<const T> Array(std::uint64_t count) {
    const bool aligned = reinterpret_cast<std::uintptr_t>(at_) % alignof(T) == 0;
    if (count > left() / sizeof(T) || !aligned) return Overrun<std::span<const T>>();
    const std::span items(reinterpret_cast<const T*>(at_), count);
    at_ += items.size_bytes();
    return items;
  }

  [[nodiscard]] std::uint64_t Peek() const { return left() < kWord ? 0 : Load<std::uint64_t>(at_); }
  [[nodiscard]] std::size_t left() const { return static_cast<std::size_t>(end_ - at_); }
  [[nodiscard]] bool ok() const { return ok_; }

 private:
  template <typename T>
  T Overrun() {
    ok_ = false;
    at_ = end_;
    return {};
  }

  const std::byte* at_;
  const std::byte* end_;
  bool ok_ = true;
};

void ReadThread(FieldReader& in, SampleId& id) {
  id.pid = in.Read<std::int32_t>();
  id.tid = in.Read<std::int32_t>();
}

void ReadCpu(FieldReader& in, SampleId& id) {
  id.cpu = in.Read<std::int32_t>();
  in.Read<std::uint32_t>();
}

[[gnu::always_inline]] inline void ReadHead(const Attr& attr, FieldReader& in, SampleId& id,
                                            std::uint64_t& ip, std::uint64_t& addr) {
  if (attr.Has(PERF_SAMPLE_IDENTIFIER)) id.id = in.Read();
  if (attr.Has(PERF_SAMPLE_IP)) ip = in.Read();
  if (attr.Has(PERF_SAMPLE_TID)) ReadThread(in, id);
  if (attr.Has(PERF_SAMPLE_TIME)) id.time.ns = in.Read();
  if (attr.Has(PERF_SAMPLE_ADDR)) addr = in.Read();
  if (attr.Has(PERF_SAMPLE_ID)) id.id = in.Read();
  if (attr.Has(PERF_SAMPLE_STREAM_ID)) id.stream_id = in.Read();
  if (attr.Has(PERF_SAMPLE_CPU)) ReadCpu(in, id);
}

std::span<const std::uint64_t> ReadCounters(std::uint64_t format, FieldReader& in) {
  const std::uint64_t members = (format & PERF_FORMAT_GROUP) != 0 ? in.Peek() : 1;
  const auto capped = static_cast<std::uint32_t>(std::min<std::uint64_t>(members, kMaxRecordSize));
  return in.Array<std::uint64_t>(ReadValues::WordCount(format, capped));
}

Registers ReadRegisters(std::uint64_t mask, FieldReader& in) {
  Registers registers{.abi = in.Read()};
  if (registers.abi == PERF_SAMPLE_REGS_ABI_NONE) return registers;
  registers.values = in.Array<std::uint64_t>(static_cast<unsigned>(std::popcount(mask)));
  return registers;
}

// The attr does not settle a branch stack's layout. Where the driver gave no stack, the hardware
// index is missing too; and counters are there if any event of the group asked for them.
struct BranchLayout {
  bool index_when_empty = true;
  bool counters = false;
};

void ReadBranchStack(const Attr& attr, BranchLayout layout, FieldReader& in, Sample& sample) {
  const std::uint64_t count = in.Read();
  sample.branch_hw_index.reset();
  if ((attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX) != 0 &&
      (count > 0 || layout.index_when_empty)) {
    sample.branch_hw_index = in.Read();
  }
  sample.branch_stack = in.Array<BranchEntry>(count);
  sample.branch_counters = in.Array<std::uint64_t>(layout.counters ? count : 0);
}

void ReadAfterBranchStack(const Attr& attr, FieldReader& in, Sample& sample) {
  if (attr.Has(PERF_SAMPLE_REGS_USER)) sample.user_regs = ReadRegisters(attr.sample_regs_user, in);
  if (attr.Has(PERF_SAMPLE_STACK_USER)) {
    sample.user_stack = in.Array<std::byte>(in.Read());
    sample.user_stack_valid =
        sample.user_stack.empty() ? 0 : std::min(in.Read(), sample.user_stack.size());
  }
  if (attr.Has(PERF_SAMPLE_WEIGHT_TYPE)) sample.weight = in.Read();
  if (attr.Has(PERF_SAMPLE_DATA_SRC)) sample.data_src = in.Read();
  if (attr.Has(PERF_SAMPLE_TRANSACTION)) sample.transaction = in.Read();
  if (attr.Has(PERF_SAMPLE_REGS_INTR)) sample.intr_regs = ReadRegisters(attr.sample_regs_intr, in);
  if (attr.Has(PERF_SAMPLE_PHYS_ADDR)) sample.phys_addr = in.Read();
  if (attr.Has(PERF_SAMPLE_CGROUP)) sample.cgroup = in.Read();
  if (attr.Has(PERF_SAMPLE_DATA_PAGE_SIZE)) sample.data_page_size = in.Read();
  if (attr.Has(PERF_SAMPLE_CODE_PAGE_SIZE)) sample.code_page_size = in.Read();
  if (attr.Has(PERF_SAMPLE_AUX)) sample.aux = in.Array<std::byte>(in.Read());
}

// Takes the layout that ends where the record does; failing that, the one that the attr suggests.
bool ReadFromBranchStack(const Attr& attr, const FieldReader& start, Sample& sample) {
  const auto read = [&](BranchLayout layout) {
    FieldReader in = start;
    ReadBranchStack(attr, layout, in, sample);
    ReadAfterBranchStack(attr, in, sample);
    return in;
  };
  const bool counters = (attr.branch_sample_type & kSampleBranchCounters) != 0;
  const BranchLayout expected{.counters = counters};
  for (const BranchLayout layout : {expected, {.index_when_empty = false, .counters = !counters}}) {
    if (const FieldReader end = read(layout); end.ok() && end.left() == 0) return true;
  }
  return read(expected).ok();
}

bool ReadTail(const Attr& attr, FieldReader& in, Sample& sample) {
  if (attr.Has(PERF_SAMPLE_READ)) sample.read = ReadCounters(attr.read_format, in);
  if (attr.Has(PERF_SAMPLE_CALLCHAIN)) sample.callchain = in.Array<std::uint64_t>(in.Read());
  if (attr.Has(PERF_SAMPLE_RAW)) {
    sample.raw = in.Array<std::byte>(in.Read<std::uint32_t>());
    in.Array<std::byte>(in.left() % kWord);
  }
  if (attr.Has(PERF_SAMPLE_BRANCH_STACK)) return ReadFromBranchStack(attr, in, sample);
  ReadAfterBranchStack(attr, in, sample);
  return in.ok();
}

// Size and write share one description of the layout, so that they cannot disagree.
struct FieldCounter {
  template <typename T>
  void Put(T /*value*/) {
    size += sizeof(T);
  }
  void PutPadded(ByteSpan /*bytes*/, std::size_t padded_size) { size += padded_size; }

  std::size_t size = 0;
};

struct FieldWriter {
  template <typename T>
  void Put(T value) {
    Store(at, value);
    at += sizeof(T);
  }
  void PutPadded(ByteSpan bytes, std::size_t padded_size) {
    const std::size_t size = std::min(bytes.size(), padded_size);
    at = std::fill_n(std::copy_n(bytes.data(), size, at), padded_size - size, std::byte{});
  }

  std::byte* at;
};

template <typename T>
void PutArray(std::span<const T> items, auto& out) {
  out.PutPadded(std::as_bytes(items), items.size_bytes());
}

void PutSized(ByteSpan bytes, auto& out) {
  const std::uint64_t size = AlignUp(bytes.size(), kWord);
  out.Put(size);
  out.PutPadded(bytes, size);
}

void PutPair(std::int32_t first, std::int32_t second, auto& out) {
  out.Put(first);
  out.Put(second);
}

void PutCounters(std::uint64_t format, std::span<const std::uint64_t> words, auto& out) {
  const std::uint32_t least_members = (format & PERF_FORMAT_GROUP) != 0 ? 0 : 1;
  const std::size_t least = ReadValues::WordCount(format, least_members);
  out.PutPadded(std::as_bytes(words), std::max(words.size(), least) * kWord);
}

void PutRegisters(std::uint64_t mask, const Registers& registers, auto& out) {
  out.Put(registers.abi);
  if (registers.abi == PERF_SAMPLE_REGS_ABI_NONE) return;
  out.PutPadded(std::as_bytes(registers.values),
                static_cast<unsigned>(std::popcount(mask)) * kWord);
}

void PutBranchStack(const Attr& attr, const Sample& sample, auto& out) {
  out.Put(sample.branch_stack.size());
  if ((attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX) != 0 &&
      (sample.branch_hw_index || !sample.branch_stack.empty())) {
    out.Put(sample.branch_hw_index.value_or(UINT64_MAX));
  }
  PutArray(sample.branch_stack, out);
  PutArray(sample.branch_counters, out);
}

void PutTail(const Attr& attr, const Sample& sample, auto& out) {
  if (attr.Has(PERF_SAMPLE_READ)) PutCounters(attr.read_format, sample.read, out);
  if (attr.Has(PERF_SAMPLE_CALLCHAIN)) {
    out.Put(sample.callchain.size());
    PutArray(sample.callchain, out);
  }
  if (attr.Has(PERF_SAMPLE_RAW)) {
    constexpr std::size_t kPrefix = sizeof(std::uint32_t);
    const std::size_t size = AlignUp(kPrefix + sample.raw.size(), kWord) - kPrefix;
    out.Put(static_cast<std::uint32_t>(size));
    out.PutPadded(sample.raw, size);
  }
  if (attr.Has(PERF_SAMPLE_BRANCH_STACK)) PutBranchStack(attr, sample, out);
  if (attr.Has(PERF_SAMPLE_REGS_USER)) PutRegisters(attr.sample_regs_user, sample.user_regs, out);
  if (attr.Has(PERF_SAMPLE_STACK_USER)) {
    PutSized(sample.user_stack, out);
    if (!sample.user_stack.empty()) out.Put(sample.user_stack_valid);
  }
  if (attr.Has(PERF_SAMPLE_WEIGHT_TYPE)) out.Put(sample.weight);
  if (attr.Has(PERF_SAMPLE_DATA_SRC)) out.Put(sample.data_src);
  if (attr.Has(PERF_SAMPLE_TRANSACTION)) out.Put(sample.transaction);
  if (attr.Has(PERF_SAMPLE_REGS_INTR)) PutRegisters(attr.sample_regs_intr, sample.intr_regs, out);
  if (attr.Has(PERF_SAMPLE_PHYS_ADDR)) out.Put(sample.phys_addr);
  if (attr.Has(PERF_SAMPLE_CGROUP)) out.Put(sample.cgroup);
  if (attr.Has(PERF_SAMPLE_DATA_PAGE_SIZE)) out.Put(sample.data_page_size);
  if (attr.Has(PERF_SAMPLE_CODE_PAGE_SIZE)) out.Put(sample.code_page_size);
  if (attr.Has(PERF_SAMPLE_AUX)) PutSized(sample.aux, out);
}

void PutFields(const Attr& attr, const Sample& sample, auto& out) {
  if (attr.Has(PERF_SAMPLE_IDENTIFIER)) out.Put(sample.id);
  if (attr.Has(PERF_SAMPLE_IP)) out.Put(sample.ip);
  if (attr.Has(PERF_SAMPLE_TID)) PutPair(sample.pid, sample.tid, out);
  if (attr.Has(PERF_SAMPLE_TIME)) out.Put(sample.time.ns);
  if (attr.Has(PERF_SAMPLE_ADDR)) out.Put(sample.addr);
  if (attr.Has(PERF_SAMPLE_ID)) out.Put(sample.id);
  if (attr.Has(PERF_SAMPLE_STREAM_ID)) out.Put(sample.stream_id);
  if (attr.Has(PERF_SAMPLE_CPU)) PutPair(sample.cpu, 0, out);
  if (attr.Has(PERF_SAMPLE_PERIOD)) out.Put(sample.period);
  if (attr.Has(kTailFields)) PutTail(attr, sample, out);
}

bool HasTrailer(const Attr& attr, Record record) {
  return attr.sample_id_all != 0 && record.type() < record_type::kFirstUser;
}

}  // namespace

Result<Sample> ParseSample(const Attr& attr, Record record) {
  Result<Sample> result;
  Sample& sample = *result;
  sample.misc = record.misc();
  FieldReader in(record.body());
  ReadHead(attr, in, sample, sample.ip, sample.addr);
  sample.period = attr.Has(PERF_SAMPLE_PERIOD) ? in.Read() : attr.sample_period;
  if (!(attr.Has(kTailFields) ? ReadTail(attr, in, sample) : in.ok())) [[unlikely]] {
    result =
        Fail(ErrorKind::kDamaged, "the fields of a sample overrun its {} bytes", record.size());
  } else if (std::max(sample.user_regs.abi, sample.intr_regs.abi) > PERF_SAMPLE_REGS_ABI_64) {
    result = Fail(ErrorKind::kDamaged, "a sample has registers in an unknown layout");
  }
  return result;
}

std::size_t SampleSize(const Attr& attr, const Sample& sample) {
  FieldCounter counter{sizeof(perf_event_header)};
  PutFields(attr, sample, counter);
  return counter.size;
}

void WriteSample(const Attr& attr, const Sample& sample, std::span<std::byte> out) {
  AUXREEL_CHECK(out.size() <= kMaxRecordSize);
  FieldWriter writer{out.data()};
  writer.Put(
      perf_event_header{PERF_RECORD_SAMPLE, sample.misc, static_cast<std::uint16_t>(out.size())});
  PutFields(attr, sample, writer);
  AUXREEL_CHECK(writer.at == out.data() + out.size());
}

void AppendSample(const Attr& attr, const Sample& sample, Bytes& out) {
  const std::size_t start = out.size();
  out.resize(start + SampleSize(attr, sample));
  WriteSample(attr, sample, std::span(out).subspan(start));
}

std::optional<SampleId> ReadSampleId(const Attr& attr, Record record) {
  SampleId id;
  if (record.type() == PERF_RECORD_SAMPLE) {
    FieldReader in(record.body());
    std::uint64_t unused = 0;
    ReadHead(attr, in, id, unused, unused);
    return in.ok() ? std::optional(id) : std::nullopt;
  }
  if (!HasTrailer(attr, record)) return id;
  const std::size_t size = TrailerSize(attr);
  if (size > record.body().size()) return std::nullopt;
  FieldReader in(record.body().last(size));
  if (attr.Has(PERF_SAMPLE_TID)) ReadThread(in, id);
  if (attr.Has(PERF_SAMPLE_TIME)) id.time.ns = in.Read();
  if (attr.Has(PERF_SAMPLE_ID)) id.id = in.Read();
  if (attr.Has(PERF_SAMPLE_STREAM_ID)) id.stream_id = in.Read();
  if (attr.Has(PERF_SAMPLE_CPU)) ReadCpu(in, id);
  if (attr.Has(PERF_SAMPLE_IDENTIFIER)) id.id = in.Read();
  return id;
}

std::optional<std::uint64_t> ReadEventId(const Attr& attr, Record record) {
  const bool is_sample = record.type() == PERF_RECORD_SAMPLE;
  if (!attr.Has(PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER)) return 0;
  if (!is_sample && !HasTrailer(attr, record)) return 0;

  // From the front of a sample, and from the back of any other record.
  std::size_t skip = 0;
  if (!attr.Has(PERF_SAMPLE_IDENTIFIER)) {
    skip = SizeOf(attr, is_sample
                            ? PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR
                            : PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU);
  }
  const ByteSpan body = record.body();
  if (skip + kWord > body.size()) return std::nullopt;
  return Load<std::uint64_t>(body.data() + (is_sample ? skip : body.size() - skip - kWord));
}

std::size_t TrailerSize(const Attr& attr) {
  return attr.sample_id_all != 0 ? SizeOf(attr, kTrailerFields) : 0;
}

void AppendTrailer(const Attr& attr, const SampleId& id, Bytes& out) {
  const std::size_t size = TrailerSize(attr);
  if (size == 0) return;
  out.resize(out.size() + size);
  FieldWriter writer{out.data() + out.size() - size};
  if (attr.Has(PERF_SAMPLE_TID)) PutPair(id.pid, id.tid, writer);
  if (attr.Has(PERF_SAMPLE_TIME)) writer.Put(id.time.ns);
  if (attr.Has(PERF_SAMPLE_ID)) writer.Put(id.id);
  if (attr.Has(PERF_SAMPLE_STREAM_ID)) writer.Put(id.stream_id);
  if (attr.Has(PERF_SAMPLE_CPU)) PutPair(id.cpu, 0, writer);
  if (attr.Has(PERF_SAMPLE_IDENTIFIER)) writer.Put(id.id);
}

}  // namespace auxreel
