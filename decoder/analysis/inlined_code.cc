#include "decoder/analysis/inlined_code.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/escape.h"
#include "base/hash.h"
#include "decoder/program/block_shape.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxKnownStretches = 1 << 19;

// Code that seems to run on for longer is not what ran: a part of the trace is missing.
constexpr std::uint64_t kLongestStretch = 1 << 20;

}  // namespace

std::size_t InlinedCode::KeyHash::operator()(const Key& key) const {
  return Scatter(Scatter(key.start + key.version) + key.end +
                 (std::uint64_t{key.before->id} << 32));
}

const std::shared_ptr<const Stretch>& InlinedCode::StretchOf(const Process& process,
                                                             const InlinedCall& before,
                                                             std::uint64_t start,
                                                             const Branch& branch) {
  if (stretches_.size() == kMaxKnownStretches) stretches_.clear();
  const std::uint64_t end = StretchEnd(branch);
  auto& stretch = stretches_[{process.version, &before, start, end}];
  if (stretch) return stretch;
  const AddressRange code{end - start <= kLongestStretch ? start : branch.from, end};
  const bool has_calls = branch.from != 0 && !code.empty() && !PassesOn(process.pid, code.start);
  return stretch = std::make_shared<const Stretch>(has_calls ? Split(process.pid, before, code)
                                                             : Stretch{{{&before, 1}}, 1});
}

// A stub is no frame, so its instructions count where it was called. The kernel has no DWARF here.
bool InlinedCode::PassesOn(std::int32_t pid, std::uint64_t address) {
  if (IsKernelAddress(address)) return true;
  const Routine& code = routines_.Of(*symbols_.Resolve(pid, address).function);
  if (code.stub()) return true;
  if (lines_.ScopeAt(pid, address)) return false;
  const auto mapping = tasks_.MappingAt(pid, address);
  if (mapping && mapping->image->kind() == Image::Kind::kFile && code.dso().starts_with('/')) {
    without_dwarf_.emplace(code.dso_name());
  }
  return true;
}

Stretch InlinedCode::Split(std::int32_t pid, const InlinedCall& before, const AddressRange& code) {
  Stretch stretch;
  const InlinedCall* previous = &before;
  std::uint64_t piece_end = 0;
  for (const std::uint64_t address : InstructionsIn(pid, code)) {
    if (address >= piece_end) {
      const ScopeRange range = lines_.ScopeAt(pid, address).value_or(ScopeRange{0, UINT64_MAX});
      const InlinedCall& call = CallOf(range.scope);
      piece_end = range.end;
      if (previous != &unknown_) AddEntries(stretch, *previous, call, address);
      if (stretch.pieces.empty() || &call != previous) stretch.pieces.push_back({&call});
      previous = &call;
    }
    ++stretch.pieces.back().instructions;
    ++stretch.instructions;
  }
  return stretch;
}

// A branch does not tell the mode of its code, but the right one arrives at it. A file of decoded
// branches has no code, and then each byte stands for an instruction.
std::vector<std::uint64_t> InlinedCode::InstructionsIn(std::int32_t pid,
                                                       const AddressRange& code) const {
  std::vector<std::uint64_t> addresses;
  for (const ExecMode mode : {ExecMode::k64, ExecMode::k32}) {
    std::uint64_t at = code.start;
    for (unsigned length = 1; at < code.end && length != 0; at += length) {
      addresses.push_back(at);
      length = Disassemble(tasks_.CodeAt(pid, at), mode, 1).first_length;
    }
    if (at == code.end || addresses.back() == code.end - 1) return addresses;
    addresses.clear();
  }
  for (std::uint64_t at = code.start; at < code.end; ++at) addresses.push_back(at);
  return addresses;
}

const InlinedCall& InlinedCode::CallOf(const SourceScope* scope) {
  if (scope == nullptr || scope->caller == nullptr) return own_;
  const InlinedCall& caller = CallOf(scope->caller);
  KnownCall*& known = by_scope_[{&caller, scope}];
  // Once a file's DWARF has been dropped, another scope may have this one's address.
  if (known == nullptr || known->linkage_name != scope->linkage_name) {
    const Routine& routine = routines_.Label(ShownNameOf(*scope), Routine::Role::kInlined);
    const auto id = static_cast<std::uint32_t>(calls_.size());
    known = &calls_.emplace_back(
        KnownCall{{&caller, &routine, caller.depth + 1, id}, std::string(scope->linkage_name)});
  }
  return known->call;
}

void InlinedCode::AddEntries(Stretch& stretch, const InlinedCall& from, const InlinedCall& to,
                             std::uint64_t address) {
  const auto place = static_cast<std::uint16_t>(address % 4096);
  for (const InlinedCall* call = &to; !from.IsWithin(*call); call = call->caller) {
    std::vector<std::uint16_t>& places = calls_[call->id].places;
    const auto index = std::ranges::find(places, place) - places.begin();
    if (index == std::ssize(places)) places.push_back(place);
    auto entry = std::ranges::find(stretch.entries, call, &Stretch::Entry::call);
    if (entry == stretch.entries.end()) entry = stretch.entries.insert(entry, {call});
    has_entries_ = true;
    entry->places |= std::uint64_t{1} << index % 64;
  }
}

const InlinedCall* InlinedCode::CallAt(std::int32_t pid, std::uint64_t address) {
  const auto range = lines_.ScopeAt(pid, address);
  return range ? &CallOf(range->scope) : nullptr;
}

const InlinedCall& InlinedCode::CallerAfter(std::int32_t pid, const Branch& branch) {
  if ((branch.flags & branch_flag::kReturn) == 0 || IsKernelAddress(branch.to)) return own_;
  const InlinedCall* call = CallAt(pid, branch.to - 1);
  return call != nullptr ? *call : own_;
}

std::vector<std::string> InlinedCode::Notes() const {
  constexpr std::size_t kMostListed = 3;
  std::vector<std::string> notes;
  if (has_entries_) {
    notes.emplace_back(
        "Inlined calls are counted as their code is entered, which may be more or less often where "
        "the compiler has reordered or unrolled it.");
  }
  std::string files;
  std::size_t listed = 0;
  for (const std::string& name : without_dwarf_) {
    if (listed == kMostListed) break;
    files += (listed++ == 0 ? "" : ", ") + TerminalText(name);
  }
  if (without_dwarf_.size() > listed) {
    files += fmt::format(" and {} more", without_dwarf_.size() - listed);
  }
  if (listed > 0) {
    notes.push_back(fmt::format("No inlined function is known in {}: there is no DWARF.", files));
  }
  return notes;
}

}  // namespace auxreel
