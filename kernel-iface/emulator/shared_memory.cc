#include "kernel-iface/emulator/shared_memory.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

#include "base/file.h"
#include "base/units.h"

namespace auxreel::emulator {
namespace {

constexpr std::uint64_t kMinRingSize = std::uint64_t{128} << 10;  // Two of the tool's time slices.
constexpr std::uint64_t kDefaultRingSize = std::uint64_t{4} << 20;
constexpr std::uint64_t kMaxRingSize = std::uint64_t{256} << 20;

static_assert(sizeof(MemoryHeader) <= kMemoryHeaderSize);

std::uint32_t SlotsIn(std::uint64_t file_size, std::size_t slot_size) {
  const std::uint64_t room = file_size - std::min<std::uint64_t>(file_size, kMemoryHeaderSize);
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(room / slot_size, kMaxProcesses));
}

Result<MappedPart> MapPart(int file, std::size_t offset, std::size_t size) {
  void* start =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, static_cast<off_t>(offset));
  if (start == MAP_FAILED) return FailErrno("cannot map {} for the emulator", FormatSize(size));
  return MappedPart(static_cast<std::byte*>(start), {size});
}

void WakeSleeper(__u32& futex) { syscall(SYS_futex, &futex, FUTEX_WAKE, 1); }

}  // namespace

Result<std::size_t> RingSizeOf(const CaptureSpec& spec) {
  if (spec.aux_size > kMaxRingSize) {
    return Fail(ErrorKind::kUsage, "the emulator's --aux-size is at most {}; it loses no trace",
                FormatSize(kMaxRingSize));
  }
  return std::bit_ceil(std::max(spec.aux_size.value_or(kDefaultRingSize), kMinRingSize));
}

Result<UniqueFd> CreateSharedMemory(std::size_t ring_size) {
  rlimit file_size{};
  getrlimit(RLIMIT_FSIZE, &file_size);
  const std::size_t slot_size = kSlotHeaderSize + ring_size;
  const MemoryHeader header{.version = kAbiVersion,
                            .slot_count = SlotsIn(file_size.rlim_cur, slot_size),
                            .ring_words = static_cast<__u32>(ring_size / sizeof(__u32))};
  if (header.slot_count == 0) {
    return Fail("the emulator needs a file of over {} in memory.\nRaise ulimit -f.",
                FormatSize(ring_size));
  }
  UniqueFd file(memfd_create("auxreel-emulator", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  const auto size = static_cast<off_t>(kMemoryHeaderSize + header.slot_count * slot_size);
  if (!file || ftruncate(file.get(), size) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return FailErrno("cannot make the emulator's shared memory");
  }
  AUXREEL_TRY(WriteAll(file.get(), std::as_bytes(std::span(&header, 1))));
  return file;
}

// The lock belongs to an open file of its own, which no traced process inherits.
Result<UniqueFd> LockAsRecorder(int memory) {
  AUXREEL_ASSIGN(UniqueFd own, ReopenRegularFile(memory));
  const flock lock{.l_type = F_RDLCK, .l_start = kRecorderLock, .l_len = 1};
  if (fcntl(own.get(), F_OFD_SETLK, &lock) != 0) {
    return FailErrno("cannot lock the emulator's shared memory");
  }
  return own;
}

void Unmapper::operator()(std::byte* start) const { munmap(start, size); }

WordRing::WordRing(MappedPart slot)
    : slot_(std::move(slot)),
      words_(reinterpret_cast<const std::uint32_t*>(slot_.get() + kSlotHeaderSize),
             (slot_.get_deleter().size - kSlotHeaderSize) / sizeof(std::uint32_t)) {}

void WordRing::Look() {
  paused_ = std::atomic_ref(header().paused) != 0;  // First, since the head then stands still.
  const __u64 offset = std::atomic_ref(header().head) - std::atomic_ref(header().ring_address);
  head_ = offset / sizeof(std::uint32_t) % words_.size();
}

std::span<const std::uint32_t> WordRing::Unread() const {
  return words_.subspan(tail_, (tail_ <= head_ ? head_ : words_.size()) - tail_);
}

void WordRing::Consume(std::size_t count) { tail_ = (tail_ + count) % words_.size(); }

void WordRing::Release() {
  if (std::exchange(released_, tail_) == tail_) return;
  std::atomic_ref(header().tail) = static_cast<__u32>(tail_);
  WakeSleeper(header().tail);
}

void WordRing::Resume() {
  if (tail_ != head_ || !std::exchange(paused_, false)) return;
  std::atomic_ref(header().paused) = 0;
  WakeSleeper(header().paused);
}

Result<SharedMemory> SharedMemory::Map(UniqueFd file, std::size_t ring_size) {
  AUXREEL_ASSIGN(MappedPart header, MapPart(file.get(), 0, kMemoryHeaderSize));
  return SharedMemory(std::move(file), std::move(header), kSlotHeaderSize + ring_size);
}

SharedMemory::SharedMemory(UniqueFd file, MappedPart header, std::size_t slot_size)
    : file_(std::move(file)),
      header_(std::move(header)),
      slot_size_(slot_size),
      slot_count_(SlotsIn(FileSize(file_.get()), slot_size)) {}

void SharedMemory::RingDoorbell() const {
  std::atomic_ref(header().doorbell) = 1;
  WakeSleeper(header().doorbell);
}

void SharedMemory::WaitForDoorbell(std::chrono::milliseconds timeout) const {
  const timespec wait{.tv_nsec = std::chrono::nanoseconds(timeout).count()};
  syscall(SYS_futex, &header().doorbell, FUTEX_WAIT, 0, &wait);
  std::atomic_ref(header().doorbell) = 0;
}

bool SharedMemory::IsTaken(std::uint32_t slot) const {
  return std::atomic_ref(header().live[slot]) != 0;
}

bool SharedMemory::HasLivingProcess(std::uint32_t slot) const {
  flock lock{.l_type = F_WRLCK, .l_start = slot, .l_len = 1};
  return fcntl(file_.get(), F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

Result<WordRing> SharedMemory::MapRing(std::uint32_t slot) const {
  AUXREEL_ASSIGN(MappedPart part,
                 MapPart(file_.get(), kMemoryHeaderSize + slot * slot_size_, slot_size_));
  return WordRing(std::move(part));
}

void SharedMemory::Free(std::uint32_t slot) const { std::atomic_ref(header().live[slot]) = 0; }

std::uint32_t SharedMemory::TakeUntracedCount() const {
  return std::atomic_ref(header().untraced_processes).exchange(0);
}

}  // namespace auxreel::emulator
