#include "decoder/program/jit_dump.h"

#include <algorithm>
#include <deque>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/byte_cursor.h"
#include "base/file.h"
#include "decoder/program/clock_reading.h"
#include "decoder/program/range_history.h"
#include "decoder/program/symbol_table.h"

namespace auxreel {
namespace {

constexpr std::uint32_t kMagic = 0x4a695444;
constexpr std::size_t kFileHeaderSize = 40;
constexpr std::size_t kRecordHeaderSize = 16;
constexpr std::uint64_t kTscTimestamps = 1;  // A flag in the file's header.
constexpr std::uint32_t kCodeLoad = 0;
constexpr std::uint32_t kCodeMove = 1;
constexpr std::uint32_t kUnwindingInfo = 4;
constexpr std::uint64_t kMaxEhFrameSize = 64 << 10;
constexpr std::uint64_t kFirstStep = 1 << 20;  // Read at a time, until a record is longer.

// The default clock of perf records and CLOCK_MONOTONIC both start at boot.
constexpr std::uint64_t kMaxClockDifference = 60'000'000'000;

// A runtime maps its file as soon as it has written the header.
constexpr std::uint64_t kMaxMappingDelay = 1'000'000'000;
constexpr std::uint64_t kMaxFirstEntryDelay = 3600 * kMaxMappingDelay;

std::uint64_t Distance(std::uint64_t a, std::uint64_t b) { return std::min(a - b, b - a); }

}  // namespace

class JitDump::Log {
 public:
  Log(ImageStore& images, const Image& image, PerfTime mapped_at)
      : images_(images), image_(image), mapped_at_(mapped_at) {}

  // Reads what has been added to the file, unless that cannot matter at `time`.
  void CatchUp(PerfTime time) {
    if (damaged_ || time < latest_ || (time == asked_ && time != kEndOfTime)) return;
    asked_ = time;
    const auto file = images_.Open(image_);
    if (!file) return;
    const std::uint64_t size = std::min(FileSize((*file)->get()), kMaxFileSize);
    if (size <= std::exchange(seen_size_, size) || size <= offset_) return;

    for (std::uint64_t step = kFirstStep; !damaged_;) {
      const Bytes added = ReadRange((*file)->get(), offset_, std::min(size - offset_, step));
      ByteSpan rest = added;
      while (const std::size_t used = offset_ == 0 ? ReadHeader(rest) : ReadRecord(rest)) {
        offset_ += used;
        rest = rest.subspan(used);
      }
      if (added.size() < step) return;
      if (rest.size() == step) step *= 2;
    }
  }

  // Zero unless the recording is live, and on a clock that we can read.
  [[nodiscard]] PerfTime Now() const { return ClockReading::Take(images_.clock()).records; }

  [[nodiscard]] bool MayHaveMore() const { return seen_size_ == 0 || images_.opener().live(); }

  void NoticeDoubt() const {
    images_.AddNotice(fmt::format(
        "some JIT code may have the name of an earlier function: in {}, several had the same code "
        "at one address.\nThe emulator cannot tell them apart; samples can.",
        image_.name()));
  }

  RangeHistory<Placed> code;
  History<std::uint64_t> epochs;

 private:
  // These two return the bytes used: none if the item is not all there yet.
  std::size_t ReadHeader(ByteSpan bytes) {
    if (bytes.size() < kFileHeaderSize) return 0;
    swapped_ = Load<std::uint32_t>(bytes.data()) != kMagic;
    ByteCursor cursor(bytes, swapped_);
    const auto magic = cursor.Read<std::uint32_t>();
    cursor.Skip(4);  // The version.
    const auto size = cursor.Read<std::uint32_t>();
    cursor.Skip(12);  // Machine, padding and pid.
    created_ = cursor.Read<std::uint64_t>();
    tsc_ = (cursor.Read<std::uint64_t>() & kTscTimestamps) != 0;
    damaged_ = magic != kMagic || size < kFileHeaderSize;

    clock_ = images_.clock();
    exact_ = tsc_ ? clock_.tsc.has_value() : clock_.monotonic;
    return damaged_ || size > bytes.size() ? 0 : size;
  }

