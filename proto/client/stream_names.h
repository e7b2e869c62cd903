// Names the threads and addresses of a `perf` stream by what the stream itself has said. Unlike the
// decoder's task table it knows only the present, since the daemon sends all in time order, and it
// reads no file. Owned by a BatchStream, on its thread.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "base/hash.h"
#include "proto/client/batch_stream.h"
#include "proto/names/carried_names.h"

namespace auxreel {

class StreamNames {
 public:
  // These three end the life of the text that the others have given.
  void Apply(const Sideband& sideband);
  void AddNames(ByteSpan payload);
  void ForgetTasks();

  std::string_view CommOf(std::int32_t tid) {
    if (tid != last_tid_) LookUpThread(tid);
    return last_comm_;
  }

  NamedAddress At(std::int32_t pid, std::uint64_t address, PerfTime time) {
    const Place& place = *SlotFor(pid, address, time).place;
    return {address, place.sym, place.dso};
  }

  void Prefetch(std::int32_t pid, std::uint64_t address) const {
    __builtin_prefetch(&slots_[SlotOf(pid, address, kSlotBits)]);
  }

  // A return address, under the name of its call.
  NamedAddress Caller(std::int32_t pid, std::uint64_t address, PerfTime time);

 private:
  struct Mapped {
    MmapRecord record;  // Its path is in `path`.
    std::string path;
    std::string dso;
    bool is_function = false;  // A KSYMBOL record announced it, and `dso` is its name too.
  };
  struct Range {
    std::uint64_t end = 0;
    std::uint64_t bias = 0;  // An address less its offset.
    std::shared_ptr<const Mapped> mapped;
  };
  using Ranges = std::map<std::uint64_t, Range>;  // By start.

  struct Process {
    Ranges ranges;
    std::size_t threads = 0;
  };
  struct Task {
    std::int32_t pid = -1;
    std::string comm;
    std::uint64_t exit = 0;  // Which exit ended it, if one has.
  };

  struct Place {
    std::string sym;
    std::string_view dso;
  };

  // A large program's branches touch a hundred thousand addresses, so these are kept small.
  struct Slot {
    std::uint64_t address = 0;
    const Place* place = nullptr;
    std::int32_t pid = 0;
    std::uint32_t stamp : 31 = 0;
    bool entered : 1 = false;  // A function's start, which an interrupt or a signal put in a chain.
  };
  static constexpr int kSlotBits = 18;

  const Slot& SlotFor(std::int32_t pid, std::uint64_t address, PerfTime time) {
    Slot& slot = slots_[SlotOf(pid, address, kSlotBits)];
    const bool settled = time >= names_->newest();
    if (slot.address != address || slot.pid != pid || slot.stamp != stamp_ || !settled) {
      slot = {.address = address, .pid = pid, .stamp = (settled ? stamp_ : 0) & kLastStamp};
      LookUp(slot, OrLatest(time));
    }
    return slot;
  }

  void Outdate();
  const Place* PlaceOf(const CarriedName* name, std::string_view dso, bool is_function = false);
  void LookUp(Slot& slot, PerfTime time);
  void LookUpThread(std::int32_t tid);
  [[nodiscard]] const Range* RangeAt(std::int32_t pid, std::uint64_t address) const;

  void Take(const auto& /*record*/) {}
  void Take(const MmapRecord& record);
  void Take(const KsymbolRecord& record);
  void Take(const CommRecord& record);
  void Take(const ForkRecord& record);
  void Take(const ExitRecord& record);
  Task& Start(std::int32_t pid, std::int32_t tid);
  void Release(std::int32_t pid);
  void Assign(Ranges& ranges, std::uint64_t start, std::uint64_t size, Range range);

  std::unordered_map<std::int32_t, Task> tasks_;
  std::unordered_map<std::int32_t, Process> processes_;
  Ranges kernel_;
  Range kernel_text_;  // Also for the modules that no record tells of.
  std::deque<std::pair<std::int32_t, std::uint64_t>> exits_;
  std::uint64_t exit_count_ = 0;

  // The second gathers the latest names, and takes over once it has all that is still needed.
  std::unique_ptr<CarriedNames> names_ = std::make_unique<CarriedNames>();
  std::unique_ptr<CarriedNames> next_names_;
  std::size_t name_bytes_ = 0;
  std::map<std::tuple<const CarriedName*, std::string, bool>, Place> places_;
  bool has_jit_code_ = false;

  std::vector<Slot> slots_{std::size_t{1} << kSlotBits};
  static constexpr std::uint32_t kLastStamp = INT32_MAX;
  std::uint32_t stamp_ = 1;  // Grows whenever an answer may change.
  std::int32_t last_tid_ = -1;
  std::string_view last_comm_;
};

}  // namespace auxreel
