#include <algorithm>

#include "base/text.h"
#include "proto/perfdata/reader.h"
#include "tests/support/paths.h"
#include "tests/support/process.h"
#include "tests/vm/support/paths.h"

namespace auxreel::test {
namespace {

using virtual_pt::kHole;
using virtual_pt::PathEntry;

// Paths as they grow.
class PathTable {
 public:
  void Add(std::int32_t key, PathEntry entry) {
    if (last_ == nullptr || key != last_key_) {
      last_ = &paths_.try_emplace(key, all_have_hole_ ? 1 : 0, kHole).first->second;
      last_key_ = key;
    }
    last_->push_back(entry);
  }

  void AddHole(std::int32_t key) {
    if (key >= 0) return Add(key, kHole);
    for (auto& [other, path] : paths_) path.push_back(kHole);
    all_have_hole_ = true;
  }

  Paths Take() { return std::move(paths_); }

 private:
  Paths paths_;
  Path* last_ = nullptr;
  std::int32_t last_key_ = 0;
  bool all_have_hole_ = false;
};

class Collector {
 public:
  void AddBranch(std::int32_t cpu, std::int32_t tid, PathEntry branch) {
    by_cpu_.Add(cpu, branch);
    by_thread_.Add(tid, branch);
  }

  void AddGap(const Gap& gap) {
    by_cpu_.AddHole(gap.cpu);
    by_thread_.AddHole(gap.tid);
    gaps_.push_back(gap);
  }

  DecodedPaths Take() { return {by_cpu_.Take(), by_thread_.Take(), std::move(gaps_)}; }

 private:
  PathTable by_cpu_;
  PathTable by_thread_;
  std::vector<Gap> gaps_;
};

bool IsBranchEvent(const Attr& attr) {
  return attr.type == PERF_TYPE_HARDWARE && attr.config == PERF_COUNT_HW_BRANCH_INSTRUCTIONS;
}

std::int32_t NumberIn(std::string_view word) {
  return static_cast<std::int32_t>(ParseUnsigned(word, 10).value_or(UINT64_MAX));
}

// "instruction trace error type 1 time 1.5 cpu 0 pid 7 tid 7 ip 0x401000 code 8: Lost trace data"
Gap ParseError(const std::vector<std::string_view>& words) {
  const auto after = [&](std::string_view name) { return std::ranges::find(words, name)[1]; };
  const std::string_view code = after("code");
  const auto error = static_cast<TraceError>(NumberIn(code.substr(0, code.find(':'))));
  return {.cause = CauseOf(error),
          .error = error,
          .cpu = NumberIn(after("cpu")),
          .tid = NumberIn(after("tid")),
          .ip = ParseUnsigned(after("ip")).value_or(0)};
}

bool KnowsCpus(const std::string& file) {
  const auto session = PerfDataReader::Open(file).value()->session();
  return !session->pt || session->pt->per_cpu;
}

}  // namespace

std::size_t DecodedPaths::GapsOf(GapCause cause) const {
  return static_cast<std::size_t>(std::ranges::count(gaps, cause, &Gap::cause));
}

DecodedPaths DecodeByUs(const std::string& file, std::string_view options) {
  const TempDir dir;
  Must(fmt::format("exec auxreel decode --itrace=be --format perf -o {} {} {}", dir / "decoded",
                   options, file));
  const auto reader = PerfDataReader::Open(dir / "decoded").value();
  Collector collector;
  while (const FileEntry* entry = reader->Next().value()) {
    if (entry->kind == FileEntry::Kind::kGap) collector.AddGap(entry->gap);
    if (entry->kind != FileEntry::Kind::kKernel || entry->record.type() != PERF_RECORD_SAMPLE ||
        !IsBranchEvent(reader->AttrOf(*entry))) {
      continue;
    }
    const Sample sample = ParseSample(reader->AttrOf(*entry), entry->record).value();
    collector.AddBranch(sample.cpu, sample.tid, {sample.ip, sample.addr});
  }
  return collector.Take();
}

DecodedPaths DecodeByPerf(const std::string& file, std::string_view options) {
  const bool with_cpu = KnowsCpus(file);
  const std::string text =
      Must(fmt::format("exec perf script --itrace=be -F hw:tid,ip,addr{} {} -i {}",
                       with_cpu ? ",cpu" : "", options, file))
          .out;
  Collector collector;
  for (const std::string_view line : Split(text, '\n')) {
    const auto words = Split(line, ' ');  // TID [CPU] FROM => TO
    if (words.size() == (with_cpu ? 5 : 4) && words.end()[-2] == "=>") {
      collector.AddBranch(
          with_cpu ? NumberIn(words[1].substr(1, 3)) : kAnyCpu, NumberIn(words[0]),
          {ParseUnsigned(words.end()[-3], 16).value(), ParseUnsigned(words.back(), 16).value()});
    } else if (line.find("instruction trace error") != std::string_view::npos) {
      collector.AddGap(ParseError(words));
    }
  }
  return collector.Take();
}

}  // namespace auxreel::test
