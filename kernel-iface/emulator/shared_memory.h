#pragma once

#include <linux/limits.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

// The memory that a recording shares with the plugin in every process that it traces. It is a
// System V segment, since a number survives exec and gives the program no descriptor to trip over.
namespace auxreel::emulator {

inline constexpr std::size_t kMaxThreads = 1024;  // At a time.
inline constexpr std::size_t kDataRingSize = std::size_t{64} << 10;
inline constexpr std::size_t kTruthRingSize = std::size_t{2} << 20;

template <std::size_t Size>
void SetText(std::array<char, Size>& field, std::string_view text) {
  field[text.copy(field.data(), Size - 1)] = '\0';
}

// How far a thread has come. A crash or a kill gives no warning, so the plugin keeps this current
// at every block, and the recording ends the trace from it.
struct Checkpoint {
  std::uint64_t trace_written;
  std::uint64_t truth_written;
  std::uint64_t tick;
  std::uint64_t ip;            // Of the block that is running; zero in the kernel.
  std::uint64_t outcomes;      // TNT bits not yet in a packet, behind a leading 1.
  std::uint64_t instructions;  // Since the last taken branch.
};

// The rings of one thread.
struct Slot {
  enum class State : std::uint32_t { kFree, kClaimed, kLive };
  static constexpr std::uint64_t kInKernel = UINT64_MAX;

  std::atomic<State> state;
  std::int32_t pid;
  std::int32_t parent_pid;
  std::int32_t tid;

  // Robust, and held by the thread, so that the kernel tells of its end however that comes.
  pthread_mutex_t alive;

  // Nothing that the thread has yet to publish is older than this tick. A thread in the kernel
  // takes the shared clock's time when it comes back, so the clock speaks for it.
  std::atomic<std::uint64_t> watermark;

  std::atomic<bool> execing;         // The thread's id lives on in a new program.
  std::array<char, 256> unfollowed;  // Why that program runs outside the emulator, if it does.

  // Written in turn, so that one is always whole.
  alignas(64) std::array<Checkpoint, 2> checkpoints;
  std::atomic<std::uint32_t> latest_checkpoint;

  alignas(64) perf_event_mmap_page control;  // Of the data ring and the AUX area.
  perf_event_mmap_page truth_control;        // Of the true path, as a second AUX area.
};

struct SharedMemory {
  // Constant once the command starts.
  std::uint64_t pt_config;
  std::size_t aux_size;
  bool wants_truth;
  std::int32_t recorder_pid;
  std::int32_t segment_id;
  std::array<char, PATH_MAX> qemu_path;
  std::array<char, PATH_MAX> plugin_path;

  sem_t doorbell;              // Asks for a sweep.
  std::atomic<bool> detached;  // The recording has ended; whatever still runs is left in peace.
  std::atomic<std::uint64_t> sweeps;
  std::atomic<std::uint32_t> untraced_threads;

  // The latest tick that any thread has told of.
  std::atomic<std::uint64_t> clock;

  // The real time at which the last running thread entered the kernel; zero while any runs.
  std::atomic<std::chrono::steady_clock::duration> idle_since;

  std::atomic<std::size_t> slots_used;
  std::array<Slot, kMaxThreads> slots;

  // The rings follow. Only the pages that are used take memory.
  static constexpr std::size_t RingBytes(std::size_t aux_size) {
    return kDataRingSize + aux_size + kTruthRingSize;
  }
  std::span<std::byte> DataArea(const Slot& slot) { return Rings(slot).first(kDataRingSize); }
  std::span<std::byte> AuxArea(const Slot& slot) {
    return Rings(slot).subspan(kDataRingSize, aux_size);
  }
  std::span<std::byte> TruthArea(const Slot& slot) { return Rings(slot).last(kTruthRingSize); }

  std::span<Slot> UsedSlots() { return std::span(slots).first(slots_used); }

  // Returns the clock, which is now `tick` or later.
  std::uint64_t AdvanceClock(std::uint64_t tick) {
    std::uint64_t now = clock;
    while (now < tick && !clock.compare_exchange_weak(now, tick)) {
    }
    return now < tick ? tick : now;
  }

  // Asks for sweeps until `done` holds. False once there is nobody to sweep.
  template <typename Condition>
  bool WaitForRecorder(Condition done) {
    for (useconds_t pause = 200; !detached; pause = 2000) {
      if (done()) return true;
      if (kill(recorder_pid, 0) != 0 && errno == ESRCH) detached = true;
      sem_post(&doorbell);
      usleep(pause);
    }
    return false;
  }

  void NoteIfIdle() {
    for (const Slot& slot : UsedSlots()) {
      if (slot.state == Slot::State::kLive && slot.watermark != Slot::kInKernel) return;
    }
    std::chrono::steady_clock::duration busy{};
    idle_since.compare_exchange_strong(busy, std::chrono::steady_clock::now().time_since_epoch());
  }

 private:
  std::span<std::byte> Rings(const Slot& slot) {
    const std::size_t size = RingBytes(aux_size);
    const auto index = static_cast<std::size_t>(&slot - slots.data());
    return {reinterpret_cast<std::byte*>(this + 1) + index * size, size};
  }
};

}  // namespace auxreel::emulator
