#include "decoder/trace/task_table.h"

#include <sys/mman.h>

#include <deque>
#include <map>
#include <queue>
#include <set>
#include <string>
#include <unordered_map>

#include "decoder/program/kernel_files.h"
#include "decoder/trace/kernel_map.h"
#include "decoder/trace/memory_map.h"
#include "decoder/trace/pinned_pages.h"
#include "decoder/trace/uprobe_page.h"
#include "proto/event/events.h"

namespace auxreel {
namespace {

// A task's last samples follow its EXIT, by as long as it takes to free its memory.
constexpr std::uint64_t kExitGraceNs = 5'000'000'000;
constexpr std::size_t kMaxLingering = 4096;
constexpr std::size_t kMaxLingeringRanges = 256 << 10;

struct Identity {
  std::int32_t pid = -1;
  std::string comm;
};

struct Thread {
  History<Identity> identities;
  std::uint64_t exit = 0;  // Which Exit ended it, if one has.
  PerfTime exit_time;
};

struct Process {
  History<MemoryMap> spaces;
  std::set<std::int32_t> tids;  // Those that linger included.

  // Its code was other before this, and that is forgotten. Trace that comes so late gets no code.
  PerfTime code_known_from;
};

struct Exit {
  PerfTime time;
  std::int32_t tid;
  std::uint64_t number;
  std::size_t ranges = 0;  // That it keeps alive, if it is a process's first thread.
};

// An id whose thread or process has a past that can be forgotten once `time` has gone by.
struct Expiry {
  PerfTime time;
  std::int32_t id;
  bool operator<(const Expiry& other) const { return time > other.time; }
};

Sideband RecordOf(std::int32_t pid, const Mapping& mapping) {
  MmapRecord record = mapping.image->record();
  record.start = mapping.start;
  record.size = mapping.end - mapping.start;
  record.pid = record.tid = pid;
  record.file_offset = mapping.file_offset;
  record.prot = PROT_READ | (mapping.executable ? PROT_EXEC : 0);
  record.flags = MAP_PRIVATE;
  return {record, {pid, pid}};
}

}  // namespace

class TaskTable::State {
 public:
  explicit State(ImageStore& images) : images_(images) {}

  // Each of these returns whether mappings changed.
  bool Apply(const auto& /*record*/, PerfTime /*time*/) { return false; }

  bool Apply(const MmapRecord& record, PerfTime time) {
    if (record.pid == kKernel) return kernel_.Map(record, time);
    Meet(record.pid, record.tid);
    if (!SpaceOf(record.pid).Map(images_, record, time)) return false;
    expiries_.push({time, record.pid});
    return true;
  }

  bool Apply(const CommRecord& record, PerfTime time) {
    if (record.pid < 0 || record.tid < 0) return false;
    const auto known = threads_.find(record.tid);
    if (record.exec || known == threads_.end() ||
        known->second.identities.latest().pid != record.pid) {
      Start(record.tid, {record.pid, std::string(record.name)}, time);
    } else {
      known->second.identities.Set(time, {record.pid, std::string(record.name)});
      expiries_.push({time, record.tid});
    }
    if (!record.exec) return false;
    Renew(record.pid, MemoryMap(), time);
    return true;
  }

  bool Apply(const ForkRecord& record, PerfTime time) {
    if (record.pid < 0 || record.tid < 0) return false;
    if (record.existed && threads_.contains(record.tid)) return false;
    Start(record.tid, {record.pid, std::string(CommOf(record.parent_tid, kEndOfTime))}, time);
    if (record.existed || record.pid == record.parent_pid || record.pid != record.tid) return false;
    const MemoryMap* parent = FindSpace(record.parent_pid, kEndOfTime);
    Renew(record.pid, parent != nullptr ? parent->Fork() : MemoryMap(), time);
    return true;
  }

  bool Apply(const ExitRecord& record, PerfTime time) {
    Meet(record.pid, record.tid);  // Or its last switch would, and it would stay for ever.
    End(record.tid, time);
    return false;
  }

  bool Apply(const ItraceStartRecord& record, PerfTime /*time*/) {
    Meet(record.pid, record.tid);
    return false;
  }

  bool Apply(const KsymbolRecord& record, PerfTime time) {
    kernel_.Apply(record, time);
    return true;
  }

  bool Apply(const TextPokeRecord& record, PerfTime time) {
    kernel_.Apply(record, time);
    return false;
  }

  void PokeProcess(std::int32_t pid, const TextPokeRecord& record, PerfTime time) {
    if (processes_.contains(pid) && SpaceOf(pid).Poke(record, time)) expiries_.push({time, pid});
  }

