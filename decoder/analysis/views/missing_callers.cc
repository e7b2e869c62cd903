#include <algorithm>
#include <deque>
#include <map>

#include "decoder/analysis/views/trigger_window.h"
#include "decoder/functions/find_function.h"
#include "decoder/program/block_shape.h"
#include "decoder/program/elf_symbols.h"
#include "decoder/program/image_store.h"

namespace auxreel {
namespace {

// Functions go by their start in the process.
using Address = std::uint64_t;

class CallGraph {
 public:
  CallGraph(const TaskTable& tasks, Symbolizer& symbols, std::int32_t pid)
      : tasks_(tasks), symbols_(symbols), pid_(pid) {}

  // A shortest chain, with both its ends, that does not have `avoided`. Empty if there is none.
  std::vector<Address> Chain(Address from, Address to, Address avoided = 0) {
    std::map<Address, Address> callers{{from, 0}};
    for (std::deque<Address> next{from}; !next.empty() && !callers.contains(to); next.pop_front()) {
      for (const Address callee : CalleesOf(next.front())) {
        if (callee != avoided && callers.emplace(callee, next.front()).second)
          next.push_back(callee);
      }
    }
    std::vector<Address> chain;
    for (Address at = callers.contains(to) ? to : 0; at != 0; at = callers[at]) chain.push_back(at);
    std::ranges::reverse(chain);
    return chain;
  }

  // Whether `from` also reaches `to` by way of another function.
  bool HasDetour(Address from, Address to) {
    return std::ranges::any_of(CalleesOf(from), [&](Address callee) {
      return callee != to && !Chain(callee, to, from).empty();
    });
  }

 private:
  const std::vector<Address>& CalleesOf(Address start) {
    const auto [found, added] = callees_.try_emplace(start);
    std::vector<Address>& callees = found->second;
    if (!added) return callees;
    const std::uint64_t size = symbols_.Resolve(pid_, start).function->size;
    for (Address at = start; at - start < size;) {
      const BlockShape block = Disassemble(tasks_.CodeAt(pid_, at), ExecMode::k64);
      if (block.ending == BlockEnd::kUnknown || at + block.last_offset - start >= size) break;
      at += block.last_offset + block.last_length;
      const bool direct = block.ending == BlockEnd::kCall || block.ending == BlockEnd::kJump ||
                          block.ending == BlockEnd::kConditional;
      const Address target = at + static_cast<std::uint64_t>(std::int64_t{block.displacement});
      if (!direct || target - start < size) continue;
      const Address callee = symbols_.Resolve(pid_, target).start;
      if (callee != 0 && std::ranges::count(callees, callee) == 0) callees.push_back(callee);
    }
    return callees;
  }

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  std::int32_t pid_;
  std::map<Address, std::vector<Address>> callees_;
};

// Zero unless the mapping has exactly one function of that name.
Address StartOf(const TaskTable& tasks, std::int32_t pid, const Mapping& mapping,
                std::string_view name) {
  const Image& image = *mapping.image;
  if (image.kind() != Image::Kind::kFile) return 0;
  const auto file = tasks.images().Open(image);
  if (!file) return 0;
  const auto found = ReadElfSymbols((*file)->get(), tasks.images().opener(), pid, image.name())
                         .and_then([&](const ElfSymbols& symbols) {
                           return FindFunctions(symbols, image.name(), name);
                         });
  if (!found || found->size() != 1) return 0;
  const std::uint64_t offset = found->front().file_offset - mapping.file_offset;
  return offset < mapping.end - mapping.start ? mapping.start + offset : 0;
}

}  // namespace

MissingCallers FindMissingCallers(const TaskTable& tasks, Symbolizer& symbols, std::int32_t pid,
                                  std::string_view outer, std::uint64_t address) {
  const auto mapping = tasks.MappingAt(pid, address);
  const Address from = mapping ? StartOf(tasks, pid, *mapping, outer) : 0;
  const Address to = symbols.Resolve(pid, address).start;
  if (from == 0 || to == 0) return {};

  CallGraph graph(tasks, symbols, pid);
  const std::vector<Address> chain = graph.Chain(from, to);
  MissingCallers callers{.whole = true};
  for (std::size_t i = 0; i + 1 < chain.size(); ++i) {
    const bool certain = i == 0 || graph.Chain(from, to, chain[i]).empty();
    if (certain) callers.path.push_back(symbols.Resolve(pid, chain[i]).function);
    callers.whole = callers.whole && certain && !graph.HasDetour(chain[i], chain[i + 1]);
  }
  return callers;
}

}  // namespace auxreel
