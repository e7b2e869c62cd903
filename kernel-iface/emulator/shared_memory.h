// The recorder's side of the memory that tool_abi.h lays out. Whatever a program writes there, all
// that is handed out lies within it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/result.h"
#include "base/unique_fd.h"
#include "kernel-iface/emulator/tool_abi.h"
#include "proto/event/capture_spec.h"

namespace auxreel::emulator {

// The size of each process's ring that `spec` asks for.
Result<std::size_t> RingSizeOf(const CaptureSpec& spec);

// Makes the file, sealed at its size. Only the pages that are used take memory.
Result<UniqueFd> CreateSharedMemory(std::size_t ring_size);

// The processes wait for room in their rings only while the result is open.
Result<UniqueFd> LockAsRecorder(int memory);

struct Unmapper {
  void operator()(std::byte* start) const;
  std::size_t size = 0;
};
using MappedPart = std::unique_ptr<std::byte, Unmapper>;

// The ring of one slot. Owned by the Sweeper.
class WordRing {
 public:
  explicit WordRing(MappedPart slot);

  // Notes how far the process has written.
  void Look();

  // What it had written by then, or the part of that before the ring's end. The program can change
  // the words at any moment, so each must be read only once.
  [[nodiscard]] std::span<const std::uint32_t> Unread() const;

  void Consume(std::size_t count);
  void ConsumeAll() { tail_ = head_; }

  // Lets the process write over what is consumed.
  void Release();

  // Lets a process go on that has paused, if all that it wrote is consumed.
  void Resume();

 private:
  [[nodiscard]] SlotHeader& header() const { return *reinterpret_cast<SlotHeader*>(slot_.get()); }

  MappedPart slot_;
  std::span<const std::uint32_t> words_;
  std::size_t head_ = 0;
  std::size_t tail_ = 0;
  std::size_t released_ = 0;
  bool paused_ = false;  // At `head_`.
};

// Any thread may ring the doorbell; the rest is for the Sweeper's.
class SharedMemory {
 public:
  static Result<SharedMemory> Map(UniqueFd file, std::size_t ring_size);

  void RingDoorbell() const;
  void WaitForDoorbell(std::chrono::milliseconds timeout) const;

  [[nodiscard]] std::uint32_t slot_count() const { return slot_count_; }
  [[nodiscard]] bool IsTaken(std::uint32_t slot) const;
  [[nodiscard]] bool HasLivingProcess(std::uint32_t slot) const;
  [[nodiscard]] Result<WordRing> MapRing(std::uint32_t slot) const;
  void Free(std::uint32_t slot) const;

  // How many processes have found no slot since the last call.
  [[nodiscard]] std::uint32_t TakeUntracedCount() const;

 private:
  SharedMemory(UniqueFd file, MappedPart header, std::size_t slot_size);
  [[nodiscard]] MemoryHeader& header() const {
    return *reinterpret_cast<MemoryHeader*>(header_.get());
  }

  UniqueFd file_;
  MappedPart header_;
  std::size_t slot_size_;
  std::uint32_t slot_count_;
};

}  // namespace auxreel::emulator