  // Returns whether a process is gone.
  bool Forget(PerfTime before) {
    pinned_.Release();
    kernel_.Forget(before);
    for (; !expiries_.empty() && expiries_.top().time <= before; expiries_.pop()) {
      Expire(expiries_.top().id, before);
    }
    const std::size_t processes = processes_.size();
    for (; !exits_.empty() && exits_.front().time <= before; exits_.pop_front()) {
      lingering_.push_back(exits_.front());
      lingering_ranges_ += exits_.front().ranges;
    }
    for (; !lingering_.empty() && OldestMustGo(before); lingering_.pop_front()) {
      lingering_ranges_ -= lingering_.front().ranges;
      Reap(lingering_.front());
    }
    return processes_.size() != processes;
  }

  [[nodiscard]] const Identity* IdentityOf(std::int32_t tid, PerfTime time) const {
    const auto thread = threads_.find(tid);
    return thread == threads_.end() ? nullptr : thread->second.identities.At(time);
  }

  [[nodiscard]] std::string_view CommOf(std::int32_t tid, PerfTime time) const {
    const Identity* identity = IdentityOf(tid, time);
    return identity != nullptr ? identity->comm : std::string_view();
  }

  [[nodiscard]] const MemoryMap* FindSpace(std::int32_t pid, PerfTime time) const {
    const auto process = processes_.find(pid);
    return process == processes_.end() ? nullptr : process->second.spaces.At(time);
  }

  [[nodiscard]] std::optional<Mapping> MappingAt(std::int32_t pid, std::uint64_t address,
                                                 PerfTime time) const {
    // The top bit does not settle it: the vsyscall page has it, and a 32-bit kernel has not.
    std::optional<Mapping> mapping;
    if (const MemoryMap* space = FindSpace(pid, time)) mapping = space->MappingAt(address, time);
    if (!mapping) mapping = kernel_.MappingAt(address, time);
    return mapping ? mapping : images_.BareMappingAt(address);
  }

  [[nodiscard]] ByteSpan CodeAt(std::int32_t pid, std::uint64_t address, PerfTime time) const {
    const auto process = IsKernelAddress(address) ? processes_.end() : processes_.find(pid);
    if (process != processes_.end() && time < process->second.code_known_from) return {};
    const ByteSpan code = PieceAt(pid, address, time);
    if (code.empty() || code.size() >= kLongestInstruction) return code;
    Bytes joined(code.begin(), code.end());
    while (joined.size() < kLongestInstruction) {
      const ByteSpan next = PieceAt(pid, address + joined.size(), time);
      if (next.empty()) break;
      Append(joined, next.first(std::min(next.size(), kLongestInstruction)));
    }
    return joined.size() == code.size() ? code : pinned_.Keep(joined);
  }

  [[nodiscard]] CodeVersion VersionOf(std::int32_t pid, PerfTime time) const {
    if (pid == kKernel) return kernel_.VersionAt(time);
    // A process that is not known can still run bare images.
    CodeVersion version{std::uint64_t{1} << 63 | static_cast<std::uint32_t>(pid)};
    const auto process = processes_.find(pid);
    if (process == processes_.end()) return version;
    if (const PerfTime known = process->second.code_known_from; time < known) {
      return {version.id | std::uint64_t{1} << 62, known};
    }
    const History<MemoryMap>& spaces = process->second.spaces;
    if (const MemoryMap* space = spaces.At(time)) version = space->VersionAt(time);
    version.until = std::min(version.until, spaces.NextChange(time));
    return version;
  }

  [[nodiscard]] std::vector<Sideband> Preamble(PerfTime time) const {
    std::vector<Sideband> records = kernel_.Preamble(time);

    // A process's first thread comes before its others, whatever their numbers.
    std::map<std::int32_t, std::set<std::pair<bool, std::int32_t>>> running;
    for (const auto& [tid, thread] : threads_) {
      const Identity* identity = thread.identities.At(time);
      if (identity == nullptr || (thread.exit != 0 && thread.exit_time <= time)) continue;
      running[identity->pid].emplace(tid != identity->pid, tid);
    }
    for (const auto& [pid, threads] : running) {
      for (const auto& [later, tid] : threads) {
        records.push_back({CommRecord{pid, tid, CommOf(tid, time)}, {pid, tid}});
        if (CommOf(tid, time).empty()) records.back().body = ForkRecord{{pid, pid, tid, pid}, true};
      }
      const MemoryMap* space = FindSpace(pid, time);
      if (space == nullptr) continue;
      for (const Mapping& mapping : space->Mappings(time))
        records.push_back(RecordOf(pid, mapping));
      if (const GeneratedCode* generated = space->generated_code()) {
        for (const auto& poke : generated->Pokes(time)) records.push_back({poke, {pid, pid}});
      }
    }
    return records;
  }

