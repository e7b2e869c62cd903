#include "decoder/profile/profile_copier.h"

#include <algorithm>
#include <ranges>

#include "decoder/analysis/analysis.h"
#include "proto/names/demangle.h"

namespace auxreel {

ProfileCopier::ProfileCopier(const StackProfile& from, ProfileBuilder& to,
                             const CopyOptions& options)
    : from_(from),
      to_(to),
      options_(options),
      strings_(from.strings.size()),
      functions_(from.functions.size()),
      locations_(from.locations.size()),
      nodes_(from.nodes.size()) {}

ProfileCopier::Index ProfileCopier::CopyString(Index string) {
  if (strings_[string] == 0) strings_[string] = to_.AddString(Text(string));
  return strings_[string];
}

ProfileCopier::Index ProfileCopier::CopyFunction(Index function) {
  if (functions_[function] != 0) return functions_[function];
  const auto [name, linkage_name, file] = from_.functions[function];
  const bool places = options_.detail == FrameDetail::kPlaces;
  return functions_[function] = to_.AddFunction(
             {CopyString(name), CopyString(linkage_name), places ? CopyString(file) : 0});
}

ProfileCopier::Index ProfileCopier::CopyPlace(const StackProfile::Location& location) {
  StackProfile::Mapping mapping = from_.mappings[location.mapping];
  mapping.file = CopyString(mapping.file);
  mapping.build_id = CopyString(mapping.build_id);
  std::vector<StackProfile::Line> lines;
  for (const StackProfile::Line& line : from_.LinesOf(location)) {
    lines.push_back({CopyFunction(line.function), line.number});
  }
  return to_.AddLocation(mapping, location.address, lines);
}

ProfileCopier::Index ProfileCopier::CopyName(Index function, Index mapping) {
  const StackProfile::Line line{CopyFunction(function)};
  return to_.AddLocation({.file = CopyString(from_.mappings[mapping].file)}, 0, {&line, 1});
}

ProfileCopier::Index ProfileCopier::CopyFrames(Index parent, Index location) {
  Frames& frames = locations_[location];
  if (frames.count == 0) {
    const StackProfile::Location& place = from_.locations[location];
    const auto lines = from_.LinesOf(place);
    frames.first = static_cast<Index>(frames_.size());
    const bool places = options_.detail == FrameDetail::kPlaces;
    frames_.push_back(places ? CopyPlace(place) : CopyName(lines.back().function, place.mapping));
    if (!places && options_.inlined) {
      for (const auto& line : std::views::reverse(lines.first(lines.size() - 1))) {
        frames_.push_back(to_.AddFrame(Text(from_.functions[line.function].name)));
      }
    }
    frames.count = static_cast<Index>(frames_.size()) - frames.first;
  }
  for (const Index frame : std::span(frames_).subspan(frames.first, frames.count)) {
    parent = to_.AddChild(parent, frame);
  }
  return parent;
}

ProfileCopier::Index ProfileCopier::CopyStack(Index node) {
  path_.clear();
  for (Index at = node; at != 0 && nodes_[at] == 0; at = from_.nodes[at].parent)
    path_.push_back(at);
  for (const Index at : std::views::reverse(path_)) {
    const auto [parent, frame] = from_.nodes[at];
    nodes_[at] = parent == 0 ? to_.AddThread(Text(frame)) : CopyFrames(nodes_[parent], frame);
  }
  return nodes_[node];
}

ProfileCopier::Index ProfileCopier::CopyStack(Index node, std::size_t max_frames) {
  std::vector<Index> frames;
  Index thread = node;
  for (; !from_.IsThread(thread); thread = from_.nodes[thread].parent) {
    frames.push_back(from_.nodes[thread].frame);
  }
  if (frames.size() <= max_frames) return CopyStack(node);
  frames.resize(max_frames - 1);
  Index copied = to_.AddChild(CopyStack(thread), to_.AddFrame(kCutStack));
  for (const Index frame : std::views::reverse(frames)) copied = CopyFrames(copied, frame);
  return copied;
}

ProfileCopier::Index ProfileCopier::AddSourceLine(Index copied, Index location) {
  const StackProfile::Line line = from_.LinesOf(from_.locations[location]).front();
  const std::string& file = Text(from_.functions[line.function].file);
  if (file.empty()) return copied;
  return to_.AddChild(copied, to_.AddFrame(fmt::format("{}:{}", file, line.number)));
}

bool ProfileCopier::TakesLocation(const StackProfile::Location& location) const {
  const auto takes = [&](const StackProfile::Line& line) {
    const StackProfile::Function& function = from_.functions[line.function];
    const DemangledName names = Demangle(Text(function.linkage_name));
    return options_.filter.TakesFunction({.name = Text(function.name),
                                          .signature = names.signature,
                                          .linkage_name = Text(function.linkage_name),
                                          .dso = Text(from_.mappings[location.mapping].file)});
  };
  const auto lines = from_.LinesOf(location);
  return std::ranges::any_of(options_.inlined ? lines : lines.last(1), takes);
}

// As in a view of a recording, --dso and --symbol keep the own costs of what they name.
std::vector<bool> ProfileCopier::SelectNodes() const {
  const EventFilter& filter = options_.filter;
  std::vector<bool> in_code(from_.locations.size(), true);
  if (!filter.dsos.empty() || !filter.symbols.empty()) {
    for (Index at = 1; at < in_code.size(); ++at) in_code[at] = TakesLocation(from_.locations[at]);
  }
  std::vector<bool> in_thread(from_.nodes.size());
  std::vector<bool> taken(from_.nodes.size());
  for (Index node = 1; node < taken.size(); ++node) {
    const auto [parent, frame] = from_.nodes[node];
    in_thread[node] = parent == 0 ? filter.TakesComm(Text(frame)) : in_thread[parent];
    taken[node] = in_thread[node] && (parent == 0 || in_code[frame]);
  }
  return taken;
}

Result<> ProfileCopier::CopyCosts() {
  const std::vector<bool> taken = SelectNodes();
  const bool srcline = options_.srcline && options_.detail == FrameDetail::kNames;
  for (const StackProfile::Event& event : from_.events) {
    // In a recording, the event behind the trace is "branches".
    if (!options_.filter.TakesEvent(event.name) &&
        !(event.traced && options_.filter.TakesEvent("branches"))) {
      continue;
    }
    if (event.traced && (options_.inlined || options_.srcline) && !event.empty()) {
      return Fail(ErrorKind::kUsage,
                  "{} needs the address of each sample, and the profile of a trace has only those "
                  "of its functions.\nName the perf.data, leave it out, or select a sampled event "
                  "with --event.",
                  options_.inlined ? "--inline" : "--srcline");
    }
    StackProfile::Event& sum = to_.AddEvent(event.name, event.traced, event.unit);
    for (Index node = 1; node < event.costs.size(); ++node) {
      if (!taken[node] || !event.costs[node].any()) continue;
      Index copied = CopyStack(node);
      if (srcline && !from_.IsThread(node)) copied = AddSourceLine(copied, from_.nodes[node].frame);
      sum.Add(copied, event.costs[node]);
    }
  }
  return {};
}

}  // namespace auxreel