  std::size_t ReadRecord(ByteSpan bytes) {
    ByteCursor cursor(bytes, swapped_);
    const auto type = cursor.Read<std::uint32_t>();
    const auto size = cursor.Read<std::uint32_t>();
    const auto stamp = cursor.Read<std::uint64_t>();
    if (!cursor.ok() || size > bytes.size()) return 0;
    if (!exact_ && !tsc_ && !std::exchange(aligned_, true)) AlignClocks(stamp);
    const PerfTime time = ToPerfTime(stamp);
    if (size < kRecordHeaderSize) {
      damaged_ = true;
      return 0;
    }
    ByteCursor body(cursor.Take(size - kRecordHeaderSize), swapped_);
    if (type == kUnwindingInfo) ReadUnwindingInfo(body);
    body.Skip(16);  // pid, tid, and an address that repeats the code's.
    if (type == kCodeLoad) ReadLoad(body, time);
    if (type == kCodeMove) ReadMove(body, time);
    latest_ = std::max(latest_, time);
    return size;
  }

  // The file is on CLOCK_MONOTONIC, unless its mapping belies that, as in a time namespace. Then,
  // or if the clocks are not related, the header's time is matched with that of the mapping. V8 and
  // Python put the date there, in microseconds, so the first entry's time has to stand in.
  void AlignClocks(std::uint64_t first_entry) {
    const std::uint64_t created =
        first_entry - created_ < kMaxFirstEntryDelay ? created_ : first_entry;
    const auto converted = FromMonotonic(created);
    converts_ = converted &&
                (mapped_at_.ns == 0 || Distance(converted->ns, mapped_at_.ns) < kMaxMappingDelay);
    if (mapped_at_.ns != 0 && Distance(mapped_at_.ns, created) < kMaxClockDifference) {
      clock_offset_ = mapped_at_.ns - created;
    }
  }

  // It is for the next function that is loaded, and has an .eh_frame and then its index.
  void ReadUnwindingInfo(ByteCursor body) {
    const auto size = body.Read<std::uint64_t>();
    const auto index_size = body.Read<std::uint64_t>();
    body.Skip(8);  // How much of it the process has mapped.
    const ByteSpan frames = body.Take(std::min(size - index_size, kMaxEhFrameSize));
    next_eh_frame_.assign(frames.begin(), frames.end());
  }

  void ReadLoad(ByteCursor& body, PerfTime time) {
    const auto address = body.Read<std::uint64_t>();
    const auto size = body.Read<std::uint64_t>();
    const auto index = body.Read<std::uint64_t>();
    const std::string_view name = body.TakeCString().substr(0, SymbolTable::kMaxNameLength);
    // The code is at the very end: some runtimes pad the name.
    if (!body.ok() || size > body.rest().size()) return;
    const ByteSpan bytes = body.rest().last(size);
    functions_.push_back(
        {std::string(name), Bytes(bytes.begin(), bytes.end()), std::exchange(next_eh_frame_, {})});
    by_index_[index] = &functions_.back();
    Place(functions_.back(), address, time);
  }

  void ReadMove(ByteCursor& body, PerfTime time) {
    body.Skip(8);  // The old address.
    const auto address = body.Read<std::uint64_t>();
    body.Skip(8);  // The size.
    const auto moved = by_index_.find(body.Read<std::uint64_t>());
    if (body.ok() && moved != by_index_.end()) Place(*moved->second, address, time);
  }

  void Place(const Function& function, std::uint64_t address, PerfTime time) {
    // An estimated time may be late, so then the first code at an address has always been there.
    bool replaced = false;
    code.Assign(address, address + function.code.size(), time, exact_ ? time : PerfTime{},
                {&function, address}, [&](const Placed&) { replaced = true; });
    if (replaced) epochs.Set(time, epochs.empty() ? 1 : epochs.latest() + 1);
  }

  [[nodiscard]] std::optional<PerfTime> FromMonotonic(std::uint64_t ns) const {
    if (!clock_.readable) return images_.opener().FromMonotonic(ns);
    const ClockReading now = ClockReading::Take(clock_);
    return now.records.ns != 0 ? std::optional(now.FromMonotonic(ns)) : std::nullopt;
  }

  [[nodiscard]] PerfTime ToPerfTime(std::uint64_t stamp) const {
    if (converts_) return FromMonotonic(stamp).value_or(PerfTime{});
    if (!tsc_) return {stamp + clock_offset_};
    return clock_.tsc ? clock_.tsc->ToPerfTime({stamp}) : PerfTime{};
  }

