#include "daemon/server/arbiter.h"

#include <fcntl.h>

#include <algorithm>

#include "base/file.h"
#include "daemon/access/held_task.h"
#include "kernel-iface/pmu/sysfs.h"
#include "proto/wire/protocol.h"
#include "recorder/input.h"

namespace auxreel {
namespace {

constexpr std::string_view kPmu = "intel_pt/";

bool Intersect(const std::vector<std::int32_t>& a, const std::vector<std::int32_t>& b) {
  return std::ranges::find_first_of(a, b) != a.end();
}

bool IsCpuWide(const CaptureSpec& spec) { return spec.pids.empty() && spec.tids.empty(); }

std::vector<std::int32_t> ProcessesOf(const std::vector<std::int32_t>& tids) {
  std::vector<std::int32_t> pids;
  for (const std::int32_t tid : tids) {
    const auto task = HeldTask::Hold(tid);
    pids.push_back(task ? task->ProcessId() : tid);
  }
  return pids;
}

// Why the two cannot each have a PT event, if they cannot.
std::optional<std::string_view> Clash(const CaptureSpec& a, const CaptureSpec& b) {
  if (IsCpuWide(a) != IsCpuWide(b)) {
    return "the kernel cannot trace whole CPUs, cgroups or units beside single processes";
  }
  if (IsCpuWide(a)) {
    const bool apart = !a.cpus.empty() && !b.cpus.empty() &&
                       !Intersect(ParseCpuList(a.cpus).value_or(CpuList{}),
                                  ParseCpuList(b.cpus).value_or(CpuList{}));
    if (!apart) return "a CPU has room for one trace, and these differ in target or settings";
  } else if (Intersect(a.pids, b.pids) || Intersect(a.tids, b.tids) ||
             Intersect(a.pids, ProcessesOf(b.tids)) || Intersect(b.pids, ProcessesOf(a.tids))) {
    return "a thread has room for one trace, and these differ in target, settings or user";
  }
  return std::nullopt;
}

bool IsPtAlone(const CaptureSpec& spec) {
  if (spec.events.size() != 1) return spec.events.empty();
  const std::string& text = spec.events[0].text;
  return text.starts_with(kPmu) && text.find(',', text.find('/', kPmu.size())) == std::string::npos;
}

}  // namespace

std::optional<PtClaim> ClaimOf(const RecordingConfig& config, std::optional<uid_t> member) {
  if (KindOf(config) != SourceKind::kKernel) return std::nullopt;
  PtClaim claim{.spec = config.spec.capture,
                .duty = config.spec.duty,
                .use = PlannedPtUse(config.spec, member.has_value()).value_or(std::nullopt),
                .member = member};
  const auto names_pt = [](const auto& event) {
    return event.text.find(kPmu) != std::string::npos;
  };
  if (!claim.use && std::ranges::none_of(claim.spec.events, names_pt)) return std::nullopt;

  if (claim.use && IsPtAlone(claim.spec)) claim.spec.events.clear();  // However it was spelled.
  claim.spec.snapshot |= !config.spec.flight.when.empty();
  claim.spec.duration.reset();
  claim.spec.aux_size.reset();
  claim.spec.ring_size.reset();
  std::ranges::sort(claim.spec.pids);
  std::ranges::sort(claim.spec.tids);
  return claim;
}

Result<> CheckKernelCode(const PtClaim& claim) {
  if (!claim.use || !claim.use->kernel) return {};
  const auto core = OpenFile("/proc/kcore", O_RDONLY);
  if (core) return {};
  return Fail(
      "kernel trace cannot be decoded: {}.\n"
      "Record intel_pt//u, or give auxreeld CAP_SYS_RAWIO: copy "
      "/usr/share/auxreel/trace-kernel.conf "
      "to /etc/systemd/system/auxreel.service.d/, then run 'systemctl daemon-reload' and "
      "'systemctl restart auxreel'. A kernel in lockdown never shows its code.",
      core.error().message);
}

Result<PtVerdict> Arbitrate(const PtClaim& claim, bool configured,
                            std::span<const PtHolder> holders) {
  PtVerdict verdict;
  for (std::size_t i = 0; i < holders.size(); ++i) {
    const PtHolder& holder = holders[i];
    if (!holder.ending && holder.claim == claim && !claim.spec.snapshot) return PtVerdict{i};
    const auto clash = Clash(claim.spec, holder.claim.spec);
    if (!clash) continue;
    if (!holder.ending && (holder.configured || !configured)) {
      return Refuse(Refusal::kBusy,
                    "Intel PT is in use by the recording '{}': {}.\n"
                    "Subscribe to that one, stop it, or use the same target and PT settings.",
                    holder.name, *clash);
    }
    if (!holder.ending) verdict.displace.push_back(i);
    verdict.await.push_back(i);
  }
  return verdict;
}

std::vector<std::string> FindConflicts(const Config& config) {
  std::vector<std::string> conflicts;
  std::vector<PtHolder> holders;
  for (const RecordingConfig& recording : config.recordings) {
    const auto claim = ClaimOf(recording);
    if (!claim) continue;
    const auto in_the_way = std::ranges::find_if(holders, [&](const PtHolder& holder) {
      return !Arbitrate(*claim, /*configured=*/true, std::span(&holder, 1));
    });
    if (in_the_way == holders.end()) {
      holders.push_back({*claim, recording.name, /*configured=*/true});
    } else {
      conflicts.push_back(fmt::format("{}: '{}' and '{}' cannot run together: {}.", recording.line,
                                      in_the_way->name, recording.name,
                                      *Clash(claim->spec, in_the_way->claim.spec)));
    }
  }
  return conflicts;
}

}  // namespace auxreel
