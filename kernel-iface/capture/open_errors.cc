#include "kernel-iface/capture/open_errors.h"

#include <unistd.h>

#include <system_error>

namespace auxreel {
namespace {

std::string Lower(std::string_view what, int level, const Rights& rights) {
  return fmt::format(
      "not permitted: kernel.perf_event_paranoid is {}, which keeps {} from you.\n"
      "Run as root, or: sudo sysctl kernel.perf_event_paranoid={}",
      rights.paranoid, what, level);
}

std::string WhyForbidden(const EventConfig& event, std::int32_t tid, const Host& host) {
  const Rights& rights = host.rights;
  if (!host.accepts(DummyAttr())) return WhyNoPerfEvents(rights);
  if (event.tracepoint && !rights.raw_tracepoints()) return Lower("tracepoints", -1, rights);
  if (tid < 0 && !rights.cpu_wide()) return Lower("whole CPUs and cgroups", 0, rights);
  if (!rights.kernel() && (!event.attr.exclude_kernel || event.attr.Has(PERF_SAMPLE_PHYS_ADDR))) {
    return Lower("the kernel's side", 1, rights);
  }
  if (tid >= 0 && !rights.perfmon && host.procfs.OwnerOf(tid) != geteuid()) {
    return fmt::format(
        "not permitted: process {} is another user's, or is not dumpable.\nRun as its owner or as "
        "root.",
        tid);
  }
  return "not permitted by the kernel.\nRun as root. Kernel lockdown bars interrupt registers even "
         "then.";
}

std::string WhyUnsupported(int errnum, const EventConfig& event, const Host& host) {
  const Attr& attr = event.attr;
  const bool hardware = attr.type == PERF_TYPE_HARDWARE || attr.type == PERF_TYPE_HW_CACHE ||
                        attr.type == PERF_TYPE_RAW;
  if (hardware && host.catalog.pmus.Cores().empty()) {
    return "this host has no hardware counters, as is usual in a virtual machine.\n"
           "Use -e cpu-clock, or give the machine a virtual PMU.";
  }
  if (AuxActionOf(attr) != 0) {
    return "this kernel or CPU cannot pause and resume a trace.\nLeave aux-action out; it came "
           "with Linux 6.13.";
  }
  if (attr.aux_output) {
    return "this CPU cannot write the event into the trace.\n"
           "aux-output needs a precise event (:ppp), a period (-c), and a CPU with PEBS through "
           "PT.";
  }
  if (attr.Has(PERF_SAMPLE_BRANCH_STACK)) {
    return "its PMU records no branch stacks.\nLeave out -b and lbr, or use a hardware event on a "
           "CPU with LBR.";
  }
  if (attr.precise_ip != 0)
    return "its PMU is not that precise.\nUse fewer p's, or :P for the most there is.";
  if (attr.type == PERF_TYPE_BREAKPOINT) {
    return "the CPU has no such breakpoint.\n"
           "It takes w, rw or x, and a length of 1, 2, 4 or 8 of which the address is a multiple.";
  }
  if (errnum == E2BIG)
    return "it sets a field that this kernel lacks.\nLeave out its config3 terms.";
  if (errnum == ENOENT || errnum == ENODEV) {
    return "this host does not have it.\n'auxreel list' shows the events that it has.";
  }
  return fmt::format(
      "the kernel refuses these settings{}; some PMUs only count, and cannot sample.\n"
      "Try it without terms and modifiers; 'auxreel list' shows what can be sampled.",
      event.member ? " in this group" : "");
}

// x86_add_exclusive() keeps PT and LBR apart, all over the host, on CPUs such as Skylake.
std::string WhyBusy(const EventConfig& event) {
  if (event.attr.Has(PERF_SAMPLE_BRANCH_STACK)) {
    return "on this CPU, branch records (LBR) and Intel PT exclude each other, and PT is in use "
           "by this recording or another.\nLeave out -b and lbr: --itrace=l and L make branch "
           "stacks from a trace.";
  }
  return "its PMU is busy: another recording traces the same task or CPU, or one traces tasks and "
         "the other whole CPUs. On some CPUs, any use of branch records (LBR) bars Intel PT too.\n"
         "Stop the other one; 'auxreel doctor' lists who holds perf events.";
}

std::string Why(int errnum, const EventConfig& event, std::int32_t tid, const Host& host) {
  switch (errnum) {
    case EACCES:
    case EPERM:
      return WhyForbidden(event, tid, host);
    case ENOENT:
    case ENODEV:
    case EOPNOTSUPP:
    case EINVAL:
    case E2BIG:
      return WhyUnsupported(errnum, event, host);
    case EBUSY:
      return WhyBusy(event);
    case ENOSPC:
      return "all of the CPU's breakpoint registers are taken.\nUse at most 4, less those of a "
             "debugger.";
    case EMFILE:
      return fmt::format(
          "this process may have {} descriptors, and each event takes one for each thread on each "
          "CPU.\n"
          "Raise the hard limit (ulimit -Hn; LimitNOFILE= in the unit), or use --per-thread or "
          "--cgroup.",
          host.rights.descriptor_limit);
    case EOVERFLOW:
      return "its call chains are deeper than allowed.\nRaise kernel.perf_event_max_stack.";
    case ENOSYS:
      return "this kernel or sandbox has no perf events.\n'auxreel capture --emulate' works "
             "without.";
    default:
      return std::generic_category().message(errnum);
  }
}

}  // namespace

std::string WhyNoPerfEvents(const Rights& rights) {
  if (rights.paranoid >= 3 && !rights.sys_admin) {
    return fmt::format(
        "not permitted: kernel.perf_event_paranoid is {}, which allows perf events only with "
        "CAP_SYS_ADMIN{}.\nRun as root, or: sudo sysctl kernel.perf_event_paranoid=2",
        rights.paranoid, rights.perfmon ? "; CAP_PERFMON is not enough" : "");
  }
  return "not permitted: a seccomp filter or a security module bars perf_event_open.\n"
         "In a container, add CAP_PERFMON; in a unit, SystemCallFilter=perf_event_open.";
}

Failure ExplainOpenFailure(int errnum, const EventConfig& event, std::int32_t tid,
                           const Host& host) {
  return Failure(Error{
      .message = fmt::format("cannot record {}: {}", event.sideband ? "the target" : event.name,
                             Why(errnum, event, tid, host)),
      .errnum = errnum});
}

}  // namespace auxreel
