#include "proto/client/stream_names.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>
#include <variant>

#include "proto/names/demangle.h"
#include "proto/names/mapped_path.h"

namespace auxreel {
namespace {

// A task's last samples follow its EXIT, so this many stay after theirs.
constexpr std::size_t kLingeringTasks = 4096;
constexpr std::size_t kMostPlaces = 1 << 19;

}  // namespace

void StreamNames::Apply(const Sideband& sideband) {
  if (IsGuestMode(sideband.cpu_mode)) return;
  std::visit([this](const auto& record) { this->Take(record); }, sideband.body);
  LookUpThread(-1);
}

void StreamNames::AddNames(ByteSpan payload) {
  // A name that holds for all time is for addresses that nothing has mentioned yet, so the answers
  // so far stand. JIT code is renamed even where there are no times.
  const PerfTime newest = names_->newest();
  names_->Add(payload);
  if (names_->newest() != newest || has_jit_code_) Outdate();

  if (next_names_) next_names_->Add(payload);
  name_bytes_ += payload.size();
  if (name_bytes_ < 2 * kMaxToldBytes) return;
  name_bytes_ = 0;
  if (auto recent = std::exchange(next_names_, std::make_unique<CarriedNames>())) {
    names_ = std::move(recent);
    places_.clear();
    Outdate();
  }
}

void StreamNames::ForgetTasks() {
  tasks_.clear();
  processes_.clear();
  kernel_.clear();
  exits_.clear();
  Outdate();
  LookUpThread(-1);
}

void StreamNames::Outdate() {
  if (places_.size() > kMostPlaces) places_.clear();
  if (stamp_++ < kLastStamp) return;
  std::ranges::fill(slots_, Slot{});
  stamp_ = 1;
}

NamedAddress StreamNames::Caller(std::int32_t pid, std::uint64_t address, PerfTime time) {
  NamedAddress named = At(pid, address - (SlotFor(pid, address, time).entered ? 0 : 1), time);
  named.ip = address;
  return named;
}

const StreamNames::Place* StreamNames::PlaceOf(const CarriedName* name, std::string_view dso,
                                               bool is_function) {
  const auto [entry, added] = places_.try_emplace({name, std::string(dso), is_function});
  if (added) {
    entry->second = {
        name != nullptr ? Demangle(name->name).name : std::string(is_function ? dso : ""),
        std::get<std::string>(entry->first)};
  }
  return &entry->second;
}

void StreamNames::LookUpThread(std::int32_t tid) {
  const auto task = tasks_.find(tid);
  last_tid_ = tid;
  last_comm_ = task != tasks_.end() ? task->second.comm : std::string_view();
  if (tid == 0 && last_comm_.empty()) last_comm_ = "swapper";
}

const StreamNames::Range* StreamNames::RangeAt(std::int32_t pid, std::uint64_t address) const {
  const auto process = processes_.find(pid);
  for (const Ranges* ranges :
       {process != processes_.end() ? &process->second.ranges : &kernel_, &kernel_}) {
    const auto after = ranges->upper_bound(address);
    if (after != ranges->begin() && address < std::prev(after)->second.end) {
      return &std::prev(after)->second;
    }
  }
  return kernel_text_.mapped && IsKernelAddress(address) ? &kernel_text_ : nullptr;
}

void StreamNames::LookUp(Slot& slot, PerfTime time) {
  const std::uint64_t address = slot.address;
  const Range* range = RangeAt(slot.pid, address);
  if (range == nullptr || range->mapped->is_function) {
    slot.place =
        range != nullptr ? PlaceOf(nullptr, range->mapped->dso, true) : PlaceOf(nullptr, "");
    return;
  }
  const Mapped& mapped = *range->mapped;
  std::uint64_t offset = address - range->bias;
  const CarriedName* name =
      IsAnonymousCode(mapped.record) ? nullptr : names_->Find(mapped.record, offset, time);
  // A memory file that the stream does not describe holds a JIT's output. A child has the code of
  // its parent, and names of its own.
  if (name == nullptr && (IsAnonymousCode(mapped.record) || IsMemoryFile(mapped.path))) {
    has_jit_code_ = true;
    offset = address;
    name = names_->Find({.pid = slot.pid, .prot = PROT_EXEC, .path = "//anon"}, offset, time);
  }
  if (name != nullptr && name->name.empty()) name = nullptr;
  slot.place = PlaceOf(name, name != nullptr && !name->dso.empty() ? name->dso : mapped.dso);
  slot.entered = name != nullptr && name->entered && offset == name->offset;
}

// Without `range.mapped`, it only unmaps.
void StreamNames::Assign(Ranges& ranges, std::uint64_t start, std::uint64_t size, Range range) {
  range.end = start + std::min(size, UINT64_MAX - start);
  for (const std::uint64_t cut : {start, range.end}) {
    const auto after = ranges.lower_bound(cut);
    if (after == ranges.begin() || std::prev(after)->second.end <= cut) continue;
    Range& before = std::prev(after)->second;
    ranges.emplace(cut, before);
    before.end = cut;
  }
  ranges.erase(ranges.lower_bound(start), ranges.lower_bound(range.end));
  if (range.mapped && start < range.end) ranges.emplace(start, std::move(range));
  Outdate();
}

void StreamNames::Take(const MmapRecord& record) {
  const auto mapped = std::make_shared<Mapped>(
      Mapped{.record = record, .path = std::string(record.path), .dso = std::string(record.path)});
  mapped->record.path = mapped->path;
  if (record.pid == -1) {
    if (record.path.starts_with(kKernelName)) {
      mapped->dso = kKernelName;
      kernel_text_.mapped = mapped;
    }
    return Assign(kernel_, record.start, record.size, {.mapped = mapped});
  }
  if (IsAnonymousCode(record)) mapped->dso = fmt::format("/tmp/perf-{}.map", record.pid);
  if (!tasks_.contains(record.tid)) Start(record.pid, record.tid);
  // Old kernels give the vdso's address as its offset.
  const std::uint64_t offset = record.path == kVdsoName ? 0 : record.file_offset;
  Assign(processes_[record.pid].ranges, record.start, record.size,
         {.bias = record.start - offset, .mapped = mapped});
}

void StreamNames::Take(const KsymbolRecord& record) {
  Range range;
  if (!record.unregister) {
    range.mapped =
        std::make_shared<Mapped>(Mapped{.dso = std::string(record.name), .is_function = true});
  }
  Assign(kernel_, record.address, record.size, std::move(range));
}

void StreamNames::Take(const CommRecord& record) {
  if (record.pid < 0 || record.tid < 0) return;
  const auto known = tasks_.find(record.tid);
  const bool renamed = !record.exec && known != tasks_.end() && known->second.pid == record.pid;
  (renamed ? known->second : Start(record.pid, record.tid)).comm = record.name;
  if (!record.exec) return;
  processes_[record.pid].ranges.clear();
  Outdate();
}

void StreamNames::Take(const ForkRecord& record) {
  if (record.pid < 0 || record.tid < 0 || (record.existed && tasks_.contains(record.tid))) return;
  LookUpThread(record.parent_tid);
  std::string comm(last_comm_);
  Start(record.pid, record.tid).comm = std::move(comm);
  if (record.existed || record.pid == record.parent_pid || record.pid != record.tid) return;
  const auto parent = processes_.find(record.parent_pid);
  processes_[record.pid].ranges = parent != processes_.end() ? parent->second.ranges : Ranges();
  Outdate();
}

void StreamNames::Take(const ExitRecord& record) {
  const auto ended = tasks_.find(record.tid);
  if (ended == tasks_.end()) return;
  exits_.emplace_back(record.tid, ended->second.exit = ++exit_count_);
  if (exits_.size() <= kLingeringTasks) return;
  const auto [tid, exit] = exits_.front();
  exits_.pop_front();
  const auto oldest = tasks_.find(tid);
  if (oldest == tasks_.end() || oldest->second.exit != exit) return;  // Its id is in use again.
  Release(oldest->second.pid);
  tasks_.erase(oldest);
}

StreamNames::Task& StreamNames::Start(std::int32_t pid, std::int32_t tid) {
  ++processes_[pid].threads;
  const auto [task, added] = tasks_.try_emplace(tid);
  if (!added) Release(task->second.pid);
  return task->second = {.pid = pid};
}

void StreamNames::Release(std::int32_t pid) {
  if (--processes_[pid].threads > 0) return;
  processes_.erase(pid);
  Outdate();
}

}  // namespace auxreel
