#include "decoder/analysis/lines/annotation.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/escape.h"
#include "decoder/analysis/lines/flow_graph.h"
#include "decoder/analysis/lines/function_search.h"
#include "decoder/analysis/lines/source_levels.h"
#include "decoder/program/disassembly.h"

namespace auxreel {
namespace {

// Lines without code are shown between two that have some, unless there are more than this.
constexpr std::uint32_t kLongestSourceGap = 16;

// After this call a Go function jumps back to its start, which is no loop of the source.
bool GrowsGoStack(const TakenEdge& call) {
  return call.target != nullptr &&
         call.target->FunctionAt(call.to).function->name.starts_with("runtime.morestack");
}

// Annotates one function.
class Annotator {
 public:
  Annotator(const CodeProfile& profile, const FunctionParts& parts, SourceInfo* info)
      : profile_(profile), parts_(parts), code_(*parts[0].code), info_(info) {
    for (const CountedFunction& part : parts) List(part);
    std::ranges::sort(all_, {}, &CountedInstruction::offset);
  }

  Annotation Make(bool disassemble) {
    result_.name = parts_[0].name();
    result_.dso = code_.image().name();
    for (const CountedInstruction& instruction : all_) Add(instruction);
    if (!sampled()) {
      result_.calls = CountAt(all_, parts_[0].start);
      AddLoops();
    }
    for (const auto& [place, counts] : runs_) {
      for (const auto& [scope, count] : counts) LineOf(place).count += count;
    }
    if (!sampled()) RaiseCounts();
    if (!sections_.empty() && without_line_.count > 0) result_.sources[0].lines[0] = without_line_;
    for (std::size_t i = 0; profile_.x86 && (disassemble || sections_.empty()) && i < all_.size();
         ++i) {
      AnnotatedInstruction& shown = result_.instructions[i];
      const auto decoded =
          DisassembleOne(code_.BytesAt(all_[i].offset), code_.mode(), shown.address);
      if (decoded) shown.text = decoded->text;
    }
    return std::move(result_);
  }

  // Puts the text into what Make() gave.
  void ReadSources(Annotation& annotation, const SourceSearch& search,
                   std::optional<FileDate> built, std::vector<std::string>& notices) const {
    // A file is judged once, by all that is known of it.
    std::map<std::string, Result<std::vector<std::string>>> texts;
    for (std::size_t i = 0; i < sections_.size(); ++i) {
      AnnotatedSource& source = annotation.sources[i];
      if (!texts.contains(source.file)) {
        texts.emplace(source.file,
                      ReadSource(*sections_[i].file, search, built, tokens_.at(source.file)));
      }
      if (const auto& text = texts.at(source.file)) {
        FillIn(source, *text, sections_[i].declared);
      } else if (std::ranges::count(notices, text.error().message) == 0) {
        notices.push_back(text.error().message);
      }
    }
  }

 private:
  struct Section {
    const SourceFile* file = nullptr;
    std::uint32_t declared = 0;
  };
  using LineKey = std::pair<std::size_t, std::uint32_t>;  // A section and a line.

  [[nodiscard]] bool sampled() const { return profile_.cost == CodeProfile::Cost::kSamples; }

  [[nodiscard]] bool Holds(const CountedCode* code, std::uint64_t offset) const {
    return code == &code_ && std::ranges::any_of(parts_, [&](const CountedFunction& part) {
             return offset >= part.start && offset < part.end;
           });
  }

  [[nodiscard]] std::vector<SourceLevel> Levels(std::uint64_t offset) const {
    return info_ != nullptr ? LevelsAt(*info_, code_.AddressOf(offset))
                            : std::vector<SourceLevel>();
  }

  // Those that ran, and between them those that did not.
  void List(const CountedFunction& part) {
    const bool whole = profile_.x86 && part.function->size != 0;
    std::uint64_t at = part.start;
    const auto list_until = [&](std::uint64_t end) {
      while (whole && at < end) {
        const CountedInstruction idle = code_.InstructionAt(at);
        if (idle.shape.first_length == 0 || idle.end() > end) break;
        at = all_.emplace_back(idle).end();
      }
    };
    for (const CountedInstruction& ran : code_.Instructions(part.start, part.end)) {
      list_until(ran.offset);
      at = std::max(at, all_.emplace_back(ran).end());
    }
    list_until(part.end);
  }

  LineKey KeyOf(const SourceLevel& level) {
    const bool inlined = IsInlined(level);
    const std::string& path = level.place.file->path;
    const auto [found, added] = section_index_.try_emplace(
        {inlined ? level.scope->linkage_name : std::string_view(), path}, sections_.size());
    if (added) {
      const SourcePlace declared = level.scope != nullptr ? level.scope->declared : SourcePlace();
      sections_.push_back({level.place.file, declared.file != nullptr && declared.file->path == path
                                                 ? declared.line
                                                 : 0});
      result_.sources.push_back({inlined ? ShownNameOf(*level.scope) : "", path});
    }
    return {found->second, level.place.line};
  }

