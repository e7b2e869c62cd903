#include "decoder/analysis/views/timeline.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/byte_cursor.h"
#include "decoder/pipeline/sample_kind.h"

namespace auxreel {

struct Timeline::Thread {
  std::string name;
  Track calls = 0;
  Track samples = 0;  // These three are added when they are first needed.
  Track scheduler = 0;
  Track events = 0;
  PerfTime calls_free_from;  // The end of the last stack, or of its last turn.
  std::uint64_t woken_by = 0;

  std::unique_ptr<Slices> sampled;
  std::vector<const Routine*> sampled_stack;
  PerfTime sampled_until;  // How long the last sample stands for.
  PerfTime sampled_free_from;
};

// Writes the calls of one stack as nested slices. A slice's start is held back until it is known
// to be long enough, which it is as soon as one inside it is.
class Timeline::Slices final : public StackObserver {
 public:
  Slices(Timeline& timeline, Track track, PerfTime& free_from, const ThreadInfo* thread = nullptr)
      : timeline_(timeline), track_(track), free_from_(&free_from), thread_(thread) {}

  void Enter(const Routine& routine, PerfTime time) override {
    if (!earliest_) earliest_ = timeline_.analysis_.range().Clamp(time);
    const Selection caller = open_.empty() ? Selection{} : open_.back().selection;
    Slice& slice = open_.emplace_back();
    slice.routine = &routine;
    slice.start = time;
    slice.selection = timeline_.analysis_.Select(routine, caller);
  }

  void Join(const Routine& routine, PerfTime time) override {
    Enter(routine, time);
    open_.back().revealed = true;
  }

  // It is written after its callees, so it encloses them only by starting a nanosecond sooner.
  void Reveal(const Routine& routine, PerfTime time) override {
    const bool encloses = earliest_ && *earliest_ > *free_from_;
    if (encloses) --earliest_->ns;
    Enter(routine, encloses ? *earliest_ : time);
    open_.back().revealed = true;
    open_.back().encloses = encloses;
  }

  void Leave(PerfTime time, bool cut_short) override {
    // Past the range, where reading stops, every call is cut short.
    cut_short &= time <= timeline_.analysis_.range().to;
    if (!suspended_) Write(open_.size(), time, cut_short ? "cut_short" : "");
    open_.pop_back();
  }

  void Spend(Activity activity, PerfTime from, PerfTime to) override {
    if (activity == Activity::kRunning) return;
    Enter(timeline_.analysis_.Label(fmt::format("[{}]", NameOf(activity))), from);
    Leave(to, false);
  }

  void Follow(const StackChanges& run) override { Replay(run, *this); }

  void Suspend(PerfTime time) override {
    for (std::size_t depth = open_.size(); depth > 0; --depth) Write(depth, time, "suspended");
    *free_from_ = std::max(*free_from_, time);
    suspended_ = true;
  }

  void Resume(PerfTime time) override {
    Thread& thread = timeline_.ThreadOf(*thread_);  // A goroutine may have moved.
    track_ = thread.calls;
    free_from_ = &thread.calls_free_from;
    for (Slice& slice : open_) slice = {slice.routine, time, slice.selection};
    earliest_ = timeline_.analysis_.range().Clamp(time);
    suspended_ = false;
  }

  void Close() override {
    *free_from_ = std::max(*free_from_, latest_);
    if (thread_ != nullptr) timeline_.ThreadOf(*thread_);  // It may have a new name.
  }

 private:
  struct Slice {
    const Routine* routine = nullptr;
    PerfTime start;
    Selection selection;
    bool revealed = false;
    bool encloses = false;
  };

  static TimelineSink::Extras Marked(std::string_view mark) { return {mark, "true"}; }

  // Ends the slice at `depth`, which counts from 1.
  void Write(std::size_t depth, PerfTime end, std::string_view mark) {
    const TimeRange& range = timeline_.analysis_.range();
    const Slice& last = open_[depth - 1];
    latest_ = end;
    if (begun_ < depth && (!last.selection.taken || !timeline_.Shows(last.start, end))) return;
    for (; begun_ < depth; ++begun_) {
      const Slice& slice = open_[begun_];
      if (!slice.selection.taken) continue;
      timeline_.out_.Begin(track_, slice.encloses ? slice.start : range.Clamp(slice.start),
                           *slice.routine, Marked(slice.revealed ? "began_earlier" : ""));
    }
    if (last.selection.taken) timeline_.out_.End(track_, range.Clamp(end), Marked(mark));
    begun_ = depth - 1;
  }

