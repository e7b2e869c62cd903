// Prints the results of decoder/analysis/lines. Those that read code or lines run on the thread of
// the Analysis.
#pragma once

#include <string>

#include "base/file.h"
#include "decoder/analysis/lines/annotation.h"
#include "decoder/analysis/lines/line_coverage.h"

namespace auxreel {

// Without `disassemble`, a function that has no lines still shows its instructions.
std::string AnnotationText(const Annotations& annotations, bool disassemble);
std::string AnnotationJson(const Annotations& annotations, bool disassemble);

// A tracefile, as geninfo(1) describes it.
Result<> WriteLcov(const LineCoverage& coverage, ByteSink& sink);

// The pre-aggregated profile of one file, for `llvm-bolt --pa` and `perf2bolt --pa`.
Result<> WriteBoltProfile(const CodeProfile& profile, const CountedCode& program, ByteSink& sink);

}  // namespace auxreel