  AnnotatedLine& LineOf(const LineKey& key) { return result_.sources[key.first].lines[key.second]; }

  void Charge(AnnotatedLine& line, const CountedInstruction& instruction) const {
    line.has_code = true;
    line.cost += instruction.cost;
    (sampled() ? line.count : line.instructions) += instruction.count;
  }

  void Add(const CountedInstruction& instruction) {
    const std::vector<SourceLevel> levels = Levels(instruction.offset);
    AnnotatedInstruction& shown = result_.instructions.emplace_back(
        AnnotatedInstruction{.address = code_.AddressOf(instruction.offset),
                             .count = instruction.count,
                             .cost = instruction.cost,
                             .branch = BranchOf(instruction, levels)});
    result_.count += instruction.count;
    result_.cost += instruction.cost;
    if (levels.empty() || IsInlined(levels[0])) {
      Charge(without_line_, instruction);
      without_line_.count = std::max(without_line_.count, instruction.count);
      if (levels.empty() && shown.branch) without_line_.branches.push_back(*shown.branch);
    }
    for (std::size_t depth = 0; depth < levels.size(); ++depth) {
      const SourceLevel& level = levels[depth];
      const LineKey key = KeyOf(level);
      AnnotatedLine& line = LineOf(key);
      Charge(line, instruction);
      tokens_[level.place.file->path].push_back({level.place.line, level.column});
      const bool innermost = depth + 1 == levels.size();
      if (!sampled()) {
        // A loop in an inlined function does not make the line of its call run more often.
        std::uint64_t& runs = runs_[key][level.scope];
        runs = std::max(runs, innermost ? instruction.count : EntriesOf(levels[depth + 1].scope));
      }
      if (!innermost) continue;
      shown.file = level.place.file->path;
      shown.line = level.place.line;
      if (shown.branch) line.branches.push_back(*shown.branch);
    }
  }

  [[nodiscard]] std::uint64_t EntriesOf(const SourceScope* scope) const {
    const std::uint64_t bias = code_.AddressOf(parts_[0].start) - parts_[0].start;
    return scope != nullptr ? CountAt(all_, scope->entry - bias) : 0;
  }

  [[nodiscard]] AnnotatedBranch::Way WayTo(const CountedCode* code, std::uint64_t offset,
                                           std::uint64_t count,
                                           const std::vector<SourceLevel>& from) const {
    AnnotatedBranch::Way way{code != nullptr ? code->AddressOf(offset) : 0, count};
    if (!Holds(code, offset)) {
      way.function = code != nullptr ? code->FunctionAt(offset).name() : "[unknown]";
    } else if (!from.empty()) {
      for (const SourceLevel& level : Levels(offset)) {
        if (level.scope == from.back().scope && level.place.file == from.back().place.file) {
          way.line = level.place.line;
        }
      }
    }
    return way;
  }

  [[nodiscard]] std::optional<AnnotatedBranch> BranchOf(
      const CountedInstruction& instruction, const std::vector<SourceLevel>& levels) const {
    if (sampled() || instruction.count == 0) return std::nullopt;
    const auto edges = code_.EdgesFrom(instruction.offset, instruction.offset + 1);
    AnnotatedBranch branch{.address = code_.AddressOf(instruction.offset)};
    if (instruction.conditional()) {
      const std::uint64_t taken = std::min(SumOf(edges), instruction.count);
      const auto displacement = static_cast<std::uint64_t>(instruction.shape.displacement);
      branch.ways = {WayTo(&code_, instruction.end() + displacement, taken, levels),
                     WayTo(&code_, instruction.end(), instruction.count - taken, levels)};
      return branch;
    }
    const BlockEnd ending = instruction.shape.ending;
    if (ending != BlockEnd::kIndirectJump && ending != BlockEnd::kIndirectCall) return std::nullopt;
    branch.kind = ending == BlockEnd::kIndirectJump ? AnnotatedBranch::Kind::kIndirectJump
                                                    : AnnotatedBranch::Kind::kIndirectCall;
    for (const TakenEdge& edge : edges) {
      branch.ways.push_back(WayTo(edge.target, edge.to, edge.count, levels));
    }
    std::ranges::stable_sort(branch.ways, std::greater(), &AnnotatedBranch::Way::count);
    return branch;
  }

