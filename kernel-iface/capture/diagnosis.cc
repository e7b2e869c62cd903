#include "kernel-iface/capture/diagnosis.h"

#include <cpuid.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include <fmt/format.h>

#include "base/file.h"
#include "base/units.h"
#include "kernel-iface/capture/buffer_sizes.h"
#include "kernel-iface/capture/open_errors.h"
#include "kernel-iface/pmu/intel_pt.h"
#include "kernel-iface/procfs/existing_state.h"

namespace auxreel {
namespace {

std::string Join(const std::vector<std::string>& words) {
  return fmt::to_string(fmt::join(words, ", "));
}

std::string CapabilitiesOf(const Rights& rights) {
  std::vector<std::string> names;
  if (rights.perfmon) names.emplace_back(rights.sys_admin ? "CAP_SYS_ADMIN" : "CAP_PERFMON");
  if (rights.ptrace) names.emplace_back("CAP_SYS_PTRACE");
  if (rights.ipc_lock) names.emplace_back("CAP_IPC_LOCK");
  return names.empty() ? "no capabilities" : Join(names);
}

Diagnosis OwnProcesses(const Host& host) {
  Diagnosis result{"Your own processes", host.accepts(DummyAttr())};
  result.text = result.works ? fmt::format("kernel.perf_event_paranoid is {}, and you have {}",
                                           host.rights.paranoid, CapabilitiesOf(host.rights))
                             : WhyNoPerfEvents(host.rights);
  return result;
}

Diagnosis Permission(std::string subject, bool permitted, int level, std::string_view use) {
  return {std::move(subject), permitted,
          permitted ? std::string(use)
                    : fmt::format("not permitted at this paranoid level.\n"
                                  "Run as root, or: sudo sysctl kernel.perf_event_paranoid={}",
                                  level)};
}

Diagnosis OthersProcesses(const Rights& rights, bool may_record) {
  const bool works = may_record && rights.ptrace;
  return {
      "Other users' processes", works,
      works
          ? "-p and -t take any process"
          : "their maps, and so their names, need CAP_SYS_PTRACE.\nRun as root, or ask auxreeld."};
}

Diagnosis KernelNames(const Host& host) {
  Bytes records;
  const Result<> added = ExistingState(host.procfs, Attr(), {}, records).AddKernel();
  return {"Kernel names", added.has_value(), added ? "from /proc/kallsyms" : added.error().message};
}

Diagnosis Counters(const Host& host, const CpuTraits& cpu) {
  std::vector<std::string> cores;
  for (const Pmu* core : host.catalog.pmus.Cores()) {
    cores.push_back(core->cpus.empty()
                        ? fmt::format("the PMU '{}'", core->name)
                        : fmt::format("{} on CPUs {}", core->name, FormatCpuList(core->cpus)));
  }
  if (!cores.empty()) return {"Hardware counters", true, Join(cores)};
  return {"Hardware counters", false,
          cpu.virtual_machine ? "this virtual machine has no virtual PMU.\n"
                                "Use -e cpu-clock, or turn one on (QEMU: -cpu host,pmu=on)."
                              : "the kernel has no driver for this CPU's counters.\n"
                                "Use -e cpu-clock, or a newer kernel."};
}

std::string WhyNoPt(const CpuTraits& cpu) {
  constexpr std::string_view kEmulate = "'auxreel capture --emulate -- CMD' traces without it.";
  if (!cpu.intel) return fmt::format("only Intel's CPUs have it.\n{}", kEmulate);
  if (cpu.has_pt) {
    return "the CPU has it, but the kernel has no intel_pt PMU.\n"
           "Use a kernel with CONFIG_CPU_SUP_INTEL and perf events, and see 'dmesg | grep -w pt'.";
  }
  if (cpu.virtual_machine) {
    return fmt::format(
        "this virtual machine's hypervisor does not pass it through.\nUse a bare-metal host; {}",
        kEmulate);
  }
  return fmt::format(
      "this CPU lacks it (it came with Broadwell), or the firmware turned it off.\n{}", kEmulate);
}

Diagnosis Pt(const Host& host, const CpuTraits& cpu) {
  const Pmu* pmu = host.catalog.pmus.Find(kIntelPt);
  if (pmu == nullptr) return {"Intel PT", false, WhyNoPt(cpu)};
  std::vector<std::string> features;
  for (const char* term : {"cyc", "mtc", "ptw", "pwr_evt", "event", "notnt"}) {
    if (!pmu->format.contains(term)) continue;
    Attr attr;
    pmu->format.at(term).Set(attr, 1);
    if (CheckPtTerms(*pmu, attr)) features.emplace_back(term);
  }
  features.push_back(
      fmt::format("{} address filters", ReadNumber(pmu->folder + "/nr_addr_filters").value_or(0)));
  return {"Intel PT", true, "with " + Join(features)};
}

Diagnosis PtTime(const Host& host) {
  return {"Intel PT times", host.tsc_time.has_value(),
          host.tsc_time ? "the kernel's clock follows the TSC"
                        : "the kernel's clock does not follow the TSC, so traces have no times.\n"
                          "Record with --per-thread. In a guest with a steady TSC, boot with "
                          "no-kvmclock tsc=reliable."};
}

Diagnosis Tracepoints(const Host& host, bool may_record) {
  const auto& tracefs = host.catalog.tracefs;
  if (!tracefs) return {"Tracepoints", false, tracefs.error().message};
  return Permission("Tracepoints", may_record && host.rights.raw_tracepoints(), -1,
                    fmt::format("from {}; also --sched, --power and --io", tracefs->folder()));
}

Diagnosis LockedMemory(const Host& host) {
  const std::uint64_t lockable = host.rights.lockable();
  if (lockable == kUnlimited) return {"Locked memory", true, "no limit"};
  const Plan traced{.events = {{.writes_aux = true}}};
  const std::size_t cpus = host.present_cpus.size();
  const BufferSizes sizes = *ChooseBufferSizes({}, traced, cpus, lockable);
  const std::string allowance =
      fmt::format("{} (kernel.perf_event_mlock_kb and ulimit -l)", FormatSize(lockable));
  if (sizes.aux < (1 << 20)) {
    return {
        "Locked memory", false,
        fmt::format("{} leaves {} of trace for each CPU, and a busy one fills that in a few "
                    "milliseconds.\nRaise the limit to {} (ulimit -l; LimitMEMLOCK= in the unit).",
                    allowance, FormatSize(sizes.aux), FormatSize(cpus * (5 << 20)))};
  }
  return {"Locked memory", true,
          fmt::format("{}: {} of trace for each CPU", allowance, FormatSize(sizes.aux))};
}

Diagnosis Descriptors(const Host& host) {
  constexpr std::uint64_t kEventsOfPlainRecording = 2;
  const std::uint64_t threads =
      host.rights.descriptor_limit /
      (kEventsOfPlainRecording * std::max<std::size_t>(1, host.present_cpus.size()));
  const bool enough = threads >= 200;
  return {
      "Descriptors", enough,
      fmt::format(
          "the hard limit of {} lets -p attach to about {} threads{}", host.rights.descriptor_limit,
          threads,
          enough ? "" : ".\nRaise it (ulimit -Hn; LimitNOFILE= in the unit), or use --cgroup.")};
}

// "perf (812)", for each process that we can see holding a perf event.
std::vector<std::string> EventHolders(const Procfs& procfs) {
  std::vector<std::string> holders;
  for (const std::int32_t pid : procfs.Processes()) {
    const std::string folder = fmt::format("{}/{}/", procfs.folder(), pid);
    const auto is_event = [&](const std::string& fd) {
      std::array<char, 64> link{};
      return readlink(fmt::format("{}fd/{}", folder, fd).c_str(), link.data(), link.size() - 1) >
                 0 &&
             std::string_view(link.data()) == "anon_inode:[perf_event]";
    };
    if (std::ranges::any_of(ListFolder(folder + "fd"), is_event)) {
      holders.push_back(fmt::format("{} ({})", ReadSetting(folder + "comm").value_or("?"), pid));
    }
  }
  return holders;
}

}  // namespace

CpuTraits CpuTraits::Probe() {
  unsigned unused = 0;
  unsigned features = 0;
  unsigned extended = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  __get_cpuid_count(7, 0, &unused, &extended, &unused, &unused);
  return {.intel = CpuId().starts_with("GenuineIntel"),
          .virtual_machine = (features >> 31 & 1) != 0,
          .has_pt = (extended >> 25 & 1) != 0};
}

std::vector<Diagnosis> Diagnose(const Host& host, const CpuTraits& cpu) {
  const Diagnosis own = OwnProcesses(host);
  const Rights& rights = host.rights;
  std::vector<Diagnosis> all{
      own,
      OthersProcesses(rights, own.works),
      Permission("Whole CPUs", own.works && rights.cpu_wide(), 0, "-a, -C, --cgroup and --unit"),
      Permission("Kernel code", own.works && rights.kernel(), 1, "events without :u"),
      KernelNames(host),
      Tracepoints(host, own.works),
      Counters(host, cpu),
      LockedMemory(host),
      Descriptors(host),
      Pt(host, cpu)};
  if (all.back().works && own.works) all.push_back(PtTime(host));
  return all;
}

Diagnosis DiagnosePtUse(const Host& host) {
  Attr attr = DummyAttr();
  attr.type = host.catalog.pmus.Find(kIntelPt)->type;
  attr.config = pt_config::kTsc;
  const auto busy = [&](int pid, int cpu) {
    return !OpenPerfEvent(attr, pid, cpu) && errno == EBUSY;
  };

  std::string_view use;
  if (busy(0, -1)) {
    use = "traces whole CPUs, so no task can be traced";
  } else if (std::ranges::any_of(host.online_cpus, [&](int cpu) { return busy(-1, cpu); })) {
    use = "traces tasks, so neither those nor whole CPUs can be traced";
  } else {
    return {"Intel PT is free", true, "no other recording is in the way"};
  }
  const std::vector<std::string> holders = EventHolders(host.procfs);
  return {"Intel PT is free", false,
          fmt::format("the PMU is busy: another recording {}.\n{}", use,
                      holders.empty()
                          ? "Run as root to see whose it is."
                          : fmt::format("Stop it. Perf events are held by {}.", Join(holders)))};
}

}  // namespace auxreel
