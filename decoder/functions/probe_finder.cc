#include "decoder/functions/probe_finder.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/escape.h"
#include "base/file.h"
#include "decoder/functions/function_exits.h"
#include "decoder/functions/go_exits.h"
#include "decoder/functions/usdt.h"
#include "decoder/program/frame_rules.h"
#include "decoder/program/go_table.h"
#include "decoder/program/read_source_info.h"

namespace auxreel {
namespace {

// Where a caller has taken in a function's first lines, it calls the rest as "NAME.part.0". So does
// the function itself, and one call would fire twice. True if there are such parts.
bool DropInlinedParts(std::vector<ElfFunction>& functions) {
  const auto is_part = [](const ElfFunction& function) {
    return function.signature.find(".part.") != std::string::npos;
  };
  return std::ranges::all_of(functions, is_part) || std::erase_if(functions, is_part) > 0;
}

bool IsAnyInlined(int file, const std::vector<ElfFunction>& functions, FileOpener& opener,
                  std::int32_t pid) {
  const auto source =
      ReadSourceInfo(file, opener, pid, "", {.lines = false, .max_bytes = 64 << 20});
  return source && std::ranges::any_of(functions, [&](const ElfFunction& function) {
           return IsAlsoInlined(*source, function.address);
         });
}

// A second pass of the entry, with the same stack, is then the same call. After a call that ended
// unseen it would be the next one.
bool RepeatsEntry(const FunctionExits& exits) {
  return exits.loops_to_entry && !exits.may_end_elsewhere && !exits.calls_others;
}

// Gathers offsets by what is done at them.
class SiteList {
 public:
  void Add(ProbeSite kind, bool on_goroutine, const std::vector<std::uint64_t>& offsets) {
    for (const std::uint64_t offset : offsets) places_[{kind, on_goroutine}].insert({offset});
  }

  [[nodiscard]] std::vector<ProbeSites> InOrder() const {
    std::vector<ProbeSites> sites;
    sites.reserve(places_.size());
    for (const auto& [key, places] : places_) {
      sites.push_back({key.first, {places.begin(), places.end()}, key.second});
    }
    return sites;
  }

 private:
  std::map<std::pair<ProbeSite, bool>, std::set<ProbePlace>> places_;
};

// The functions of one file.
class FileCode {
 public:
  FileCode(const ElfFile& elf, ElfSymbols symbols, FileOpener& opener, std::int32_t pid,
           const std::string& path)
      : elf_(elf),
        symbols_(std::move(symbols)),
        opener_(opener),
        pid_(pid),
        path_(path),
        go_(GoTable::Read(elf)),
        finder_(elf.fd(), symbols_, [this](std::uint64_t at) { return IsCompiled(at); }) {}

  Result<FoundProbes> Find(const ProbeQuery& query) {
    auto functions = FindFunctionsAndClones(symbols_, path_, query.name);
    const bool inlined_by_go = go_ && go_->IsInlined(query.name);
    if (!functions && inlined_by_go) {
      return Fail(
          "every call of '{}' in {} is inlined.\n"
          "Name the function that calls it, or mark it with //go:noinline.",
          TerminalText(query.name), TerminalText(path_));
    }
    if (!functions) return Failure(functions.error());
    FoundProbes found;
    found.also_inlined =
        GoFunctionAt(functions->front().file_offset)
            ? inlined_by_go
            : DropInlinedParts(*functions) || IsAnyInlined(elf_.fd(), *functions, opener_, pid_);
    SiteList sites;
    for (const ElfFunction& function : *functions) AUXREEL_TRY(AddSites(query, function, sites));
    found.sites = sites.InOrder();
    return found;
  }

  std::optional<ProbeSites> ReturnSiteAt(std::uint64_t offset) {
    if (!finder_.IsReturnSite(offset)) return std::nullopt;
    return ProbeSites{ProbeSite::kAfterCall, {{offset}}, GoFunctionAt(offset).has_value()};
  }

 private:
  [[nodiscard]] std::optional<GoTable::Function> GoFunctionAt(std::uint64_t offset) const {
    const auto address = go_ ? symbols_.segments.AddressOf(offset) : std::nullopt;
    return address ? go_->Find(*address) : std::nullopt;
  }

  // Go calls C from a piece of assembly that is known to have no data among its instructions.
  bool IsCompiled(std::uint64_t offset) {
    if (const auto function = GoFunctionAt(offset)) {
      return !go_->IsAssembly(*function) || function->name == "runtime.asmcgocall";
    }
    if (!rules_) rules_.emplace(elf_.fd());
    return rules_->At(offset) != nullptr;
  }

  Result<> CheckProbeable(const ProbeQuery& query, const ElfFunction& function) const {
    if (function.indirect) {
      return Fail(
          "'{}' only chooses one of several versions, when the program starts.\n"
          "Name the version that runs; 'auxreel report' shows it.",
          TerminalText(query.name));
    }
    if (elf_.header().e_machine != EM_X86_64 && GoFunctionAt(function.file_offset)) {
      return Fail(
          "'{}' is in a 32-bit Go program, whose goroutines probes cannot follow.\n"
          "Name the function in a build for amd64.",
          TerminalText(query.name));
    }
    return {};
  }

