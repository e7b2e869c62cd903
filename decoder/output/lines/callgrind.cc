#include <map>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "base/escape.h"
#include "decoder/output/chunk_writer.h"
#include "decoder/output/lines/formats.h"
#include "decoder/resolve/source_lines.h"
#include "proto/version.h"

namespace auxreel {
namespace {

constexpr std::string_view kNoSourceFile = "???";

// A name is spelled once, and from then on stands as its number.
class CallgrindNames {
 public:
  std::size_t Number(std::string_view name) {
    auto found = numbers_.find(name);
    if (found == numbers_.end()) {
      found = numbers_.emplace(name, unspelled_.size()).first;
      unspelled_.push_back(&found->first);
    }
    return found->second;
  }

  void Put(OutputBuffer& out, std::string_view key, std::size_t number) {
    out.Put(key);
    out.Put("=(");
    out.Decimal(number + 1);
    out.Put(')');
    if (const std::string* name = std::exchange(unspelled_[number], nullptr)) {
      out.Put(' ');
      out.Put(TerminalText(*name));
    }
    out.Put('\n');
  }

 private:
  std::map<std::string, std::size_t, std::less<>> numbers_;
  std::vector<const std::string*> unspelled_;
};

class CallgrindWriter {
 public:
  CallgrindWriter(const CountedCallGraph& graph, const TaskTable& tasks, ByteSink& sink)
      : graph_(graph), lines_(tasks), writer_(sink), out_(writer_.buffer()) {}

  Result<> Write(std::span<const std::string> remarks) {
    std::uint64_t total = 0;
    for (const CountedCallGraph::Node& node : graph_.nodes) {
      heads_.push_back(HeadOf(node.function));
      total += node.instructions;
    }
    out_.Put(fmt::format("# callgrind format\nversion: 1\ncreator: auxreel {}\n", Version()));
    for (const std::string& remark : remarks) out_.Put(fmt::format("desc: Note: {}\n", remark));
    out_.Put(fmt::format("positions: instr line\nevents: Ir\nsummary: {}\n", total));
    for (std::size_t id = 0; id < heads_.size(); ++id) WriteFunction(graph_.nodes[id], heads_[id]);
    out_.Put(fmt::format("\ntotals: {}\n", total));
    return writer_.Flush();
  }

 private:
  // Readers know a function by its object, file and name together.
  struct Head {
    std::size_t object;
    std::size_t file;
    std::size_t name;
    std::uint64_t address;
    std::uint32_t line;
  };

  SourceInfo* InfoOf(const CountedCode& code) {
    return code.is_file() ? lines_.Of(code.image()).info.get() : nullptr;
  }

  Head HeadOf(const CountedFunction& function) {
    const std::uint64_t address = function.code->AddressOf(function.start);
    SourcePlace place;
    if (SourceInfo* info = InfoOf(*function.code)) {
      if (const auto row = info->LineAt(address)) place = row->place;
      // Its first instruction may be one of an inlined function.
      for (auto* scope = info->ScopeAt(address).scope; scope != nullptr; scope = scope->caller) {
        if (scope->caller != nullptr) place = scope->call;
      }
    }
    const std::string_view signature = function.function->signature;
    return {objects_.Number(function.code->image().name()),
            files_.Number(place.file != nullptr ? place.file->path : kNoSourceFile),
            functions_.Number(signature.empty() ? function.name() : signature), address,
            place.line};
  }

  void WriteFunction(const CountedCallGraph::Node& node, const Head& head) {
    out_.Put('\n');
    objects_.Put(out_, "ob", head.object);
    files_.Put(out_, "fl", head.file);
    functions_.Put(out_, "fn", head.name);
    SourceInfo* info = InfoOf(*node.function.code);
    std::size_t file = head.file;
    LineRange row;
    std::uint64_t previous = 0;
    auto call = node.calls.begin();
    for (const CountedInstruction& instruction : node.ran) {
      const std::uint64_t address = head.address + (instruction.offset - node.function.start);
      if (info != nullptr && address >= row.end) {
        row = info->LineAt(address).value_or(LineRange{});
        const std::size_t now =
            row.place.file != nullptr ? files_.Number(row.place.file->path) : head.file;
        if (std::exchange(file, now) != now) files_.Put(out_, now == head.file ? "fe" : "fi", now);
      }
      PutCost(address, std::exchange(previous, address), row.place.line, instruction.count);
      for (; call != node.calls.end() && call->from <= instruction.offset; ++call) {
        PutCall(heads_[call->callee], call->count);
        PutCost(address, address, row.place.line, call->instructions);
      }
      writer_.AddedOther();
    }
  }

  void PutCost(std::uint64_t address, std::uint64_t previous, std::uint32_t line,
               std::uint64_t cost) {
    if (previous == 0) {
      out_.PrefixedHex(address);
    } else {
      out_.Put('+');
      out_.Decimal(address - previous);
    }
    out_.Put(' ');
    out_.Decimal(line);
    out_.Put(' ');
    out_.Decimal(cost);
    out_.Put('\n');
  }

  void PutCall(const Head& callee, std::uint64_t count) {
    objects_.Put(out_, "cob", callee.object);
    files_.Put(out_, "cfi", callee.file);
    functions_.Put(out_, "cfn", callee.name);
    out_.Put("calls=");
    out_.Decimal(count);
    out_.Put(' ');
    out_.PrefixedHex(callee.address);
    out_.Put(' ');
    out_.Decimal(callee.line);
    out_.Put('\n');
  }

  const CountedCallGraph& graph_;
  SourceLines lines_;
  ChunkWriter writer_;
  OutputBuffer& out_;
  CallgrindNames objects_;
  CallgrindNames files_;
  CallgrindNames functions_;
  std::vector<Head> heads_;  // By node.
};

}  // namespace

Result<> WriteCallgrind(const CountedCallGraph& graph, const TaskTable& tasks,
                        std::span<const std::string> remarks, ByteSink& sink) {
  return CallgrindWriter(graph, tasks, sink).Write(remarks);
}

}  // namespace auxreel