  Timeline& timeline_;
  Track track_;
  PerfTime* free_from_;
  const ThreadInfo* thread_;
  std::vector<Slice> open_;
  std::size_t begun_ = 0;  // How many of them have had their start written.
  std::optional<PerfTime> earliest_;
  PerfTime latest_;
  bool suspended_ = false;
};

Timeline::Timeline(Analysis& analysis, std::chrono::nanoseconds min_duration, TimelineSink& out)
    : analysis_(analysis),
      out_(out),
      min_duration_(static_cast<std::uint64_t>(min_duration.count())),
      recording_(out_.AddTrack("recording", 0)) {}

Timeline::~Timeline() = default;

bool Timeline::Shows(PerfTime start, PerfTime end) const {
  return end.ns - start.ns >= min_duration_ && end >= analysis_.range().from &&
         start <= analysis_.range().to;
}

Timeline::Thread& Timeline::ThreadOf(const ThreadInfo& info) {
  // Idle tasks and unknown threads are told apart by their CPU.
  const bool real = info.pid > 0 && info.tid > 0;
  auto& thread = threads_[real ? std::pair(info.pid, info.tid) : std::pair(-1, info.cpu)];
  if (!thread) {
    thread = std::make_unique<Thread>();
    thread->calls =
        real ? out_.NewTrack() : out_.AddTrack(fmt::format("{} (CPU {})", info.comm, info.cpu), 0);
  }
  if (real && thread->name != info.comm) {
    thread->name = info.comm;
    const auto [process, added] = processes_.try_emplace(info.pid, 0);
    if (added) process->second = out_.NewTrack();
    if (added || info.tid == info.pid) out_.DescribeProcess(process->second, info.pid, info.comm);
    out_.DescribeThread(thread->calls, info.pid, info.tid, info.comm);
  }
  return *thread;
}

Timeline::Thread& Timeline::ThreadOf(const SampleId& id) {
  const auto pid =
      id.pid > 0 ? id.pid : analysis_.tasks().PidOf(id.tid, OrLatest(id.time)).value_or(id.tid);
  return ThreadOf(ThreadInfo{pid, id.tid, id.cpu, ThreadName(analysis_.tasks(), id.tid, id.time)});
}

Timeline::Track Timeline::TrackOf(Thread& thread, Track& track, std::string_view name) {
  if (track == 0) track = out_.AddTrack(name, thread.calls);
  return track;
}

std::unique_ptr<StackObserver> Timeline::Observe(const ThreadInfo& thread) {
  Thread& tracks = ThreadOf(thread);
  return std::make_unique<Slices>(*this, tracks.calls, tracks.calls_free_from, &thread);
}

void Timeline::Mark(const SampleId& id, std::string_view name, const TimelineSink::Extras& extras) {
  if (!analysis_.range().Holds(id.time)) return;
  Track track = recording_;
  if (id.tid >= 0) {
    Thread& thread = ThreadOf(id);
    track = TrackOf(thread, thread.events, "events");
  }
  out_.Instant(track, id.time.ns != 0 ? id.time : analysis_.last(), analysis_.Label(name), extras);
}

void Timeline::OnGap(const Gap& gap) {
  const SampleId id{.pid = gap.pid, .tid = gap.tid, .time = gap.time, .cpu = gap.cpu};
  // What was lost of a CPU's buffer may be any thread's, whoever ran when it was noticed.
  const bool selected = gap.tid < 0 || analysis_.Selects(id);
  if (!selected && gap.cause == GapCause::kNoCode) return;
  Mark(selected ? id : SampleId{.time = gap.time}, fmt::format("gap: {}", NameOf(gap.cause)),
       {"details",
        fmt::format("cpu={} ip={:#x} count={} bytes={}", gap.cpu, gap.ip, gap.count, gap.bytes)});
}

void Timeline::OnInterval(const ThreadInterval& interval) {
  const SampleId id{.tid = interval.tid, .time = interval.to};
  if (!Shows(interval.from, interval.to) || !analysis_.Selects(id)) return;
  Thread& thread = ThreadOf(id);
  const Track track = TrackOf(thread, thread.scheduler, "scheduler");
  const bool runs = interval.activity == Activity::kRunning;
  out_.Begin(track, analysis_.range().Clamp(interval.from),
             analysis_.Label(NameOf(interval.activity)),
             {.flow_in = runs ? std::exchange(thread.woken_by, 0) : 0});
  out_.End(track, analysis_.range().Clamp(interval.to), {});
}

void Timeline::OnWakeup(const Sample& waker, std::int32_t woken_tid) {
  if (!analysis_.range().Holds(waker.time) || !analysis_.Selects(waker)) return;
  ++last_flow_;
  const SampleId woken{.tid = woken_tid, .time = waker.time};
  if (analysis_.Selects(woken)) ThreadOf(woken).woken_by = last_flow_;
  const std::string name = ThreadName(analysis_.tasks(), woken_tid, waker.time);
  Mark(waker, "wakeup", {"thread", fmt::format("{} {}", name, woken_tid), last_flow_});
}

void Timeline::OnSample(const SampleEvent& event) {
  const SampleKind kind = KindOf(analysis_.session().events[event.event].attr);
  if (kind == SampleKind::kPayload) {
    AddPayload(event);
  } else if (const Tracepoint* tracepoint = analysis_.sched().TracepointOf(event.event)) {
    AddTracepoint(event, *tracepoint);
  } else if (kind == SampleKind::kCounter && event.sample.time.ns != 0) {
    if (!sampled_event_) sampled_event_ = event.event;
    if (sampled_event_ == event.event) {
      AddStack(event);
    } else {
      Mark(event.sample, analysis_.session().events[event.event].name, {});
    }
  }
}

// One from before --from still tells the frequency at that time.
void Timeline::SetFrequency(std::int64_t cpu, PerfTime time, std::int64_t khz) {
  if (time > analysis_.range().to) return;
  Track& track = frequencies_[cpu];
  if (track == 0) {
    track =
        out_.AddCounter(cpu < 0 ? "frequency (kHz)" : fmt::format("CPU {} frequency (kHz)", cpu));
  }
  out_.Count(track, analysis_.range().Clamp(time), khz);
}

void Timeline::AddPayload(const SampleEvent& event) {
  const Sample& sample = event.sample;
  const auto config = static_cast<SynthConfig>(analysis_.session().events[event.event].attr.config);
  ByteCursor payload(sample.raw);
  payload.Skip(sizeof(std::uint32_t));
  if (config == SynthConfig::kPtwrite) {
    Mark(sample, "ptwrite", {"payload", fmt::format("{:#x}", payload.Read<std::uint64_t>())});
  } else if (config == SynthConfig::kCbr) {
    SetFrequency(sample.cpu, sample.time, payload.Read<std::uint32_t>());
  }
}

void Timeline::AddTracepoint(const SampleEvent& event, const Tracepoint& tracepoint) {
  const Sample& sample = event.sample;
  if (analysis_.sched().IsSwitch(event.event) || analysis_.sched().IsWakeup(event.event)) return;
  const TracepointField* cpu = tracepoint.Field("cpu_id");
  const TracepointField* state = tracepoint.Field("state");
  if (tracepoint.name() == "power:cpu_frequency" && cpu != nullptr && state != nullptr) {
    SetFrequency(cpu->Number(sample.raw).value_or(-1), sample.time,
                 state->Number(sample.raw).value_or(0));
    return;
  }
  std::string details;
  tracepoint.Describe(sample.raw, details);
  Mark(sample, tracepoint.name(), {"details", details});
}

// A sample's stack stands until the next one, unless that is long in coming.
void Timeline::AddStack(const SampleEvent& event) {
  constexpr std::uint64_t kSecond = 1'000'000'000;
  const Sample& sample = event.sample;
  const Attr& attr = analysis_.session().events[event.event].attr;
  const std::uint64_t interval = std::min<std::uint64_t>(
      kSecond, IsClock(attr) ? sample.period : kSecond / (attr.freq ? attr.sample_freq | 1 : 1000));
  Thread& thread = ThreadOf(sample);
  if (!thread.sampled) {
    thread.sampled = std::make_unique<Slices>(*this, TrackOf(thread, thread.samples, "samples"),
                                              thread.sampled_free_from);
  }
  std::vector<const Routine*>& open = thread.sampled_stack;
  const std::span<const Routine* const> stack = analysis_.StackOf(event);
  const bool goes_on = sample.time.ns <= thread.sampled_until.ns + interval / 2;
  const PerfTime time = std::max(sample.time, thread.sampled_free_from);
  const auto shared = goes_on ? std::ranges::mismatch(open, stack).in1 - open.begin() : 0;
  for (; std::ssize(open) > shared; open.pop_back()) {
    thread.sampled->Leave(goes_on ? time : thread.sampled_until, false);
  }
  for (const Routine* routine : stack.subspan(open.size())) {
    thread.sampled->Enter(*routine, time);
    open.push_back(routine);
  }
  thread.sampled_free_from = time;
  thread.sampled_until = {time.ns + interval};
}

Result<> Timeline::Finish(const LossLedger& /*ledger*/) {
  for (const auto& [key, thread] : threads_) {
    for (; !thread->sampled_stack.empty(); thread->sampled_stack.pop_back()) {
      thread->sampled->Leave(thread->sampled_until, false);
    }
  }
  const Coverage covered = analysis_.coverage();
  const PerfTime start =
      covered.trace.timeless ? PerfTime{1} : analysis_.range().Clamp(covered.first);
  out_.AddCoverage(recording_, start, covered, analysis_.routines());
  return out_.Flush();
}

}  // namespace auxreel
