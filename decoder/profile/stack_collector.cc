#include "decoder/profile/stack_collector.h"

#include <algorithm>
#include <utility>

#include "decoder/pipeline/sample_kind.h"
#include "decoder/profile/coverage_sum.h"

namespace auxreel {
namespace {

CostUnit UnitOfSamples(const Attr& attr) {
  return IsClock(attr) ? CostUnit::kNanoseconds : CostUnit::kEvents;
}

bool HasOnlySideband(const Session& session, const Attr& attr) {
  return (session.pt && attr.type == session.pt->pmu_type) ||
         (attr.type == PERF_TYPE_SOFTWARE && attr.config == PERF_COUNT_SW_DUMMY);
}

}  // namespace

StackCollector::StackCollector(Analysis& analysis, FrameDetail detail)
    : analysis_(analysis), profiler_(analysis.Add<Profiler>()), taken_(analysis.coverage()) {
  if (detail == FrameDetail::kPlaces) locator_.emplace(analysis.tasks(), analysis.symbols());
}

// In the Profiler's order: the trace, counters, tracepoints.
void StackCollector::OnSession(const Session& session) {
  host_ = session.hostname;
  events_.clear();
  for (const auto kind : {SampleKind::kBranch, SampleKind::kCounter, SampleKind::kTracepoint}) {
    for (const EventInfo& event : session.events) {
      if (KindOf(event.attr) != kind || HasOnlySideband(session, event.attr)) continue;
      const bool traced = kind == SampleKind::kBranch;
      events_.push_back({traced ? "trace" : event.name, traced, UnitOfSamples(event.attr)});
      if (traced && locator_) locator_->WatchFunctions();
    }
  }
  ListEvents();
}

void StackCollector::ListEvents() {
  for (const StackProfile::Event& event : events_) {
    if (!event.traced) builder_.AddEvent(event.name, false, event.unit);
  }
}

// The Profiler's stacks have functions, and no addresses.
void StackCollector::OnSample(const SampleEvent& event) {
  const Sample& sample = event.sample;
  const EventInfo& info = analysis_.session().events[event.event];
  if (!locator_ || KindOf(info.attr) == SampleKind::kPayload) return;
  if (!analysis_.range().Holds(sample.time)) return;

  const std::span<const Routine* const> stack = analysis_.StackOf(event);
  Selection selection;
  for (const Routine* routine : stack) selection = analysis_.Select(*routine, selection);
  if (!selection.taken) return;

  Index node = builder_.AddThread(ThreadName(analysis_.tasks(), sample.tid, sample.time));
  for (std::size_t i = 0; i < stack.size(); ++i) {
    // A location has its lines, so these need no frames.
    const bool line =
        analysis_.options().srcline && i + 1 == stack.size() && stack[i]->function == nullptr;
    if (line || stack[i]->role == Routine::Role::kInlined) continue;
    const std::uint64_t address = analysis_.stack_addresses()[i];
    node = builder_.AddChild(
        node, address == 0 ? FrameOf(*stack[i])
                           : locator_->AddSampled(builder_, *stack[i], sample.pid, address));
  }
  builder_.AddEvent(info.name, false, UnitOfSamples(info.attr))
      .Add(node, {.count = 1, .self = std::max<std::uint64_t>(sample.period, 1)});
}

StackCollector::Index StackCollector::FrameOf(const Routine& routine) {
  if (routine.id >= frames_.size()) frames_.resize(routine.id + 1);
  Index& frame = frames_[routine.id];
  if (frame == 0 && locator_) frame = locator_->AddTraced(builder_, routine);
  if (frame == 0) frame = builder_.AddFrame(routine.name, LinkageNameOf(routine), routine.dso());
  return frame;
}

void StackCollector::Add(const Profile& profile) {
  StackProfile::Event& event = builder_.AddEvent(profile.event, profile.traced, profile.spent_unit);
  const bool timed_trace = profile.traced && profile.spent_unit == CostUnit::kNanoseconds;
  std::vector<Index> path;
  if (profile.flat) path.push_back(builder_.AddThread("[all threads]"));
  for (const Profile::Node& node : profile.nodes) {
    path.resize(node.depth);
    path.push_back(path.empty() ? builder_.AddThread(node.routine->name)
                                : builder_.AddChild(path.back(), FrameOf(*node.routine)));
    event.Add(path.back(),
              {node.count, node.spent[Activity::kRunning], timed_trace ? node.spent.sum() : 0});
  }
}

StackProfile StackCollector::Take() {
  for (const Profile& profile : profiler_.Take(Weight::kCpu)) {
    if (profile.traced || !locator_) Add(profile);
  }
  if (builder_.hit_limit()) analysis_.NoteTreeLimit();
  const Coverage coverage = CoverageSince(analysis_.coverage(), taken_);
  if (!events_.empty() && events_.front().traced &&
      std::ranges::none_of(builder_.profile().events, &StackProfile::Event::traced)) {
    builder_.AddEvent(events_.front().name, true,
                      analysis_.options().instructions ? CostUnit::kInstructions : coverage.unit());
  }
  StackProfile profile = std::move(std::exchange(builder_, {}).profile());
  profile.host = host_;
  profile.coverage = coverage;

  analysis_.ClearNotes();
  taken_ = analysis_.coverage();
  frames_.clear();
  if (locator_) locator_->StartProfile();
  ListEvents();
  return profile;
}

}  // namespace auxreel
