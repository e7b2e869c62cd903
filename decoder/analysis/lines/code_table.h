// Finds the CountedCode for an address of a process, and makes it when it is first needed. Owned by
// a CodeCounter, on its thread.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "decoder/analysis/lines/counted_code.h"

namespace auxreel {

struct CodePlace {
  CountedCode* code = nullptr;  // Null if nothing is mapped there.
  std::uint64_t offset = 0;
};

class CodeTable {
 public:
  CodeTable(const TaskTable& tasks, Symbolizer& symbols) : tasks_(tasks), symbols_(symbols) {}

  // By the maps of the present. `time` tells apart JIT functions that had the same address.
  CodePlace Find(std::int32_t pid, std::uint64_t address, PerfTime time) {
    if (address - last_.start < last_.end - last_.start && pid == last_.pid &&
        last_.map_changes == tasks_.map_changes()) {
      return {last_.code, address - last_.bias};
    }
    return LookUp(pid, address, time);
  }

  // Finished, and in an order that does not depend on what was met first.
  std::vector<std::unique_ptr<CountedCode>> Take();

 private:
  struct LastMapping {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::uint64_t bias = 0;
    std::uint64_t map_changes = 0;
    std::int32_t pid = 0;
    CountedCode* code = nullptr;
  };

  CodePlace LookUp(std::int32_t pid, std::uint64_t address, PerfTime time);
  CountedCode* Make(const Image& image);

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  std::vector<std::unique_ptr<CountedCode>> all_;
  std::map<std::uint64_t, CountedCode*> by_image_;
  std::map<std::pair<std::string, BuildId>, CountedCode*> by_build_;
  std::map<const Function*, CountedCode*> by_function_;
  LastMapping last_;
};

}  // namespace auxreel