  [[nodiscard]] std::size_t CountEntries() const {
    std::size_t count = kernel_.CountEntries() + expiries_.size();
    for (const auto& [tid, thread] : threads_) count += thread.identities.steps().size();
    for (const auto& [pid, process] : processes_) {
      for (const auto& step : process.spaces.steps()) count += step.value.CountEntries();
    }
    return count;
  }

  // Takes note of a thread that no record has introduced.
  void Meet(std::int32_t pid, std::int32_t tid) {
    if (pid >= 0 && tid >= 0 && !threads_.contains(tid)) Start(tid, {pid}, {});
  }

 private:
  void Start(std::int32_t tid, Identity identity, PerfTime time) {
    Thread& thread = threads_[tid];
    if (!thread.identities.empty() && thread.identities.latest().pid != identity.pid) {
      // The id's previous process may have lost its last thread, and is then dropped in Expire().
      const std::int32_t old_pid = thread.identities.latest().pid;
      processes_[old_pid].tids.erase(tid);
      expiries_.push({time, old_pid});
    }
    processes_[identity.pid].tids.insert(tid);
    thread.identities.Set(time, std::move(identity));
    thread.exit = 0;
    expiries_.push({time, tid});
  }

  void End(std::int32_t tid, PerfTime time) {
    const auto thread = threads_.find(tid);
    if (thread == threads_.end() || thread->second.exit != 0) return;
    thread->second.exit = ++exit_count_;
    thread->second.exit_time = time;
    const MemoryMap* space = FindSpace(tid, kEndOfTime);
    exits_.push_back({time, tid, exit_count_, space != nullptr ? space->size() : 0});
  }

  // After an exec, or when a pid is used again, no other thread is left.
  void Renew(std::int32_t pid, MemoryMap space, PerfTime time) {
    Process& process = processes_[pid];
    for (const std::int32_t tid : process.tids) {
      if (tid != pid) End(tid, time);
    }
    process.spaces.Set(time, std::move(space));
    expiries_.push({time, pid});
  }

  MemoryMap& SpaceOf(std::int32_t pid) {
    History<MemoryMap>& spaces = processes_[pid].spaces;
    return spaces.empty() ? spaces.Set({}, MemoryMap()) : spaces.latest();
  }

  void Expire(std::int32_t id, PerfTime before) {
    if (const auto thread = threads_.find(id); thread != threads_.end()) {
      thread->second.identities.Forget(before);
    }
    const auto process = processes_.find(id);
    if (process == processes_.end()) return;
    History<MemoryMap>& spaces = process->second.spaces;
    PerfTime& known = process->second.code_known_from;
    known = std::max(known, LastChange(spaces, before));
    spaces.Forget(before);
    if (!spaces.empty()) {
      MemoryMap& oldest = spaces.steps().front().value;
      known = std::max(known, oldest.LastCodeChange(before));
      oldest.Forget(before);
    }
    if (process->second.tids.empty() && orphans_.insert(id).second) {
      lingering_.push_back({before, id, 0});
    }
  }

  [[nodiscard]] bool OldestMustGo(PerfTime now) const {
    const Exit& oldest = lingering_.front();
    return lingering_.size() > kMaxLingering ||
           lingering_ranges_ - oldest.ranges > kMaxLingeringRanges ||
           (oldest.time.ns != 0 && now != kEndOfTime && oldest.time.ns + kExitGraceNs < now.ns);
  }

  void Reap(const Exit& exit) {
    std::int32_t pid = exit.tid;
    if (exit.number == 0) {
      orphans_.erase(pid);
    } else {
      const auto thread = threads_.find(exit.tid);
      if (thread == threads_.end() || thread->second.exit != exit.number) return;
      pid = thread->second.identities.latest().pid;
      processes_[pid].tids.erase(exit.tid);
      threads_.erase(thread);
    }
    if (processes_[pid].tids.empty()) processes_.erase(pid);
  }

  // Generated code lies over all other. It is what really ran, so a jitdump is not asked.
  [[nodiscard]] ByteSpan PieceAt(std::int32_t pid, std::uint64_t address, PerfTime time) const {
    const MemoryMap* space = FindSpace(pid, time);
    const GeneratedCode* generated = space != nullptr ? space->generated_code() : nullptr;
    if (generated == nullptr) return MappedPieceAt(pid, address, time);
    if (const ByteSpan code = generated->At(address, time); !code.empty()) return code;
    const auto mapping = MappingAt(pid, address, time);
    if (!mapping || mapping->image->kind() == Image::Kind::kAnonymous) return {};
    const ByteSpan code = MappedPieceAt(pid, address, time);
    return code.first(generated->SizeBefore(address, code.size(), time));
  }

