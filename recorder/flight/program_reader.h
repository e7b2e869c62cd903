// All that placing probes needs to have read out of programs. A command does that itself, and the
// daemon leaves it to a worker. Owned by the thread that pumps the Run.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "proto/event/probe_sites.h"
#include "proto/record/sideband.h"

namespace auxreel {

class TaskTable;

// An MmapRecord that holds its own path.
struct OwnedMapping {
  static OwnedMapping Of(MmapRecord record);
  [[nodiscard]] MmapRecord record() const;  // Valid for as long as this.

  MmapRecord without_path;
  std::string path;
};

class ProgramReader : public ProbeFinder {
 public:
  // The file's code that holds `address`, by the batches that have been delivered.
  virtual std::optional<OwnedMapping> CodeAt(std::int32_t pid, std::uint64_t address) = 0;
};

// Reads in this process. `tasks` must outlive it.
std::unique_ptr<ProgramReader> MakeProgramReader(const TaskTable& tasks);

}  // namespace auxreel
