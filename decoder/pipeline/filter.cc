#include "decoder/pipeline/filter.h"

#include <fnmatch.h>

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/text.h"
#include "decoder/pipeline/sample_kind.h"
#include "decoder/resolve/symbolizer.h"
#include "decoder/trace/task_table.h"
#include "proto/names/demangle.h"

namespace auxreel {
namespace {

// Names such as "[vdso]" and "operator*" are full of wildcards, so they match themselves too.
bool Matches(const std::string& pattern, std::string_view name) {
  return name == pattern || (pattern.find_first_of("*?[") != std::string::npos &&
                             fnmatch(pattern.c_str(), std::string(name).c_str(), 0) == 0);
}

// An empty list takes everything.
template <typename T>
bool Takes(const std::vector<T>& list, auto matches) {
  return list.empty() || std::ranges::any_of(list, matches);
}

bool TakesId(const std::vector<std::int32_t>& ids, std::int32_t id) {
  return Takes(ids, [&](std::int32_t wanted) { return wanted == id; });
}

class Filter final : public ForwardingSink {
 public:
  Filter(EventFilter filter, const TaskTable& tasks, Symbolizer& symbols, EventSink& next)
      : ForwardingSink(next), filter_(std::move(filter)), tasks_(tasks), symbols_(symbols) {}

  void OnSession(const Session& session) override {
    events_.clear();
    for (const EventInfo& event : session.events) {
      events_.push_back(
          {filter_.TakesEvent(event.name), KindOf(event.attr) == SampleKind::kBranch});
    }
    next().OnSession(session);
  }

  void OnSample(const SampleEvent& event) override {
    if (!event.shares_record) record_passed_ = false;
    if (!TakesSample(event)) return;
    // Whichever member of a group passes first stands for the record.
    if (std::exchange(record_passed_, true) || !event.shares_record) {
      next().OnSample(event);
    } else {
      SampleEvent first = event;
      first.shares_record = false;
      next().OnSample(first);
    }
  }

  void OnBranches(const BranchRun& run) override {
    if (run.branches.empty() || !events_[run.event].taken ||
        !TakesThread(run.pid, run.tid, run.branches.front().time)) {
      return;
    }
    if (!SelectsCode()) {
      next().OnBranches(run);
      return;
    }
    const auto at = [&](std::uint64_t address, PerfTime time) -> const Function& {
      return *symbols_.Resolve(run.pid, address, OrLatest(time)).function;
    };
    taken_.clear();
    for (const Branch& branch : run.branches) {
      if (TakesFunction(at(branch.from, branch.time)) ||
          TakesTarget(run.pid, at(branch.to, branch.time))) {
        taken_.push_back(branch);
      }
    }
    if (!taken_.empty()) next().OnBranches({run.event, run.cpu, run.pid, run.tid, taken_});
  }

  void OnGap(const Gap& gap) override {
    // What was lost of a CPU's buffer may be any thread's, whoever ran when it was noticed.
    const bool one_thread = gap.cause == GapCause::kNoCode && gap.pid >= 0 && gap.tid >= 0;
    if (!one_thread || TakesThread(gap.pid, gap.tid, gap.time)) next().OnGap(gap);
  }

 private:
  struct EventVerdict {
    bool taken;
    bool branch;
  };

  [[nodiscard]] bool TakesThread(std::int32_t pid, std::int32_t tid, PerfTime time) const {
    return auxreel::TakesThread(filter_, tasks_, pid, tid, time);
  }

  bool TakesSample(const SampleEvent& event) {
    const Sample& sample = event.sample;
    const EventVerdict verdict = events_[event.event];
    const auto at = [&](std::uint64_t address) -> const Function& {
      return *symbols_.Resolve(sample, address).function;
    };
    return verdict.taken && TakesThread(sample.pid, sample.tid, sample.time) &&
           (!SelectsCode() || TakesFunction(at(sample.ip)) ||
            (verdict.branch && TakesTarget(sample.pid, at(sample.addr))));
  }

  [[nodiscard]] bool SelectsCode() const {
    return !filter_.dsos.empty() || !filter_.symbols.empty();
  }

  bool TakesFunction(const Function& function) {
    if (function.id >= functions_.size()) functions_.resize(function.id + 1);
    std::optional<bool>& taken = functions_[function.id];
    if (!taken) taken = filter_.TakesFunction(function);
    return *taken;
  }

  // A branch to a stub is on its way to the function behind it, whose library may be gone from the
  // recording: the stub's own name then has to do.
  bool TakesTarget(std::int32_t pid, const Function& function) {
    if (TakesFunction(function)) return true;
    if (!function.plt) return false;
    const auto [verdict, added] = stubs_.try_emplace(function.id);
    if (!added) return verdict->second;
    const auto stem = [](std::string_view name) { return name.substr(0, name.rfind('@')); };
    const Function named{.name = stem(function.name),
                         .signature = stem(function.signature),
                         .linkage_name = stem(function.linkage_name),
                         .dso = function.dso};
    const auto taken = [&](const Function* target) { return TakesFunction(*target); };
    return verdict->second = filter_.TakesFunction(named) ||
                             std::ranges::any_of(symbols_.TargetsOf(pid, function), taken);
  }

  EventFilter filter_;
  const TaskTable& tasks_;
  Symbolizer& symbols_;
  std::vector<EventVerdict> events_;
  std::vector<std::optional<bool>> functions_;     // By id.
  std::unordered_map<std::uint32_t, bool> stubs_;  // The same, for what they lead to.
  std::vector<Branch> taken_;
  bool record_passed_ = false;
};

}  // namespace

bool EventFilter::TakesEvent(std::string_view name) const {
  return Takes(events, [&](const std::string& wanted) {
    const bool has_modifiers = name.starts_with(wanted + ':') || name.starts_with(wanted + '/');
    return Matches(wanted, name) || has_modifiers || name.ends_with(':' + wanted);
  });
}

bool EventFilter::TakesComm(std::string_view comm) const {
  return Takes(comms, [&](const std::string& wanted) {
    // The kernel keeps only the start of a long name.
    constexpr std::size_t kLongestComm = 15;
    return Matches(wanted, comm) || (comm.size() == kLongestComm && wanted.starts_with(comm));
  });
}

bool EventFilter::TakesFunction(const Function& function) const {
  const std::string_view file = FileName(function.dso);
  const auto in_dso = [&](const std::string& wanted) {
    return Matches(wanted, function.dso) || Matches(wanted, file);
  };
  const auto is_named = [&](const std::string& wanted) {
    const auto matches = [&](const auto& names) {
      return Matches(wanted, names.name) || Matches(wanted, WithoutVersion(names.name));
    };
    return !function.name.empty() && (IsNamed(function, wanted) || matches(function) ||
                                      std::ranges::any_of(function.aliases, matches));
  };
  return Takes(dsos, in_dso) && Takes(symbols, is_named);
}

bool TakesThread(const EventFilter& filter, const TaskTable& tasks, std::int32_t pid,
                 std::int32_t tid, PerfTime time) {
  return TakesId(filter.pids, pid) && TakesId(filter.tids, tid) &&
         (filter.comms.empty() || filter.TakesComm(tasks.CommOf(tid, OrLatest(time))));
}

std::unique_ptr<EventSink> MakeFilter(EventFilter filter, const TaskTable& tasks,
                                      Symbolizer& symbols, EventSink& next) {
  return std::make_unique<Filter>(std::move(filter), tasks, symbols, next);
}

}  // namespace auxreel
