#include "kernel-iface/emulator/tool/stream.h"

#include <linux/fcntl.h>

enum {
  kNoSlot = kMaxProcesses,
  kProgressWords = 1 << 16,  // Between two kProgress messages.
  kSpareWords = 64,          // For the few messages that translated code sends.
  kPatienceNs = 100 * 1000 * 1000,
};

static Int memory;
static struct MemoryHeader* header;
static UInt slot_count;
static UInt ring_words;
static UInt slot_number = kNoSlot;

// Translated code has these addresses in it, so a child maps its own slot at the same place.
static volatile struct SlotHeader* slot;
static UInt* ring;

static UInt last_progress;  // Where the head was.

static SizeT SlotSize(void) { return kSlotHeaderSize + ring_words * sizeof *ring; }
static UInt Head(void) { return (UInt)((UInt*)slot->head - ring); }

static Bool SetLock(UInt byte, short type) {
  const struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
  return SYSCALL(fcntl, memory, F_SETLK, &lock) == 0;
}

static Bool IsLocked(UInt byte) {
  struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
  return SYSCALL(fcntl, memory, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// Over memory that the core has set aside, so that it keeps the program away from it.
static void MapAt(volatile void* place, SizeT size, Int flags, SizeT offset) {
  const Word mapped = SYSCALL(mmap, place, size, VKI_PROT_READ | VKI_PROT_WRITE,
                              VKI_MAP_FIXED | flags, memory, offset);
  tl_assert(mapped == (Word)place);
}

static void UseSlot(UInt number) {
  slot_number = number;
  if (number == kNoSlot) {
    MapAt(slot, SlotSize(), VKI_MAP_PRIVATE | VKI_MAP_ANONYMOUS, 0);
  } else {
    MapAt(slot, SlotSize(), VKI_MAP_SHARED, kMemoryHeaderSize + number * SlotSize());
  }
  slot->head = slot->ring_address = (Addr)ring;
  slot->tail = slot->paused = last_progress = 0;
}

static Bool IsLive(UInt number) {
  return __atomic_load_n(&header->live[number], __ATOMIC_ACQUIRE) != 0;
}

static Bool TakeFreeSlot(void) {
  for (UInt number = 0; number < slot_count; ++number) {
    if (IsLive(number) || !SetLock(number, F_WRLCK)) continue;
    if (!IsLive(number)) {
      UseSlot(number);
      __atomic_store_n(&header->live[number], 1, __ATOMIC_RELEASE);
      return True;
    }
    SetLock(number, F_UNLCK);
  }
  return False;
}

// The slot of a process that has ended comes free when the recorder has read it.
static Bool SlotWillComeFree(void) {
  for (UInt number = 0; number < slot_count; ++number) {
    if (!IsLocked(number)) return True;
  }
  return False;
}

static void TakeSlot(void) {
  while (IsRecorderThere()) {
    if (TakeFreeSlot()) return;
    if (!SlotWillComeFree()) {
      __atomic_add_fetch(&header->untraced_processes, 1, __ATOMIC_RELAXED);
      break;
    }
    RingDoorbell();
    SYSCALL(nanosleep, &(struct vki_timespec){.tv_nsec = kPatienceNs / 10});
  }
  UseSlot(kNoSlot);
}

static void* SetAside(SizeT size) {
  const SysRes place = VG_(am_mmap_anon_float_valgrind)(size);
  tl_assert(!sr_isError(place));
  return (void*)sr_Res(place);
}

void OpenStream(Int memory_fd) {
  memory = memory_fd;
  header = SetAside(kMemoryHeaderSize);
  MapAt(header, kMemoryHeaderSize, VKI_MAP_SHARED, 0);
  if (header->version != kAbiVersion) {
    VG_(printf)("auxreel-emulator: it belongs to another version of auxreel\n");
    VG_(exit)(1);
  }
  slot_count = VG_MIN(header->slot_count, (UInt)kMaxProcesses);
  ring_words = header->ring_words;
  slot = SetAside(SlotSize());
  ring = (UInt*)((Addr)slot + kSlotHeaderSize);
  TakeSlot();
}

UInt ForkStream(void) {
  const UInt parent = slot_number;
  if (parent != kNoSlot) {
    TakeSlot();
  } else if (IsRecorderThere()) {  // Which has none of the blocks that the child would name.
    __atomic_add_fetch(&header->untraced_processes, 1, __ATOMIC_RELAXED);
  }
  return parent;
}

Int MemoryDescriptor(void) { return ring != NULL ? memory : -1; }
Bool IsRecorderThere(void) { return IsLocked(kRecorderLock); }
Addr HeadAddress(void) { return (Addr)&slot->head; }

void RingDoorbell(void) {
  if (__atomic_exchange_n(&header->doorbell, 1, __ATOMIC_SEQ_CST) == 0) {
    SYSCALL(futex, &header->doorbell, VKI_FUTEX_WAKE, 1);
  }
}

// Returns when the recorder has changed `word`, or after a while.
static void AwaitRecorder(volatile UInt* word, UInt value) {
  RingDoorbell();
  SYSCALL(futex, word, VKI_FUTEX_WAIT, value, &(struct vki_timespec){.tv_nsec = kPatienceNs});
  if (!IsRecorderThere()) UseSlot(kNoSlot);
}

void PauseForRecorder(void) {
  __atomic_store_n(&slot->paused, 1, __ATOMIC_RELEASE);
  while (slot_number != kNoSlot && slot->paused != 0) AwaitRecorder(&slot->paused, 1);
}

// Until `words` can be written in a row, with one to spare for kWrap.
static void MakeRoom(UInt words) {
  for (;;) {
    const UInt head = Head();
    const UInt tail = slot_number == kNoSlot ? head : slot->tail;
    if (head + words < (tail > head ? tail : ring_words)) return;
    if (tail <= head && tail > words) {
      ring[head] = kWrap << kKindShift;
      __atomic_store_n(&slot->head, (Addr)ring, __ATOMIC_RELEASE);
      return;
    }
    AwaitRecorder(&slot->tail, tail);
  }
}

void MakeRoomForBlocks(UInt count) {
  if (Head() - last_progress >= kProgressWords && slot_number != kNoSlot) {
    SendWithClock(kProgress, &(struct ClockMessage){0}, sizeof(struct ClockMessage));
    last_progress = Head();
    if ((Head() + ring_words - slot->tail) % ring_words >= ring_words / 4) RingDoorbell();
  }
  MakeRoom(count + kSpareWords);
}

static UInt WordsOf(SizeT size) { return (UInt)(1 + (size + sizeof *ring - 1) / sizeof *ring); }

void SendWithTail(enum MessageKind kind, const void* body, SizeT size, const void* tail,
                  SizeT tail_size) {
  const UInt words = WordsOf(size + tail_size);
  MakeRoom(words);
  UInt* message = ring + Head();
  *message = (UInt)kind << kKindShift | (UInt)(size + tail_size);
  VG_(memcpy)(message + 1, body, size);
  VG_(memcpy)((UChar*)(message + 1) + size, tail, tail_size);
  __atomic_store_n(&slot->head, (Addr)(message + words), __ATOMIC_RELEASE);
}

void SendWithClock(enum MessageKind kind, void* body, SizeT size) {
  MakeRoom(WordsOf(size));  // First, so that a wait for room does not count as the program's.
  struct vki_timespec now = {0};
  SYSCALL(clock_gettime, VKI_CLOCK_MONOTONIC, &now);
  *(__u64*)body = (__u64)now.tv_sec * 1000 * 1000 * 1000 + (__u64)now.tv_nsec;
  Send(kind, body, size);
}
