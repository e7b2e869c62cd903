// A function's instructions and source lines, with how often each ran: the data of `annotate`.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "decoder/analysis/lines/counted_code.h"
#include "decoder/analysis/lines/source_text.h"
#include "decoder/pipeline/filter.h"

namespace auxreel {

struct AnnotatedBranch {
  // One place that it went to.
  struct Way {
    std::uint64_t address = 0;
    std::uint64_t count = 0;
    std::uint32_t line = 0;  // In the function and file of the branch. 0 for any other.
    std::string function;    // If it is another.
  };

  enum class Kind { kConditional, kIndirectJump, kIndirectCall };
  Kind kind = Kind::kConditional;
  std::uint64_t address = 0;
  std::vector<Way> ways;  // Of a conditional one: taken, and not taken. Else the commonest first.
};

struct AnnotatedLoop {
  std::uint64_t address = 0;  // Of its first instruction.
  std::uint64_t entries = 0;
  std::uint64_t trips = 0;
};

struct AnnotatedInstruction {
  std::uint64_t address = 0;  // As linked.
  std::string text;
  std::uint64_t count = 0;  // Runs, or samples.
  double cost = 0;          // See CodeProfile::Cost.
  std::string file;
  std::uint32_t line = 0;
  std::optional<AnnotatedBranch> branch;
  std::optional<AnnotatedLoop> loop;
};

struct AnnotatedLine {
  bool has_code = false;
  std::optional<std::string> text;
  std::uint64_t count = 0;  // Runs, or samples.

  // These two include what is inlined at this line.
  std::uint64_t instructions = 0;
  double cost = 0;

  std::vector<AnnotatedBranch> branches;
  std::vector<AnnotatedLoop> loops;
};

// The lines that a function, or one that is inlined into it, has in one file.
struct AnnotatedSource {
  std::string inlined;  // Empty for the function itself.
  std::string file;
  std::map<std::uint32_t, AnnotatedLine> lines;  // As in DWARF, 0 is the code that has no line.
};

struct Annotation {
  std::string name;
  std::string dso;
  std::uint64_t calls = 0;
  std::uint64_t count = 0;  // Instructions, or samples.
  double cost = 0;
  std::vector<AnnotatedInstruction> instructions;
  std::vector<AnnotatedSource> sources;  // The function's own first. Empty if it has no lines.
};

struct Annotations {
  CodeProfile::Cost cost = CodeProfile::Cost::kNone;
  std::string event;
  std::vector<Annotation> functions;  // All that have the name, the dearest first.
  std::vector<std::string> notices;   // Sentences, safe for a terminal.
  Coverage coverage;
};

struct AnnotateOptions {
  std::string function;
  EventFilter dsos;
  bool disassemble = false;  // Then no source is read.
  SourceSearch sources;
};

// Fails, with advice, if no function of that name ran.
Result<Annotations> Annotate(const CodeProfile& profile, const TaskTable& tasks,
                             const AnnotateOptions& options);

}  // namespace auxreel
