// Writes Valgrind's "Callgrind Format", version 1, with the one event Ir. Owned by the thread of
// the Analysis.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "decoder/analysis/lines/call_graph.h"
#include "decoder/output/chunk_writer.h"

namespace auxreel {

class CallgrindWriter {
 public:
  static constexpr std::string_view kCaveat =
      "Own costs and numbers of calls are exact. What a call cost is estimated, by sharing each "
      "function's cost among its calls.";

  explicit CallgrindWriter(ByteSink& sink);

  // Readers add up what is said of a function more than once.
  void Add(const CountedCallGraph& graph, const TaskTable& tasks);

  // `remarks` become comments.
  Result<> Finish(std::span<const std::string> remarks);

  [[nodiscard]] std::uint64_t total() const { return total_; }

 private:
  // A name is spelled once, and from then on stands as its number.
  class Names {
   public:
    std::size_t Number(std::string_view name);
    void Put(OutputBuffer& out, std::string_view key, std::size_t number);

   private:
    std::map<std::string, std::size_t, std::less<>> numbers_;
    std::vector<const std::string*> unspelled_;
  };

  // Readers know a function by its object, file and name together.
  struct Head {
    std::size_t object;
    std::size_t file;
    std::size_t name;
    std::uint64_t address;
    std::uint32_t line;
  };

  Head HeadOf(const CountedFunction& function, SourceInfo* info);
  void PutFunction(const CountedCallGraph::Node& node, const Head& head,
                   std::span<const Head> heads, SourceInfo* info);
  void PutCost(std::uint64_t address, std::uint64_t previous, std::uint32_t line,
               std::uint64_t cost);
  void PutCall(const Head& callee, std::uint64_t count);

  ChunkWriter writer_;
  OutputBuffer& out_;
  Names objects_;
  Names files_;
  Names functions_;
  std::uint64_t total_ = 0;
};

}  // namespace auxreel
