#include <array>
#include <cmath>

#include "decoder/output/lines/formats.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

class AnnotationJsonWriter {
 public:
  AnnotationJsonWriter(JsonWriter& json, CodeProfile::Cost cost) : json_(json), cost_(cost) {}

  void Function(const Annotation& function, bool disassemble) {
    json_.OpenGroup("");
    json_.Text("name", function.name);
    json_.Text("dso", function.dso);
    if (!sampled()) json_.Number("calls", function.calls);
    Costs("instructions", function.count, function.cost);
    if (disassemble || function.sources.empty()) {
      json_.OpenList("disasm");
      for (const AnnotatedInstruction& instruction : function.instructions)
        Instruction(instruction);
    } else {
      json_.OpenList("lines");
      for (const AnnotatedSource& source : function.sources) {
        for (const auto& [number, line] : source.lines) Line(source, number, line);
      }
    }
    json_.Close();
    json_.Close();
  }

 private:
  [[nodiscard]] bool sampled() const { return cost_ == CodeProfile::Cost::kSamples; }

  void Costs(std::string_view key, std::uint64_t count, double cost) {
    json_.Number(sampled() ? "samples" : key, count);
    if (cost_ == CodeProfile::Cost::kNone) return;
    json_.Number(sampled() ? "period" : "time_ns", static_cast<std::uint64_t>(std::round(cost)));
  }

  void Line(const AnnotatedSource& source, std::uint32_t number, const AnnotatedLine& line) {
    json_.OpenGroup("");
    json_.Text("file", source.file);
    json_.Number("line", number);
    if (!source.inlined.empty()) json_.Text("inlined", source.inlined);
    if (line.text) json_.Text("text", *line.text);
    if (line.has_code) Costs("count", line.count, line.cost);
    if (line.has_code && !sampled()) json_.Number("instructions", line.instructions);
    if (!line.branches.empty()) {
      json_.OpenList("branches");
      for (const AnnotatedBranch& branch : line.branches) Branch("", branch);
      json_.Close();
    }
    if (!line.loops.empty()) {
      json_.OpenList("loops");
      for (const AnnotatedLoop& loop : line.loops) Loop("", loop);
      json_.Close();
    }
    json_.Close();
  }

  void Instruction(const AnnotatedInstruction& instruction) {
    json_.OpenGroup("");
    json_.Hex("address", instruction.address);
    if (!instruction.text.empty()) json_.Text("text", instruction.text);
    if (instruction.line != 0) {
      json_.Text("file", instruction.file);
      json_.Number("line", instruction.line);
    }
    Costs("count", instruction.count, instruction.cost);
    if (instruction.branch) Branch("branch", *instruction.branch);
    if (instruction.loop) Loop("loop", *instruction.loop);
    json_.Close();
  }

  void Branch(std::string_view key, const AnnotatedBranch& branch) {
    constexpr std::array<std::string_view, 3> kKinds{"conditional", "jump", "call"};
    json_.OpenGroup(key);
    json_.Word("kind", kKinds[static_cast<std::size_t>(branch.kind)]);
    json_.Hex("address", branch.address);
    if (branch.kind == AnnotatedBranch::Kind::kConditional) {
      json_.Number("taken", branch.ways[0].count);
      json_.Number("not_taken", branch.ways[1].count);
    }
    json_.OpenList("targets");
    for (const AnnotatedBranch::Way& way : branch.ways) {
      json_.OpenGroup("");
      json_.Hex("address", way.address);
      if (way.line != 0) json_.Number("line", way.line);
      if (!way.function.empty()) json_.Text("function", way.function);
      json_.Number("count", way.count);
      json_.Close();
    }
    json_.Close();
    json_.Close();
  }

  void Loop(std::string_view key, const AnnotatedLoop& loop) {
    json_.OpenGroup(key);
    json_.Hex("address", loop.address);
    json_.Number("entries", loop.entries);
    json_.Number("trips", loop.trips);
    json_.Close();
  }

  JsonWriter& json_;
  const CodeProfile::Cost cost_;
};

}  // namespace

std::string AnnotationJson(const Annotations& annotations, bool disassemble) {
  return JsonDocument(annotations.coverage, [&](JsonWriter& json) {
    json.Flag("sampled", annotations.cost == CodeProfile::Cost::kSamples);
    if (!annotations.event.empty()) json.Text("event", annotations.event);
    json.OpenList("functions");
    AnnotationJsonWriter writer(json, annotations.cost);
    for (const Annotation& function : annotations.functions) writer.Function(function, disassemble);
    json.Close();
    json.OpenList("notices");
    for (const std::string& notice : annotations.notices) json.Text("", notice);
    json.Close();
  });
}

}  // namespace auxreel
