#include "decoder/analysis/go_thread.h"

#include <algorithm>
#include <set>
#include <utility>

namespace auxreel {
namespace {

// Not with `-C`, nor with perf's `--per-thread` or `--no-inherit`.
bool FollowsAllThreads(const EventInfo& trace, std::uint32_t cpus_online) {
  std::set<std::int32_t> cpus;
  for (const EventInstance& instance : trace.instances) {
    if (instance.tid >= 0 && trace.attr.inherit == 0) return false;
    cpus.insert(instance.cpu);
  }
  return cpus.empty() || cpus.contains(-1) || cpus.size() >= cpus_online;
}

}  // namespace

GoThread::GoThread(const ThreadInfo& thread, ShadowStack& calls, GoTrace trace,
                   std::shared_ptr<ParkedGoroutines> parked)
    : thread_(thread),
      model_(calls),
      trace_(trace),
      parked_(std::move(parked)),
      running_(std::make_unique<Goroutine>(calls.HandOver(), trace, false)) {}

void GoThread::Take(const CallStep& step, PerfTime time) {
  using enum GoRole;
  if (IsResuming(step)) return Resume(step, time);
  const bool comes_back = step.Has(branch_flag::kReturn | branch_flag::kTraceBegin);
  const GoRole role = step.code->go_role;
  if (role == kStart) parked_->NoteProgramStart();
  if (role == kReturned && step.Has(branch_flag::kReturn) && !step.far()) {
    if (!running_->identified()) running_->NoteReturnFromStart();
    return End(step, time);
  }
  if (role != kNone && !comes_back) {
    const bool lets_go =
        role == kPark || role == kYield || role == kHandOver || role == kSchedule || role == kEnd;
    const bool left = lets_go && running_->IsSwitchedOut();
    if (left && role == kEnd) {
      End(step, time);
    } else if (left) {
      Park(role == kYield ? Activity::kWaiting : Activity::kBlocked, step, time);
    }
    if (role == kSchedule || role == kHandOver || role == kLocked) keeps_to_last_ = role == kLocked;
    if (role == kRecover) parked_->IdentifyNow(*running_);  // It lands in a call that may be old.
    if (left) return;
  }
  running_->Take(step, time);
  // The thread may be away for long, while later turns of others are decided.
  if (step.far() || step.Has(branch_flag::kTraceEnd)) parked_->IdentifyIfPlain(*running_);
  Bound();
}

void GoThread::Spend(Activity activity, PerfTime from, PerfTime to) {
  running_->Spend(activity, from, to);
  Bound();
}

void GoThread::Pass(const Branch& branch) {
  running_->Pass(branch);
  Bound();
}

// By the first of these, most goroutines have long shown who they are.
void GoThread::Bound() {
  constexpr std::size_t kLongTurn = 1024;
  if (running_->kept() == kLongTurn) parked_->IdentifyIfPlain(*running_);
  if (running_->kept() > ParkedGoroutines::kMaxKept) parked_->IdentifyNow(*running_);
}

void GoThread::Cut(PerfTime time) {
  parked_->IdentifyNow(*running_);
  running_->Cut(time);
  if (parked_.use_count() == 1) parked_->CutAll();
}

bool GoThread::IsResuming(const CallStep& step) const {
  constexpr unsigned kNoJump =
      branch_flag::kCall | branch_flag::kReturn | branch_flag::kTraceBegin | branch_flag::kTraceEnd;
  if (step.Has(kNoJump) || step.code->go_role == GoRole::kResume) return false;
  const Routine* from = running_->running();
  return from != nullptr && from->go_role == GoRole::kResume;
}

void GoThread::Resume(CallStep step, PerfTime time) {
  // A stream without jumps tells only the function, but this one is known to go back or to start.
  const bool may_start = std::exchange(step.guessed, false);
  if (running_->IsSwitchedOut()) return running_->Take(step, time);
  parked_->IdentifyNow(*running_);
  running_->End(time);
  if (trace_.timed) time = std::max(time, running_->now());
  if (step.at_start) return Begin(step, time, true);
  if (may_start && !parked_->AnyResumesIn(step.code->id)) return Begin(step, time, false);
  const GoMoment moment = parked_->Moment(thread_.tid, step.branch.time);
  ++switches_;
  running_ = Goroutine::Unidentified(
      thread_, model_, trace_, {.resumed = moment, .same_as = keeps_to_last_ ? last_parked_ : 0});
  running_->Take(step, time);
}

// The views may hear of the goroutine's turn after what follows it on the thread. A nanosecond
// between the two keeps them in order.
void GoThread::Park(Activity activity, const CallStep& step, PerfTime time) {
  const GoMoment moment = parked_->Moment(thread_.tid, step.branch.time);
  const PerfTime after{trace_.timed ? std::max(time, running_->now()).ns + 1 : time.ns};
  running_->Park(activity, moment, time);
  parked_->Add(std::move(running_));
  last_parked_ = moment.serial;
  keeps_to_last_ = true;
  Begin(step, after, false);
}

void GoThread::End(const CallStep& step, PerfTime time) {
  parked_->IdentifyNow(*running_);
  running_->End(time);
  if (trace_.timed) time = std::max(time, running_->now());
  last_parked_ = 0;
  Begin(step, time, false);
}

void GoThread::Begin(CallStep step, PerfTime time, bool whole) {
  step.branch.flags = branch_flag::kTraceBegin;
  ++switches_;
  running_ = std::make_unique<Goroutine>(model_.Sibling(), trace_, whole);
  running_->Take(step, time);
}

void GoProcesses::OnSession(const Session& session) {
  if (!session.pt || session.emulated) return;
  has_all_threads_ = std::ranges::all_of(session.events, [&](const EventInfo& event) {
    return event.attr.type != session.pt->pmu_type || FollowsAllThreads(event, session.cpus_online);
  });
}

std::unique_ptr<GoThread> GoProcesses::Adopt(const ThreadInfo& thread, ShadowStack& calls,
                                             GoTrace trace) {
  std::shared_ptr<ParkedGoroutines> parked = Find(thread.pid);
  if (!parked) {
    std::erase_if(by_pid_, [](const auto& process) { return process.second.expired(); });
    by_pid_[thread.pid] = parked = std::make_shared<ParkedGoroutines>(calls, has_all_threads_);
  }
  return std::make_unique<GoThread>(thread, calls, trace, std::move(parked));
}

void GoProcesses::Skip(std::int32_t pid) {
  if (const auto parked = Find(pid)) parked->NoteMissingTrace();
}

void GoProcesses::Lose(std::int32_t pid) {
  if (const auto parked = Find(pid)) parked->CutAll();
}

std::shared_ptr<ParkedGoroutines> GoProcesses::Find(std::int32_t pid) const {
  const auto found = by_pid_.find(pid);
  return found == by_pid_.end() ? nullptr : found->second.lock();
}

}  // namespace auxreel
