#include "decoder/analysis/lines/code_counter.h"

#include <algorithm>
#include <variant>

#include "proto/event/sample_kind.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxTallied = 1 << 20;
constexpr std::size_t kMaxUntimed = 1 << 12;

// Beyond this, two branches of a decoded file have others between them that it lacks.
constexpr std::uint64_t kLongestStraightCode = 1 << 20;

bool IsJumpOrCall(std::uint64_t from, std::uint64_t to, std::uint16_t flags) {
  using namespace branch_flag;  // NOLINT(google-build-using-namespace)
  return (flags & (kReturn | kSyscall | kAsync | kInterrupt | kTraceBegin)) == 0 &&
         RanUntil(from, to, flags) != from;
}

void AddEdge(CodePlace from, CodePlace to, std::uint16_t flags, std::uint64_t count) {
  if (from.code == nullptr) return;
  from.code->Add(
      TakenEdge{from.offset, to.offset, to.code, count, (flags & branch_flag::kCall) != 0});
}

std::pair<std::int32_t, std::int32_t> FlowKeyOf(std::int32_t cpu, std::int32_t tid) {
  return {cpu, cpu >= 0 ? -1 : tid};
}

}  // namespace

CodeCounter::CodeCounter(Analysis& analysis, bool timed)
    : analysis_(analysis), timed_(timed), traced_(analysis.tasks(), analysis.symbols()) {}

void CodeCounter::AddRange(CodePlace start, CodePlace last, std::uint64_t size, std::uint64_t count,
                           double cost) {
  if (start.code == nullptr || start.code != last.code || size > kLongestStraightCode) {
    unplaced_ += count;
  } else if (size > 0) {
    start.code->Add(RanRange{start.offset, start.offset + size, count, cost});
  }
}

void CodeCounter::OnCounts(const CodeCounts& counts) {
  has_trace_ = has_jumps_ = true;
  const auto find = [&](std::uint64_t address) {
    return traced_.Find(counts.pid, address, counts.first);
  };
  for (const BlockCount& block : counts.blocks) {
    const CodePlace start = find(block.address);
    if (start.code != nullptr) start.code->set_mode(block.mode);
    AddRange(start, start, block.last_address + 1 - block.address, block.count, 0);
  }
  for (const EdgeCount& edge : counts.edges) {
    if (!edge.taken || !IsJumpOrCall(edge.from, edge.to, edge.flags)) continue;
    const CodePlace from = find(edge.from);
    AddEdge(from, find(edge.to), edge.flags, edge.count);
  }
}

void CodeCounter::OnBranches(const BranchRun& run) {
  if (run.branches.empty()) return;
  if (tally_.entries().size() >= kMaxTallied) EmptyTally();
  has_trace_ = true;
  Flow& flow = flows_[FlowKeyOf(run.cpu, run.tid)];
  const std::uint64_t version =
      analysis_.tasks().VersionOf(run.pid, OrLatest(run.branches.front().time)).id;
  for (const Branch& branch : run.branches) {
    const std::uint64_t start = std::exchange(flow.position, branch.to);
    if (branch.from == 0 || !analysis_.range().Holds(branch.time)) {
      flow.time = branch.time;
      flow.untimed.clear();
      continue;
    }
    const std::uint32_t index = tally_.Find({version, start, branch.from, branch.to});
    BranchTally::Entry& entry = tally_.entries()[index];
    if (entry.count++ == 0) {
      entry.flags = branch.flags;
      has_jumps_ |= (branch.flags & branch_flag::kConditional) != 0 || branch.flags == 0;
      const auto find = [&](std::uint64_t at) { return traced_.Find(run.pid, at, branch.time); };
      located_.push_back({find(start), find(branch.from), find(branch.to)});
    }
    if (!timed_) continue;
    if (flow.untimed.size() < kMaxUntimed) flow.untimed.emplace_back(index, branch.instructions);
    if (branch.time != flow.time) PassTime(flow, branch.time);
  }
}

