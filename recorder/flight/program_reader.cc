#include "recorder/flight/program_reader.h"

#include <utility>

#include "decoder/functions/probe_finder.h"
#include "decoder/program/image_store.h"
#include "decoder/trace/task_table.h"

namespace auxreel {
namespace {

class LocalPrograms final : public ProgramReader {
 public:
  explicit LocalPrograms(const TaskTable& tasks)
      : tasks_(tasks), finder_(MakeProbeFinder(tasks.images().opener())) {}

  std::vector<Result<FoundProbes>> Find(int file, std::int32_t pid, const std::string& path,
                                        std::span<const ProbeQuery> queries) override {
    return finder_->Find(file, pid, path, queries);
  }

  std::optional<ProbeSites> ReturnSiteAt(int file, std::int32_t pid, const std::string& path,
                                         std::uint64_t offset) override {
    return finder_->ReturnSiteAt(file, pid, path, offset);
  }

  std::optional<OwnedMapping> CodeAt(std::int32_t pid, std::uint64_t address) override {
    const auto mapping = tasks_.MappingAt(pid, address);
    if (!mapping || !mapping->executable || mapping->image->kind() != Image::Kind::kFile) {
      return std::nullopt;
    }
    MmapRecord record = mapping->image->record();
    record.pid = record.tid = pid;
    record.start = mapping->start;
    record.size = mapping->end - mapping->start;
    record.file_offset = mapping->file_offset;
    return OwnedMapping::Of(record);
  }

 private:
  const TaskTable& tasks_;
  const std::unique_ptr<ProbeFinder> finder_;
};

}  // namespace

OwnedMapping OwnedMapping::Of(MmapRecord record) {
  std::string path(std::exchange(record.path, {}));
  return {record, std::move(path)};
}

MmapRecord OwnedMapping::record() const {
  MmapRecord whole = without_path;
  whole.path = path;
  return whole;
}

std::unique_ptr<ProgramReader> MakeProgramReader(const TaskTable& tasks) {
  return std::make_unique<LocalPrograms>(tasks);
}

}  // namespace auxreel