  [[nodiscard]] std::optional<GoExits> GoExitsOf(const ElfFunction& function) const {
    const auto known = GoFunctionAt(function.file_offset);
    if (!known || go_->IsAssembly(*known)) return std::nullopt;
    const std::uint64_t size = std::min(function.size, known->end - known->start);
    return FindGoExits(ReadRange(elf_.fd(), function.file_offset, size), function.file_offset);
  }

  // Exits are probed where they are, and never by replacing the return address, which breaks
  // exceptions and stacks that move.
  Result<> AddSites(const ProbeQuery& query, const ElfFunction& function, SiteList& sites) {
    using enum ProbeSite;
    AUXREEL_TRY(CheckProbeable(query, function));
    const std::optional<GoExits> go = GoExitsOf(function);
    const auto entry = go && go->entry ? go->entry : finder_.EntryOf(function);
    if (!entry) {
      return Fail(
          "'{}' starts with an instruction that a uprobe cannot stand in for.\n"
          "Name the function that calls it.",
          TerminalText(query.name));
    }
    const FunctionExits exits = go ? go->exits : finder_.ExitsOf(function);
    const bool on_goroutine = GoFunctionAt(function.file_offset).has_value();
    const auto add = [&](ProbeSite kind, const std::vector<std::uint64_t>& offsets) {
      sites.Add(kind, on_goroutine, offsets);
    };
    const bool only_returns = std::ranges::count(exits.returns, *entry) > 0;
    if (only_returns || query.kind == ProbeQuery::Kind::kCall) {
      if (RepeatsEntry(exits)) add(kRet, exits.returns);
      if (query.kind != ProbeQuery::Kind::kSlowCall) {
        add(RepeatsEntry(exits) ? kCallInLoop : kCall, {*entry});
      }
      return {};
    }
    add(kRet, exits.returns);
    if (exits.may_end_elsewhere) {
      add(kAfterCall, finder_.ReturnSitesOf(function));
      add(kEntryReportingCallers, {*entry});
    } else {
      add(RepeatsEntry(exits) ? kEntryInLoop : kEntry, {*entry});
    }
    return {};
  }

  const ElfFile& elf_;
  const ElfSymbols symbols_;
  FileOpener& opener_;
  const std::int32_t pid_;
  const std::string& path_;
  const std::optional<GoTable> go_;
  std::optional<FrameRules> rules_;  // Read when they are first needed.
  ExitFinder finder_;
};

Result<FoundProbes> FindUsdtSites(const ElfFile& elf, const std::string& path,
                                  const ProbeQuery& query) {
  AUXREEL_ASSIGN(const auto first, FindUsdt(elf, path, query.provider, query.name));
  if (query.kind == ProbeQuery::Kind::kUsdt) return FoundProbes{{{ProbeSite::kCall, first}}};
  AUXREEL_ASSIGN(const auto last, FindUsdt(elf, path, query.provider, query.end));
  return FoundProbes{{{ProbeSite::kSpanEnd, last}, {ProbeSite::kSpanBegin, first}}};
}

class LocalProbeFinder final : public ProbeFinder {
 public:
  explicit LocalProbeFinder(FileOpener& opener) : opener_(opener) {}

  std::vector<Result<FoundProbes>> Find(int file, std::int32_t pid, const std::string& path,
                                        std::span<const ProbeQuery> queries) override {
    std::vector<Result<FoundProbes>> answers;
    const auto elf = ElfFile::Open(file);
    if (!elf) return answers;
    std::unique_ptr<FileCode> code;
    for (const ProbeQuery& query : queries) {
      if (query.kind >= ProbeQuery::Kind::kUsdt) {
        answers.push_back(FindUsdtSites(*elf, path, query));
        continue;
      }
      if (!code) code = ReadCode(*elf, pid, path);
      answers.push_back(code->Find(query));
    }
    return answers;
  }

  std::optional<ProbeSites> ReturnSiteAt(int file, std::int32_t pid, const std::string& path,
                                         std::uint64_t offset) override {
    const auto elf = ElfFile::Open(file);
    return elf ? ReadCode(*elf, pid, path)->ReturnSiteAt(offset) : std::nullopt;
  }

 private:
  std::unique_ptr<FileCode> ReadCode(const ElfFile& elf, std::int32_t pid,
                                     const std::string& path) {
    return std::make_unique<FileCode>(
        elf, ReadElfSymbols(elf.fd(), opener_, pid, path).value_or(ElfSymbols()), opener_, pid,
        path);
  }

  FileOpener& opener_;
};

}  // namespace

std::unique_ptr<ProbeFinder> MakeProbeFinder(FileOpener& opener) {
  return std::make_unique<LocalProbeFinder>(opener);
}

}  // namespace auxreel
