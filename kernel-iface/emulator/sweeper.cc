#include "kernel-iface/emulator/sweeper.h"

#include <algorithm>
#include <queue>
#include <utility>
#include <vector>

#include "proto/record/time.h"

namespace auxreel::emulator {
namespace {

constexpr std::size_t kWordsInBatch = 1 << 20;
constexpr std::size_t kMaxMessageSize = 8192;

// How far a sweep moves the clock while every thread waits, so that the watermarks go on. The
// thread that wakes adds the real length of the wait.
constexpr std::uint64_t kIdleSweepTicks = 10 * kTicksPerNanosecond;

std::uint32_t ReadOnce(const std::uint32_t& word) {
  return __atomic_load_n(&word, __ATOMIC_RELAXED);
}

bool WaitsForItsTurn(unsigned kind) { return kind >= kProgram && kind <= kProgress; }

}  // namespace

Sweeper::Sweeper(const SharedMemory& memory, std::uint64_t pt_config, bool wants_true_path)
    : memory_(memory),
      cpu_{.pt_config = pt_config,
           .wants_true_path = wants_true_path,
           .last_activity = MonotonicNow().ns} {}

Result<bool> Sweeper::Sweep(std::uint64_t until) {
  AUXREEL_TRY(LookAtSlots());
  using Turn = std::pair<std::uint64_t, Slot*>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns;
  const auto line_up = [&](Slot& slot) {
    if (slot.ring.Unread().empty()) return;
    if (const std::uint64_t turn = TurnOf(slot); turn <= until) turns.emplace(turn, &slot);
  };
  for (auto& [number, slot] : slots_) line_up(slot);

  std::size_t words = 0;
  while (!turns.empty() && words < kWordsInBatch) {
    Slot& slot = *turns.top().second;
    turns.pop();
    words += Advance(slot, kWordsInBatch - words);
    line_up(slot);
  }
  if (words == 0 && cpu_.awake == 0 && started()) cpu_.now += kIdleSweepTicks;
  ReleaseSlots();
  ReportUntraced();
  if (refusal_) return Failure(*refusal_);
  return turns.empty();
}

// Whether a process lives is asked first, so that the ring of a dead one is whole.
Result<> Sweeper::LookAtSlots() {
  for (std::uint32_t number = 0; number < memory_.slot_count(); ++number) {
    if (!memory_.IsTaken(number) || slots_.contains(number)) continue;
    AUXREEL_ASSIGN(WordRing ring, memory_.MapRing(number));
    slots_.emplace(number, Slot{std::move(ring)});
  }
  for (auto& [number, slot] : slots_) {
    slot.alive = memory_.HasLivingProcess(number);
    slot.ring.Look();
    if (slot.ignored) slot.ring.ConsumeAll();
  }
  looked_at_ = MonotonicNow().ns;
  return {};
}

// A reading from the future, as from another time namespace, is not waited for.
std::uint64_t Sweeper::TurnOf(const Slot& slot) const {
  const auto words = slot.ring.Unread();
  if (words.size() < 3 || !WaitsForItsTurn(ReadOnce(words[0]) >> kKindShift)) return slot.clock;
  const std::uint64_t clock = std::uint64_t{ReadOnce(words[2])} << 32 | ReadOnce(words[1]);
  return clock <= looked_at_ ? clock : slot.clock;
}

// Reads up to the next message that must wait for its turn. Gives the count of words.
std::size_t Sweeper::Advance(Slot& slot, std::size_t limit) {
  slot.clock = TurnOf(slot);
  std::size_t done = 0;
  for (auto words = slot.ring.Unread(); !words.empty() && done < limit;
       words = slot.ring.Unread()) {
    const unsigned kind = ReadOnce(words[0]) >> kKindShift;
    if (done > 0 && WaitsForItsTurn(kind)) break;
    std::size_t count = 0;
    if (kind == kWrap) {
      count = words.size();
    } else if (kind != 0) {
      count = ReadMessage(slot, words);
    } else if (slot.process) {
      count = slot.process->RunBlocks(words.first(std::min(words.size(), limit - done)));
    }
    if (count == 0) {
      Reject(slot);
      break;
    }
    slot.ring.Consume(count);
    done += kind == kWrap ? 1 : count;
  }
  return done;
}

// Gives its count of words, or zero if it makes no sense.
std::size_t Sweeper::ReadMessage(Slot& slot, std::span<const std::uint32_t> words) {
  const std::uint32_t first = ReadOnce(words[0]);
  const std::size_t size = first % (1U << kKindShift);
  const ByteSpan rest = std::as_bytes(words.subspan(1));
  if (size > std::min(rest.size(), kMaxMessageSize)) return 0;
  message_.assign(rest.begin(), rest.begin() + static_cast<std::ptrdiff_t>(size));
  if (!Apply(slot, {first >> kKindShift, message_})) return 0;
  return 1 + AlignUp(size, sizeof first) / sizeof first;
}

bool Sweeper::Apply(Slot& slot, const ToolMessage& message) {
  if (WaitsForItsTurn(message.kind) || message.kind == kEnterKernel) {
    const auto [reading, slept] = message.As<ClockMessage>();
    const std::uint64_t clock = std::clamp<std::uint64_t>(reading, cpu_.last_activity, looked_at_);
    if (message.kind == kLeaveKernel && slept != 0 && cpu_.awake == 0) {
      cpu_.now += (clock - cpu_.last_activity) * kTicksPerNanosecond;
    }
    cpu_.last_activity = clock;
  }
  if (slot.process) return slot.process->Apply(message);
  if (message.kind != kRefusal || started()) return Start(slot, message);
  refusal_ = ExplainObstacle(message);
  return true;
}

bool Sweeper::Start(Slot& slot, const ToolMessage& message) {
  const auto start = message.As<StartMessage>();
  const ProcessTracer* parent = nullptr;
  if (message.kind == kChild) {
    const auto found = slots_.find(start.parent_slot);
    if (found == slots_.end() || !found->second.process) return false;
    parent = found->second.process.get();
  } else if (message.kind != kProgram) {
    return false;
  }
  if (start.pid <= 0) return false;

  // The program that called exec, or one that had this id before, has written all that it will.
  for (auto& [number, other] : slots_) {
    if (!other.process || other.process.get() == parent || other.process->pid() != start.pid ||
        (other.alive && !other.process->execing())) {
      continue;
    }
    std::exchange(other.process, nullptr)->End();
    other.ignored = true;
    other.ring.ConsumeAll();
  }
  slot.process = std::make_unique<ProcessTracer>(cpu_, start, parent);
  return true;
}

void Sweeper::Reject(Slot& slot) {
  Gap gap{.cause = GapCause::kBadTrace};
  std::string who = "a process";
  if (const auto process = std::exchange(slot.process, nullptr)) {
    process->Abandon();
    gap.pid = process->pid();
    who = fmt::format("process {}", gap.pid);
  }
  if (cpu_.running != nullptr) cpu_.running->Preempt();
  gap.time = TimeOf(cpu_.now);
  cpu_.swept.batch.gaps.push_back(gap);
  cpu_.swept.notices.push_back(who + " goes on untraced: the emulator's memory was written over");
  slot.ignored = true;
  slot.ring.ConsumeAll();
}

void Sweeper::ReleaseSlots() {
  for (auto entry = slots_.begin(); entry != slots_.end();) {
    auto& [number, slot] = *entry;
    if (slot.alive || !slot.ring.Unread().empty()) {
      slot.ring.Release();
      ++entry;
      continue;
    }
    if (slot.process) slot.process->End();
    memory_.Free(number);
    entry = slots_.erase(entry);
  }
}

void Sweeper::ReportUntraced() {
  if (memory_.TakeUntracedCount() == 0) return;
  cpu_.swept.batch.gaps.push_back({.cause = GapCause::kOverload, .time = TimeOf(cpu_.now)});
  if (std::exchange(told_of_untraced_, true)) return;
  cpu_.swept.notices.push_back(
      fmt::format("the emulator traces at most {} processes at a time; the others run untraced",
                  memory_.slot_count()));
}

void Sweeper::Finish() {
  std::size_t threads = 0;
  for (auto& [number, slot] : slots_) {
    if (!slot.process) continue;
    threads += slot.process->thread_count();
    std::exchange(slot.process, nullptr)->Abandon();
  }
  if (threads == 0) return;
  cpu_.swept.notices.push_back(
      fmt::format("the command has ended; {} of its children's threads go on untraced", threads));
}

Swept Sweeper::Take() {
  for (auto& [number, slot] : slots_) {
    if (slot.process) slot.process->Flush();
  }
  Batch& batch = cpu_.swept.batch;
  batch.records_until = batch.trace_until =
      TimeOf(cpu_.running != nullptr ? cpu_.running->watermark() : cpu_.now);
  return std::exchange(cpu_.swept, {});
}

void Sweeper::Resume() {
  for (auto& [number, slot] : slots_) slot.ring.Resume();
}

}  // namespace auxreel::emulator
