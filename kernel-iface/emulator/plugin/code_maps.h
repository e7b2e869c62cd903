#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernel-iface/emulator/plugin/thread_tracer.h"
#include "proto/record/sideband.h"

namespace auxreel::emulator {

// The executable maps that a process has told of in MMAP2 records. Under ProcessTracer's mutex.
class CodeMaps {
 public:
  // Tells of the addresses from `start` to `end`, which have become executable.
  void Announce(std::uint64_t start, std::uint64_t end, ThreadTracer& thread);

  // Tells of the whole map around `address`, unless that is done. Returns whether it had to.
  bool AnnounceAround(std::uint64_t address, ThreadTracer& thread);

  // For a new process, whose parent may have moved on by the time that its FORK record is written.
  void AnnounceAgain(ThreadTracer& thread) const;

  void Forget(std::uint64_t start, std::uint64_t end);

 private:
  struct Map {
    MmapRecord record;
    std::string path;

    [[nodiscard]] bool Overlaps(std::uint64_t start, std::uint64_t end) const {
      return record.start < end && start < record.start + record.size;
    }
    void Announce(ThreadTracer& thread) const;
  };

  static std::vector<Map> ReadHostMaps(std::uint64_t start, std::uint64_t end);
  void Add(Map map, ThreadTracer& thread);

  std::vector<Map> maps_;
};

}  // namespace auxreel::emulator
