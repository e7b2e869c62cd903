#pragma once

#include <string>

#include <gmock/gmock.h>

#include "kernel-iface/capture/plan.h"
#include "tests/support/paths.h"

namespace auxreel::test {

// A test on a made-up sysfs and procfs: four CPUs, root's rights, and the PMUs that the test adds.
class FixtureHost : public testing::Test {
 protected:
  FixtureHost() {
    SetCpus("0-3");
    dir_.Write("proc/sys/kernel/perf_event_max_sample_rate", "50000\n");
  }

  void SetCpus(const std::string& list) {
    dir_.Write("sys/devices/system/cpu/present", list + "\n");
    dir_.Write("sys/devices/system/cpu/online", list + "\n");
  }

  void AddPmu(const std::string& name,
              std::initializer_list<std::pair<const char*, const char*>> files) {
    for (const auto& [file, text] : files) {
      dir_.Write(fmt::format("sys/bus/event_source/devices/{}/{}", name, file),
                 fmt::format("{}\n", text));
    }
  }

  void AddCore(const std::string& name = "cpu", const char* type = "4") {
    AddPmu(name, {{"type", type},
                  {"format/event", "config:0-7,32-35"},
                  {"format/umask", "config:8-15"},
                  {"format/ldlat", "config1:0-15"},
                  {"format/wide", "config3:0-3"},
                  {"events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"},
                  {"events/mem-loads.unit", "x"}});
  }

  void AddHybridCores() {
    AddCore("cpu_core", "4");
    AddCore("cpu_atom", "10");
    AddPmu("cpu_core", {{"cpus", "0-1"}});
    AddPmu("cpu_atom", {{"cpus", "2-3"}});
  }

  void AddPt() {
    AddPmu("intel_pt", {{"type", "8"},
                        {"format/pt", "config:0"},
                        {"format/cyc", "config:1"},
                        {"format/mtc", "config:9"},
                        {"format/tsc", "config:10"},
                        {"format/ptw", "config:12"},
                        {"format/branch", "config:13"},
                        {"format/mtc_period", "config:14-17"},
                        {"format/psb_period", "config:24-27"},
                        {"caps/mtc", "1"},
                        {"caps/mtc_periods", "249"},
                        {"caps/psb_cyc", "1"},
                        {"caps/psb_periods", "3f"},
                        {"caps/ptwrite", "0"},
                        {"nr_addr_filters", "2"},
                        {"tsc_art_ratio", "200:2"},
                        {"max_nonturbo_ratio", "24"}});
  }

  void AddTracepoints() {
    const std::string events = "sys/kernel/tracing/events/";
    dir_.Write(events + "header_page", "page");
    dir_.Write(events + "header_event", "event");
    int id = 100;
    for (const std::string name : {"sched/sched_switch", "sched/sched_wakeup", "power/cpu_idle",
                                   "syscalls/sys_enter_read", "syscalls/sys_exit_read"}) {
      dir_.Write(events + name + "/id", fmt::format("{}\n", ++id));
      dir_.Write(events + name + "/format",
                 fmt::format("name: {}\nID: {}\n", name.substr(name.find('/') + 1), id));
    }
  }

  // Its threads are numbered from `pid` on.
  void AddProcess(std::int32_t pid, std::int32_t parent = 1, std::int32_t threads = 1) {
    dir_.Write(fmt::format("proc/{}/status", pid),
               fmt::format("State:\tS\nTgid:\t{}\nPPid:\t{}\nVmSize:\t4 kB\n", pid, parent));
    dir_.Write(fmt::format("proc/{}/maps", pid), "");
    for (std::int32_t tid = pid; tid < pid + threads; ++tid) {
      std::filesystem::create_directories(dir_ / fmt::format("proc/{}/task/{}", pid, tid));
    }
  }

  [[nodiscard]] Host MakeHost() const {
    Host host(dir_ / "sys", dir_ / "proc");
    host.rights = rights_;
    host.tsc_time = tsc_time_;
    if (accepts_) host.accepts = accepts_;
    return host;
  }

  // Of `spec_`, with these events.
  [[nodiscard]] Result<Plan> TryPlan(const std::string& events) const {
    CaptureSpec spec = spec_;
    if (!events.empty()) spec.events = {{events, filter_}};
    return MakePlan(spec, options_, MakeHost());
  }

  [[nodiscard]] Plan PlanOf(const std::string& events) const {
    Result<Plan> plan = TryPlan(events);
    if (!plan) throw std::runtime_error(plan.error().message);
    return *std::move(plan);
  }

  [[nodiscard]] Attr AttrOf(const std::string& event) const {
    return PlanOf(event).events.front().attr;
  }

  [[nodiscard]] std::string ErrorOf(const std::string& events) const {
    const Result<Plan> plan = TryPlan(events);
    return plan ? "no error" : plan.error().message;
  }

  TempDir dir_;
  Rights rights_{.sys_admin = true,
                 .perfmon = true,
                 .ipc_lock = true,
                 .ptrace = true,
                 .descriptor_limit = 500'000};
  std::optional<TimeConversion> tsc_time_ = TimeConversion();
  std::function<bool(const Attr&)> accepts_;
  CaptureSpec spec_{.pids = {1}};
  std::string filter_;
  KernelSourceOptions options_;
};

}  // namespace auxreel::test