// A CYC packet stands before a packet that may hold several branches (SDM vol. 3, "Cycle-Accurate
// Mode"), so its time is shared among them by their instructions.
void CodeCounter::PassTime(Flow& flow, PerfTime until) {
  std::uint64_t instructions = 0;
  for (const auto& [index, count] : flow.untimed) instructions += count;
  if (flow.time.ns != 0 && until > flow.time && instructions > 0) {
    const double rate =
        static_cast<double>(until.ns - flow.time.ns) / static_cast<double>(instructions);
    for (const auto& [index, count] : flow.untimed) tally_.entries()[index].time += rate * count;
  }
  flow.time = until;
  flow.untimed.clear();
}

void CodeCounter::EmptyTally() {
  for (std::size_t i = 0; i < located_.size(); ++i) {
    const auto& [key, count, instructions, time, link, flags, next] = tally_.entries()[i];
    const auto& [start, from, to] = located_[i];
    if (key.start != 0) {
      AddRange(start, from, RanUntil(key.from, key.to, flags) - key.start, count, time);
    }
    if (IsJumpOrCall(key.from, key.to, flags)) AddEdge(from, to, flags, count);
  }
  tally_ = {};
  located_.clear();
  for (auto& [key, flow] : flows_) flow.untimed.clear();
}

void CodeCounter::OnSample(const SampleEvent& event) {
  const Sample& sample = event.sample;
  if (KindOf(analysis_.session().events[event.event].attr) != SampleKind::kCounter ||
      IsGuestMode(sample.misc) || !analysis_.range().Holds(sample.time)) {
    return;
  }
  CodeTable& table =
      sampled_.try_emplace(event.event, analysis_.tasks(), analysis_.symbols()).first->second;
  const auto [code, offset] = table.Find(sample.pid, sample.ip, sample.time);
  const auto period = static_cast<double>(std::max<std::uint64_t>(sample.period, 1));
  if (code != nullptr) code->Add(RanRange{offset, offset + 1, 1, period});
}

void CodeCounter::OnSideband(const SidebandEvent& event) {
  const Sideband& sideband = event.sideband;
  if (const auto* exit = std::get_if<ExitRecord>(&sideband.body)) {
    flows_.erase(FlowKeyOf(-1, exit->tid));
  } else if (std::holds_alternative<SwitchRecord>(sideband.body)) {
    // The time until the next branch may be that of a thread that is not selected.
    const auto flow = flows_.find(FlowKeyOf(sideband.id.cpu, sideband.id.tid));
    if (flow != flows_.end()) flow->second.time = {};
  }
}

void CodeCounter::OnGap(const Gap& gap) {
  if (gap.cause == GapCause::kRingFull) return;  // Records were lost, but no trace.
  if (gap.cpu < 0 && gap.tid < 0) flows_.clear();
  flows_.erase(FlowKeyOf(gap.cpu, gap.tid));
  flows_.erase(FlowKeyOf(-1, gap.tid));
}

Result<CodeProfile> CodeCounter::Take() {
  EmptyTally();
  CodeProfile profile{.unplaced = unplaced_, .coverage = analysis_.coverage()};
  if (has_trace_ && !has_jumps_) {
    return Fail(
        "the recording has only calls and returns, which do not tell what ran between them.\n"
        "Use the raw trace, or decode it with --itrace=be.");
  }
  if (has_trace_) {
    profile.code = traced_.Take();
    if (timed_ && !profile.coverage.trace.timeless) profile.cost = CodeProfile::Cost::kTime;
    return profile;
  }
  if (sampled_.empty()) return profile;
  const Session& session = analysis_.session();
  profile.code = sampled_.begin()->second.Take();
  profile.cost = CodeProfile::Cost::kSamples;
  profile.event = session.events[sampled_.begin()->first].name;
  profile.x86 = session.arch.empty() || session.arch.find("86") != std::string::npos;
  if (sampled_.size() > 1) {
    profile.coverage.notes.emplace_back("This shows one event; --event chooses another.");
  }
  return profile;
}

bool HasCycleTimes(const Session& session) {
  return session.pt && std::ranges::any_of(session.events, [&](const EventInfo& event) {
           return event.attr.type == session.pt->pmu_type &&
                  (event.attr.config & pt_config::kCyc) != 0;
         });
}

}  // namespace auxreel
