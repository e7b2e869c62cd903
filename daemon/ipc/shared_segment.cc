#include "daemon/ipc/shared_segment.h"

#include <sys/shm.h>

#include <cstdint>

#include "base/units.h"

#ifdef __SANITIZE_THREAD__
extern "C" void AnnotateBenignRaceSized(const char* file, int line, const volatile void* memory,
                                        std::size_t size, const char* description);
#endif

namespace auxreel {

Result<std::shared_ptr<SharedSegment>> SharedSegment::Create(std::size_t queue_bytes) {
  const std::size_t size = kWindowSize + queue_bytes;
  const int id = shmget(IPC_PRIVATE, size, SHM_NORESERVE | 0600);
  if (id < 0) return FailErrno("cannot get {} of shared address space", FormatSize(size));
  auto segment = Attach(id);
  shmctl(id, IPC_RMID, nullptr);  // Linux lets the worker attach it all the same: shmat(2).
  return segment;
}

Result<std::shared_ptr<SharedSegment>> SharedSegment::Attach(int id) {
  shmid_ds status{};
  if (shmctl(id, IPC_STAT, &status) != 0) return FailErrno("cannot find the shared memory");
  void* memory = shmat(id, nullptr, 0);
  if (reinterpret_cast<std::intptr_t>(memory) == -1) {
    return FailErrno("cannot map {} of shared address space", FormatSize(status.shm_segsz));
  }
#ifdef __SANITIZE_THREAD__
  // What one of the daemon's threads has sent, the worker makes into a queue that another opens.
  // TSan cannot see an order that goes through a second process.
  AnnotateBenignRaceSized(__FILE__, __LINE__, memory, status.shm_segsz, "a worker's memory");
#endif
  return std::make_shared<SharedSegment>(
      id, std::span(static_cast<std::byte*>(memory), status.shm_segsz));
}

SharedSegment::~SharedSegment() { shmdt(bytes_.data()); }

}  // namespace auxreel
