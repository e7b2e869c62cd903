#include "decoder/functions/function_exits.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/file.h"
#include "decoder/functions/control_flow.h"

namespace auxreel {
namespace {

using Kind = X86Instruction::Kind;

constexpr std::size_t kScanStep = 1 << 20;
constexpr std::size_t kCallLength = 5;
constexpr char kCallOpcode = '\xe8';
constexpr std::size_t kMaxCallers = 64;     // With more, they are left to be seen as they call.
constexpr std::uint64_t kMaxSkipped = 128;  // Bytes before a function's first probe.

// The functions that hold bytes which read as a call of `address`.
void FindLikelyCallers(int file, const GElf_Phdr& segment, const SymbolTable& table,
                       std::uint64_t address, std::set<const SymbolTable::Entry*>& callers) {
  for (std::uint64_t done = 0; done < segment.p_filesz; done += kScanStep) {
    const Bytes bytes = ReadRange(file, segment.p_offset + done, kScanStep + kCallLength);
    if (bytes.size() < kCallLength) return;
    const std::string_view starts = AsText(bytes).substr(0, bytes.size() - kCallLength + 1);
    for (std::size_t at = starts.find(kCallOpcode); at != std::string_view::npos;
         at = starts.find(kCallOpcode, at + 1)) {
      const std::uint64_t call = segment.p_vaddr + done + at;
      const std::int64_t displacement = Load<std::int32_t>(&bytes[at + 1]);
      if (call + kCallLength + static_cast<std::uint64_t>(displacement) != address) continue;
      const SymbolTable::Entry* caller = table.Find(call);
      if (caller != nullptr && caller->type != SymbolTable::Type::kData) callers.insert(caller);
    }
  }
}

bool BearsProbe(const ControlFlow& flow, std::uint64_t address) {
  const auto step = flow.steps.find(address);
  return step != flow.steps.end() && step->second.bears_probe;
}

}  // namespace

ExitFinder::ExitFinder(int file, const ElfSymbols& symbols,
                       std::function<bool(std::uint64_t)> has_frame_rule)
    : file_(file),
      symbols_(symbols),
      code_(std::make_unique<CodeFollower>(file, symbols, std::move(has_frame_rule))) {}

ExitFinder::~ExitFinder() = default;

std::optional<std::uint64_t> ExitFinder::EntryOf(const ElfFunction& function) const {
  for (std::uint64_t skipped = 0;
       skipped < std::clamp<std::uint64_t>(function.size, 1, kMaxSkipped);) {
    const auto instruction = code_->InstructionAt(function.address + skipped);
    if (!instruction) break;
    if (instruction->BearsProbe()) return function.file_offset + skipped;
    if (instruction->kind() != Kind::kPlain || instruction->WritesStackPointer()) break;
    skipped += instruction->info.length;
  }
  return std::nullopt;
}

FunctionExits ExitFinder::ExitsOf(const ElfFunction& function) {
  const ControlFlow flow = code_->Follow(function.address, function.size);
  const std::uint64_t skipped =
      EntryOf(function).value_or(function.file_offset) - function.file_offset;
  FunctionExits exits{.may_end_elsewhere = flow.may_end_elsewhere};
  for (const auto& [address, step] : flow.steps) {
    if (step.kind == Kind::kReturn && step.bears_probe) {
      exits.returns.push_back(*symbols_.segments.OffsetOf(address));
    } else if (step.kind == Kind::kReturn) {
      exits.may_end_elsewhere = true;
    } else if (step.kind != Kind::kCall && step.target) {
      exits.loops_to_entry |= *step.target - function.address <= skipped;
    }
  }
  // A system call bears no probe.
  exits.calls_others = std::ranges::any_of(flow.steps, [](const auto& step) {
    return step.second.kind == Kind::kCall && step.second.bears_probe;
  });
  return exits;
}

std::vector<std::uint64_t> ExitFinder::ReturnSitesOf(const ElfFunction& function) {
  std::set<const SymbolTable::Entry*> callers;
  for (const GElf_Phdr& segment : symbols_.segments.headers) {
    if ((segment.p_flags & PF_X) == 0) continue;
    FindLikelyCallers(file_, segment, symbols_.table, function.address, callers);
  }
  if (callers.size() > kMaxCallers) return {};
  std::set<std::uint64_t> sites;
  for (const SymbolTable::Entry* caller : callers) {
    if (!code_->IsCompiled(caller->start)) continue;  // It may be the label of a table.
    const ControlFlow flow = code_->Follow(caller->start, caller->size);
    for (const auto& [address, step] : flow.steps) {
      if (step.kind == Kind::kCall && step.target == function.address &&
          BearsProbe(flow, step.end)) {
        sites.insert(*symbols_.segments.OffsetOf(step.end));
      }
    }
  }
  return {sites.begin(), sites.end()};
}

bool ExitFinder::IsReturnSite(std::uint64_t offset) {
  const auto address = symbols_.segments.AddressOf(offset);
  if (!address) return false;
  if (const SymbolTable::Entry* caller = symbols_.table.Find(*address - 1)) {
    if (caller->type == SymbolTable::Type::kData) return false;
    const ControlFlow flow = code_->Follow(caller->start, caller->size);
    if (const auto step = std::make_reverse_iterator(flow.steps.lower_bound(*address));
        step != flow.steps.rend() && step->second.end >= *address) {
      return step->second.kind == Kind::kCall && BearsProbe(flow, *address);
    }
  }
  // The caller has no name, or got here in a way that we cannot follow. But the CPU has run it, and
  // a compiler puts an instruction after each call.
  const auto next = code_->InstructionAt(*address);
  if (!next || !next->BearsProbe() || code_->IsLabelled(*address)) return false;
  for (std::uint64_t length = 2; length <= ZYDIS_MAX_INSTRUCTION_LENGTH; ++length) {
    const auto call = code_->InstructionAt(*address - length);
    if (call && call->info.mnemonic == ZYDIS_MNEMONIC_CALL && call->end() == *address) {
      return code_->IsCompiled(call->address) && code_->IsCompiled(*address);
    }
  }
  return false;
}

}  // namespace auxreel