  // Also takes the jumps back to the function's start off its calls.
  void AddLoops() {
    FlowGraph::Run run;
    bool restarts = false;
    for (const CountedInstruction& instruction : all_) {
      const auto [offset, count, cost, shape] = instruction;
      if (count == 0) continue;
      run.straights.push_back({offset, offset + 1, count});
      if (shape.ending == BlockEnd::kReturn) run.jumps.push_back({offset, 0, count});
      for (const TakenEdge& edge : code_.EdgesFrom(offset, offset + 1)) {
        if (edge.call) {
          restarts = GrowsGoStack(edge);
          continue;
        }
        const std::uint64_t to = Holds(edge.target, edge.to) ? edge.to : 0;
        run.jumps.push_back({offset, std::exchange(restarts, false) ? 0 : to, edge.count});
        if (to == parts_[0].start) result_.calls -= std::min(result_.calls, edge.count);
      }
    }
    FlowGraph graph(parts_[0].start, std::span(&run, 1));
    for (FlowGraph::Loop& loop : graph.loops) {
      const std::uint64_t header = graph.nodes[loop.header].start;
      const AnnotatedLoop shown{code_.AddressOf(header), loop.entries[0], loop.trips[0]};
      const auto index = Within(all_, header, header + 1).data() - all_.data();
      result_.instructions[static_cast<std::size_t>(index)].loop = shown;
      if (info_ == nullptr) continue;
      for (auto* addresses : {&loop.tests, &loop.ends}) {
        for (std::uint64_t& address : *addresses) address = code_.AddressOf(address);
      }
      const auto levels = LevelsOfLoop(*info_, loop.tests, loop.ends);
      if (!levels.empty()) LineOf(KeyOf(levels.back())).loops.push_back(shown);
    }
  }

  // A compiler may copy a loop's test to several places, and put off a function's prologue.
  void RaiseCounts() {
    for (std::size_t i = 0; i < sections_.size(); ++i) {
      AnnotatedSource& source = result_.sources[i];
      for (auto& [number, line] : source.lines) {
        for (const AnnotatedLoop& loop : line.loops) line.count = std::max(line.count, loop.trips);
        if (source.inlined.empty() && number == sections_[i].declared) {
          line.count = std::max(line.count, result_.calls);
        }
      }
    }
  }

  static void FillIn(AnnotatedSource& source, const std::vector<std::string>& text,
                     std::uint32_t declared) {
    std::vector<std::uint32_t> numbers{declared};
    for (const auto& [number, line] : source.lines) numbers.push_back(number);
    std::erase_if(numbers,
                  [&](std::uint32_t number) { return number == 0 || number > text.size(); });
    std::ranges::sort(numbers);
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const bool near = i > 0 && numbers[i] - numbers[i - 1] <= kLongestSourceGap;
      for (std::uint32_t at = numbers[near ? i - 1 : i]; at <= numbers[i]; ++at) {
        source.lines[at].text = text[at - 1];
      }
    }
  }

  const CodeProfile& profile_;
  const FunctionParts& parts_;
  const CountedCode& code_;
  SourceInfo* const info_;
  std::vector<CountedInstruction> all_;  // In step with the result's.
  Annotation result_;
  AnnotatedLine without_line_;

  std::vector<Section> sections_;  // In step with the result's sources.
  std::map<std::pair<std::string_view, std::string>, std::size_t> section_index_;
  std::map<std::string, std::vector<TokenPosition>> tokens_;  // By path.

  // A line has run as often as its busiest instruction, in each copy of its function.
  std::map<LineKey, std::map<const SourceScope*, std::uint64_t>> runs_;
};

}  // namespace

Result<Annotations> Annotate(const CodeProfile& profile, const TaskTable& tasks,
                             const AnnotateOptions& options) {
  if (profile.code.empty()) return NothingCounted(profile.coverage);
  SourceLines lines(tasks);
  AUXREEL_ASSIGN(const std::vector<FunctionParts> found,
                 FindCountedFunctions(profile, lines, options.function, options.dsos));
  Annotations all{profile.cost, profile.event};
  for (const FunctionParts& parts : found) {
    const CountedCode& code = *parts[0].code;
    Annotator annotator(profile, parts, parts[0].SourceIn(lines));
    Annotation& annotation = all.functions.emplace_back(annotator.Make(options.disassemble));
    if (options.disassemble) continue;
    annotator.ReadSources(annotation, options.sources,
                          BuiltBy(tasks.images(), code.image(), options.sources), all.notices);
    if (annotation.sources.empty()) {
      all.notices.push_back(fmt::format(
          "No lines are known for {}, so its instructions are shown. Lines need a build with -g, "
          "and the program itself or its debug file.",
          TerminalText(annotation.name)));
    }
  }
  std::ranges::stable_sort(all.functions, std::greater(), &Annotation::count);
  all.coverage = profile.coverage;
  NoteMisfits(profile.CountMisfits(), all.coverage);
  return all;
}

}  // namespace auxreel