  ImageStore& images_;
  const Image& image_;
  const PerfTime mapped_at_;

  ImageStore::Clock clock_;
  bool swapped_ = false;
  bool tsc_ = false;
  bool exact_ = false;
  std::uint64_t created_ = 0;
  bool aligned_ = false;
  bool converts_ = false;  // By readings of both clocks.
  std::uint64_t clock_offset_ = 0;

  bool damaged_ = false;
  std::uint64_t offset_ = 0;
  std::uint64_t seen_size_ = 0;
  PerfTime latest_;
  PerfTime asked_ = kEndOfTime;
  Bytes next_eh_frame_;
  std::deque<Function> functions_;
  std::unordered_map<std::uint64_t, const Function*> by_index_;
};

JitDump::JitDump(ImageStore& images, std::shared_ptr<const Image> image, PerfTime mapped_at)
    : image_(std::move(image)), log_(std::make_unique<Log>(images, *image_, mapped_at)) {}

JitDump::~JitDump() = default;

std::optional<JitDump::Placed> JitDump::Find(std::uint64_t address, PerfTime time) const {
  const std::lock_guard lock(mutex_);
  log_->CatchUp(time);
  const auto range = log_->code.Find(address, time);
  if (!range) return std::nullopt;
  return *range->value;
}

std::optional<JitDump::Placed> JitDump::FindLike(
    std::uint64_t address, const std::function<ByteSpan(std::uint64_t)>& code_at) const {
  constexpr std::size_t kMaxCandidates = 256;
  const auto likeness = [&](const Placed& placed, std::uint64_t at) {
    const ByteSpan ran = code_at(at);
    const ByteSpan logged = ByteSpan(placed.function->code).subspan(at - placed.start);
    return std::ranges::mismatch(ran, logged).in1 - ran.begin();
  };
  std::unique_lock lock(mutex_);
  if (log_->MayHaveMore()) log_->CatchUp(kEndOfTime);
  const auto steps = log_->code.StepsAt(address);
  if (steps.size() == 1) return steps.front().value;
  const auto latest = steps.last(std::min(steps.size(), kMaxCandidates));
  const std::vector candidates(latest.begin(), latest.end());
  lock.unlock();

  std::optional<Placed> best;
  std::ptrdiff_t most = -1;
  bool doubtful = false;
  for (const auto& [since, placed] : candidates) {
    const std::ptrdiff_t alike = likeness(placed, address) + likeness(placed, placed.start);
    doubtful = alike == most ? doubtful || placed.function->name != best->function->name
                             : doubtful && alike < most;
    if (alike > std::exchange(most, std::max(most, alike))) best = placed;
  }
  if (doubtful) log_->NoticeDoubt();
  return best;
}

std::optional<std::size_t> JitDump::FinalCountAt(std::uint64_t address) const {
  const std::lock_guard lock(mutex_);
  if (log_->MayHaveMore()) return std::nullopt;
  return log_->code.StepsAt(address).size();
}

ByteSpan JitDump::CodeAt(std::uint64_t address, PerfTime time) const {
  const std::lock_guard lock(mutex_);
  log_->CatchUp(time);
  const auto range = log_->code.Find(address, time);
  if (!range) return {};
  const Placed& placed = *range->value;
  return ByteSpan(placed.function->code).subspan(address - placed.start, range->end - address);
}

JitDump::Epoch JitDump::EpochAt(PerfTime time) const {
  const std::lock_guard lock(mutex_);
  // Code is read as of its epoch's last moment, so an end that has been logged must be known.
  PerfTime known_until = kEndOfTime;
  if (log_->epochs.NextChange(time) == kEndOfTime) {
    // A runtime that is still running may replace code right after we have looked.
    const PerfTime now = log_->Now();
    if (now.ns != 0 && time != kEndOfTime) known_until = {std::max(now.ns, time.ns + 1)};
    log_->CatchUp(kEndOfTime);
  }
  const std::uint64_t* number = log_->epochs.At(time);
  return {number != nullptr ? *number : 0, std::min(log_->epochs.NextChange(time), known_until)};
}

}  // namespace auxreel
