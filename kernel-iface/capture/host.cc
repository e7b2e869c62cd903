#include "kernel-iface/capture/host.h"

#include <cpuid.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <array>
#include <charconv>

#include "base/file.h"
#include "base/text.h"
#include "kernel-iface/capture/mapping.h"

namespace auxreel {
namespace {

void ReadOwnRights(Rights& rights) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  syscall(SYS_capget, &header, sets.data());

  // Capabilities count for perf events only in the first user namespace.
  const std::string users = ReadSetting("/proc/self/uid_map").value_or("0 0 4294967295");
  const auto has = [&](unsigned capability) {
    return users.ends_with(" 4294967295") &&
           (sets[capability / 32].effective >> capability % 32 & 1) != 0;
  };
  rights.sys_admin = has(CAP_SYS_ADMIN);
  rights.perfmon = rights.sys_admin || has(CAP_PERFMON);
  rights.ipc_lock = has(CAP_IPC_LOCK);
  rights.ptrace = has(CAP_SYS_PTRACE);

  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  rights.lock_limit = limit.rlim_cur;
  getrlimit(RLIMIT_NOFILE, &limit);
  rights.descriptor_limit = limit.rlim_max;
}

std::optional<TimeConversion> ProbeTscTime() {
  const UniqueFd event = OpenPerfEvent(DummyAttr(), 0, -1);
  const auto mapping = MappedPages::Map(event.get(), 0, kPageSize, PROT_READ);
  if (!mapping) return std::nullopt;
  // The kernel fills the page in as it is mapped, and leaves it alone while the event is disabled.
  const auto& page = *reinterpret_cast<const perf_event_mmap_page*>(mapping->bytes().data());
  if (page.cap_user_time_zero == 0) return std::nullopt;
  return TimeConversion{.shift = page.time_shift, .mult = page.time_mult, .zero = page.time_zero};
}

}  // namespace

Attr DummyAttr() {
  Attr attr;
  attr.type = PERF_TYPE_SOFTWARE;
  attr.config = PERF_COUNT_SW_DUMMY;
  attr.sample_period = 1;
  attr.disabled = attr.exclude_kernel = attr.exclude_hv = 1;
  return attr;
}

Host::Host(const std::string& sysfs_folder, const std::string& procfs_folder)
    : sysfs(sysfs_folder),
      procfs(procfs_folder),
      catalog(sysfs),
      present_cpus(ReadCpuList(sysfs + "/devices/system/cpu/present")),
      online_cpus(ReadCpuList(sysfs + "/devices/system/cpu/online")) {
  const std::string settings = procfs_folder + "/sys/kernel/perf_event_";
  max_sample_rate = ReadNumber(settings + "max_sample_rate").value_or(kUnlimited);
  const std::string paranoid = ReadSetting(settings + "paranoid").value_or("");
  std::from_chars(paranoid.data(), paranoid.data() + paranoid.size(), rights.paranoid);
  rights.lock_pool = ReadNumber(settings + "mlock_kb").value_or(516) * 1024 * online_cpus.size();
}

Host Host::Probe() {
  Host host("/sys", "/proc");
  ReadOwnRights(host.rights);
  host.tsc_time = ProbeTscTime();
  host.accepts = [](const Attr& attr) { return static_cast<bool>(OpenPerfEvent(attr, 0, -1)); };
  return host;
}

std::string CpuId() {
  std::array<unsigned, 3> vendor{};
  unsigned version = 0;
  unsigned unused = 0;
  __get_cpuid(0, &unused, vendor.data(), &vendor[2], &vendor[1]);
  __get_cpuid(1, &version, &unused, &unused, &unused);
  unsigned family = version >> 8 & 0xf;
  unsigned model = version >> 4 & 0xf;
  if (family >= 6) model |= version >> 12 & 0xf0;
  if (family == 0xf) family += version >> 20 & 0xff;
  return fmt::format("{},{},{},{}", AsText(std::as_bytes(std::span(vendor))), family, model,
                     version & 0xf);
}

Session DescribeHost(const Host& host) {
  utsname names{};
  uname(&names);
  Session session{.hostname = names.nodename,
                  .os_release = names.release,
                  .arch = names.machine,
                  .cpu_id = CpuId(),
                  .cpus_available = static_cast<std::uint32_t>(host.present_cpus.back() + 1),
                  .cpus_online = static_cast<std::uint32_t>(host.online_cpus.size())};
  const std::string command_line = ReadFile("/proc/self/cmdline").value_or("");
  for (const std::string_view word : Split(command_line, '\0'))
    session.command_line.emplace_back(word);
  for (const Pmu& pmu : host.catalog.pmus.all()) session.pmu_names[pmu.type] = pmu.name;
  return session;
}

}  // namespace auxreel