  // The code from `address` to the end of its page, mapping or JIT function.
  [[nodiscard]] ByteSpan MappedPieceAt(std::int32_t pid, std::uint64_t address,
                                       PerfTime time) const {
    const auto mapping = MappingAt(pid, address, time);
    if (!mapping || !mapping->executable) return {};
    const Image& image = *mapping->image;
    if (image.kind() == Image::Kind::kAnonymous) {
      const JitDump* jit = FindSpace(pid, time)->jit_dump();
      return jit != nullptr ? jit->CodeAt(address, time) : ByteSpan();
    }
    if (image.record().path == kUprobePageName) return UprobePageCode(address - mapping->start);
    ByteSpan bytes = pinned_.Read(images_, image, mapping->OffsetOf(address));
    bytes = bytes.first(std::min(bytes.size(), mapping->end - address));
    if (image.kind() == Image::Kind::kFile) return bytes;
    return kernel_.WithPokes(bytes, *mapping, address, time, pinned_);
  }

  ImageStore& images_;
  mutable PinnedPages pinned_;

  std::unordered_map<std::int32_t, Thread> threads_;
  std::unordered_map<std::int32_t, Process> processes_;
  std::priority_queue<Expiry> expiries_;
  std::deque<Exit> exits_;      // That questions may still be earlier than.
  std::deque<Exit> lingering_;  // The others. Number 0 is a process that has lost its threads' ids.
  std::size_t lingering_ranges_ = 0;
  std::set<std::int32_t> orphans_;
  std::uint64_t exit_count_ = 0;
  KernelMap kernel_{images_};
};

TaskTable::TaskTable(ImageStore& images)
    : images_(images), state_(std::make_unique<State>(images)) {}

TaskTable::~TaskTable() = default;

void TaskTable::Apply(const Sideband& record) {
  if (IsGuestMode(record.cpu_mode)) return;
  if (std::holds_alternative<SwitchRecord>(record.body)) state_->Meet(record.id.pid, record.id.tid);
  const PerfTime time = record.id.time == kEndOfTime ? PerfTime{} : record.id.time;
  if (const auto* poke = std::get_if<TextPokeRecord>(&record.body);
      poke != nullptr && record.cpu_mode == PERF_RECORD_MISC_USER &&
      !IsKernelAddress(poke->address)) {
    return state_->PokeProcess(record.id.pid, *poke, time);
  }
  if (std::visit([&](const auto& body) { return state_->Apply(body, time); }, record.body)) {
    ++map_changes_;
  }
}

void TaskTable::Forget(PerfTime before) {
  if (!state_->Forget(before)) return;
  ++map_changes_;
  images_.CloseUnmapped();
}

std::optional<std::int32_t> TaskTable::PidOf(std::int32_t tid, PerfTime time) const {
  if (const Identity* identity = state_->IdentityOf(tid, time)) return identity->pid;
  return tid == 0 ? std::optional(0) : std::nullopt;
}

std::string_view TaskTable::CommOf(std::int32_t tid, PerfTime time) const {
  const std::string_view comm = state_->CommOf(tid, time);
  return comm.empty() && tid == 0 ? "swapper" : comm;
}

ByteSpan TaskTable::CodeAt(std::int32_t pid, std::uint64_t address, PerfTime time) const {
  return state_->CodeAt(pid, address, time);
}

CodeVersion TaskTable::VersionOf(std::int32_t pid, PerfTime time) const {
  return state_->VersionOf(pid, time);
}

std::optional<Mapping> TaskTable::MappingAt(std::int32_t pid, std::uint64_t address,
                                            PerfTime time) const {
  return state_->MappingAt(pid, address, time);
}

std::vector<Mapping> TaskTable::MappingsOf(std::int32_t pid) const {
  const MemoryMap* space = state_->FindSpace(pid, kEndOfTime);
  return space != nullptr ? space->Mappings(kEndOfTime) : std::vector<Mapping>();
}

const JitDump* TaskTable::JitDumpOf(std::int32_t pid, PerfTime time) const {
  const MemoryMap* space = state_->FindSpace(pid, time);
  return space != nullptr ? space->jit_dump() : nullptr;
}

std::vector<Sideband> TaskTable::Preamble(PerfTime time) const { return state_->Preamble(time); }

std::size_t TaskTable::CountEntries() const { return state_->CountEntries(); }

std::optional<std::uint64_t> TaskTable::KernelSymbolAddress(std::string_view name) const {
  return images_.kernel().AddressOf(name);
}

}  // namespace auxreel
