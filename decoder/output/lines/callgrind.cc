#include "decoder/output/lines/callgrind.h"

#include <utility>

#include <fmt/core.h>

#include "base/escape.h"
#include "proto/version.h"

namespace auxreel {
namespace {

constexpr std::string_view kNoSourceFile = "???";

}  // namespace

std::size_t CallgrindWriter::Names::Number(std::string_view name) {
  auto found = numbers_.find(name);
  if (found == numbers_.end()) {
    found = numbers_.emplace(name, unspelled_.size()).first;
    unspelled_.push_back(&found->first);
  }
  return found->second;
}

void CallgrindWriter::Names::Put(OutputBuffer& out, std::string_view key, std::size_t number) {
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

CallgrindWriter::CallgrindWriter(ByteSink& sink) : writer_(sink), out_(writer_.buffer()) {
  out_.Put(
      fmt::format("# callgrind format\nversion: 1\ncreator: auxreel {}\ndesc: Note: {}\n"
                  "positions: instr line\nevents: Ir\n",
                  Version(), kCaveat));
}

void CallgrindWriter::Add(const CountedCallGraph& graph, const TaskTable& tasks) {
  SourceLines lines(tasks);
  std::vector<Head> heads;
  heads.reserve(graph.nodes.size());
  for (const CountedCallGraph::Node& node : graph.nodes) {
    heads.push_back(HeadOf(node.function, node.function.SourceIn(lines)));
  }
  for (std::size_t id = 0; id < heads.size(); ++id) {
    const CountedCallGraph::Node& node = graph.nodes[id];
    PutFunction(node, heads[id], heads, node.function.SourceIn(lines));
    total_ += node.instructions;
  }
}

Result<> CallgrindWriter::Finish(std::span<const std::string> remarks) {
  out_.Put('\n');
  for (const std::string& remark : remarks) out_.Put(fmt::format("# {}\n", remark));
  out_.Put(fmt::format("totals: {}\n", total_));
  return writer_.Flush();
}

CallgrindWriter::Head CallgrindWriter::HeadOf(const CountedFunction& function, SourceInfo* info) {
  const std::uint64_t address = function.code->AddressOf(function.start);
  SourcePlace place;
  if (info != nullptr) {
    if (const auto row = info->LineAt(address)) place = row->place;
    // Its first instruction may be one of an inlined function.
    for (auto* scope = info->ScopeAt(address).scope; scope != nullptr; scope = scope->caller) {
      if (scope->caller != nullptr) place = scope->call;
    }
  }
  const std::string_view signature = function.function->signature;
  return {objects_.Number(function.code->image().name()),
          files_.Number(place.file != nullptr ? place.file->path : kNoSourceFile),
          functions_.Number(signature.empty() ? function.name() : signature), address, place.line};
}

void CallgrindWriter::PutFunction(const CountedCallGraph::Node& node, const Head& head,
                                  std::span<const Head> heads, SourceInfo* info) {
  out_.Put('\n');
  objects_.Put(out_, "ob", head.object);
  files_.Put(out_, "fl", head.file);
  functions_.Put(out_, "fn", head.name);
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
      PutCall(heads[call->callee], call->count);
      PutCost(address, address, row.place.line, call->instructions);
    }
    writer_.AddedOther();
  }
}

void CallgrindWriter::PutCost(std::uint64_t address, std::uint64_t previous, std::uint32_t line,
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

void CallgrindWriter::PutCall(const Head& callee, std::uint64_t count) {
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

}  // namespace auxreel
