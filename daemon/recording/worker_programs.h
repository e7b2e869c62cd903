// Has a worker read programs for the triggers, and checks its answers before the kernel hears of
// them. Owned by the source's thread.
#pragma once

#include "daemon/recording/recorded_maps.h"
#include "daemon/recording/worker_process.h"
#include "recorder/flight/program_reader.h"

namespace auxreel {

// Whether the kernel may be asked for these in a file of that size.
bool ArePossible(const std::vector<ProbeSites>& sites, std::uint64_t file_size);

class WorkerPrograms final : public ProgramReader {
 public:
  WorkerPrograms(WorkerProcess& worker, RecordedMaps& maps) : worker_(worker), maps_(maps) {}

  std::vector<Result<FoundProbes>> Find(int file, std::int32_t pid, const std::string& path,
                                        std::span<const ProbeQuery> queries) override;
  std::optional<ProbeSites> ReturnSiteAt(int file, std::int32_t pid, const std::string& path,
                                         std::uint64_t offset) override;
  std::optional<OwnedMapping> CodeAt(std::int32_t pid, std::uint64_t address) override;

 private:
  WorkerProcess& worker_;
  RecordedMaps& maps_;
};

}  // namespace auxreel
