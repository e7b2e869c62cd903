#include "decoder/profile/code_locator.h"

#include "decoder/program/image_store.h"
#include "proto/record/build_id.h"

namespace auxreel {

CodeLocator::Segment CodeLocator::SegmentOf(const Mapping& mapping) const {
  return {mapping.start, mapping.end, mapping.file_offset,
          tasks_.images().BuildIdOf(*mapping.image)};
}

CodeLocator::Index CodeLocator::AddPlace(ProfileBuilder& to, const Routine& routine,
                                         const Segment& segment, std::uint64_t address,
                                         std::span<const SourceFrame> source) {
  const StackProfile::Function own{to.AddString(routine.name),
                                   to.AddString(LinkageNameOf(routine))};
  std::vector<StackProfile::Line> lines;
  for (const SourceFrame& frame : source) {
    StackProfile::Function function = own;
    if (&frame != &source.back()) function = {to.AddString(frame.inlined_function)};
    function.file = to.AddString(frame.file);
    lines.push_back({to.AddFunction(function), frame.line});
  }
  if (lines.empty()) lines.push_back({to.AddFunction(own)});
  return to.AddLocation({segment.start, segment.limit, segment.offset, to.AddString(routine.dso()),
                         to.AddString(ToHex(segment.build_id))},
                        address, lines);
}

CodeLocator::Index CodeLocator::AddSampled(ProfileBuilder& to, const Routine& routine,
                                           std::int32_t pid, std::uint64_t address) {
  const auto mapping = tasks_.MappingAt(pid, address);
  if (!mapping) return to.AddFrame(routine.name, LinkageNameOf(routine), routine.dso());
  Index& location = sampled_[{routine.id, mapping->image->id(), mapping->OffsetOf(address)}];
  if (location == 0) {
    const Segment segment = SegmentOf(*mapping);
    location = AddPlace(to, routine, segment, address, lines_.At(pid, address));
  }
  return location;
}

void CodeLocator::WatchFunctions() {
  symbols_.Watch([this](std::int32_t pid, std::uint64_t address, const Symbol& symbol) {
    OnResolved(pid, address, symbol);
  });
}

void CodeLocator::OnResolved(std::int32_t pid, std::uint64_t address, const Symbol& symbol) {
  if (symbol.function->id >= entries_.size()) entries_.resize(symbol.function->id + 1);
  Entry& entry = entries_[symbol.function->id];
  if (entry.map_changes == tasks_.map_changes()) return;
  entry.map_changes = tasks_.map_changes();

  // A function that a new build has left in its place is still the same Function.
  const auto mapping = tasks_.MappingAt(pid, address);
  if (!mapping || mapping->image->id() == entry.image) return;
  entry = {entry.map_changes, mapping->image->id(), SegmentOf(*mapping), symbol.start};
  // Unpacking the C library's debug file takes longer than decoding most traces, and would tell
  // only where each of its functions begins.
  if (symbol.start == 0 || IsSystemLibrary(symbol.function->dso)) return;
  if (const auto source = lines_.At(pid, symbol.start); !source.empty()) {
    entry.source = {source.back()};
  }
}

CodeLocator::Index CodeLocator::AddTraced(ProfileBuilder& to, const Routine& routine) const {
  if (routine.function == nullptr || routine.function->id >= entries_.size()) return 0;
  const Entry& entry = entries_[routine.function->id];
  return entry.image == 0 ? 0 : AddPlace(to, routine, entry.segment, entry.address, entry.source);
}

}  // namespace auxreel
