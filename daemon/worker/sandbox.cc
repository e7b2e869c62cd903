#include "daemon/worker/sandbox.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/fs.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <initializer_list>
#include <memory>

#include "base/file.h"

namespace auxreel {
namespace {

// A sanitizer reserves terabytes, and opens files and runs a program to write its report.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kHasSanitizer = true;
#else
constexpr bool kHasSanitizer = false;
#endif

constexpr rlim_t kMaxWorkerFiles = 4096;

constexpr std::array kHarmlessCalls{
    // Descriptors that it holds.
    SCMP_SYS(read), SCMP_SYS(pread64), SCMP_SYS(write), SCMP_SYS(writev), SCMP_SYS(pwrite64),
    SCMP_SYS(lseek), SCMP_SYS(fstat), SCMP_SYS(ftruncate), SCMP_SYS(getdents64), SCMP_SYS(poll),
    SCMP_SYS(dup), SCMP_SYS(close), SCMP_SYS(eventfd2),
    // Memory.
    SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise),
    // Its own threads and signals.
    SCMP_SYS(futex), SCMP_SYS(rseq), SCMP_SYS(set_robust_list), SCMP_SYS(sched_yield),
    SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn),
    SCMP_SYS(restart_syscall), SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(exit),
    SCMP_SYS(exit_group),
    // Time, and facts of the host.
    SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(time), SCMP_SYS(clock_nanosleep),
    SCMP_SYS(getrandom), SCMP_SYS(uname), SCMP_SYS(sysinfo)};

class SyscallFilter {
 public:
  explicit SyscallFilter(std::uint32_t otherwise)
      : context_(seccomp_init(otherwise), seccomp_release), error_(context_ ? 0 : -ENOMEM) {}

  void Add(std::uint32_t action, int call, std::initializer_list<scmp_arg_cmp> arguments = {}) {
    if (error_ != 0) return;
    error_ = seccomp_rule_add_array(context_.get(), action, call,
                                    static_cast<unsigned>(arguments.size()), arguments.begin());
  }

  void Allow(int call, std::initializer_list<scmp_arg_cmp> arguments = {}) {
    Add(SCMP_ACT_ALLOW, call, arguments);
  }

  // This sets no_new_privs too.
  Result<> Load() {
    if (error_ == 0) error_ = seccomp_load(context_.get());
    if (error_ != 0) return SystemFailure(-error_, "cannot load a system call filter");
    return {};
  }

 private:
  const std::unique_ptr<void, void (*)(void*)> context_;
  int error_;
};

scmp_arg_cmp Is(unsigned argument, scmp_datum_t value) { return {argument, SCMP_CMP_EQ, value, 0}; }

scmp_arg_cmp HasBits(unsigned argument, scmp_datum_t mask, scmp_datum_t bits) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, bits};
}

// glibc's fstat() is newfstatat() with an empty path, and a filter cannot look at paths.
void EmulateFstat(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const auto* path = reinterpret_cast<const char*>(registers[REG_RSI]);
  if ((registers[REG_R10] & AT_EMPTY_PATH) == 0 || (path != nullptr && *path != '\0')) {
    registers[REG_RAX] = -EPERM;
    return;
  }
  const int earlier = errno;
  registers[REG_RAX] = syscall(SYS_fstat, registers[REG_RDI], registers[REG_RDX]) == 0 ? 0 : -errno;
  errno = earlier;
}

Result<> FilterCalls(bool threads, int socket) {
  struct sigaction action{};
  action.sa_sigaction = EmulateFstat;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSYS, &action, nullptr);

  SyscallFilter filter(SCMP_ACT_ERRNO(EPERM));
  for (const int call : kHarmlessCalls) filter.Allow(call);
  filter.Add(SCMP_ACT_TRAP, SCMP_SYS(newfstatat));
  // At this error, glibc turns to the older call.
  for (const int call : {SCMP_SYS(statx), SCMP_SYS(clone3)}) {
    filter.Add(SCMP_ACT_ERRNO(ENOSYS), call);
  }
  for (const int call : {SCMP_SYS(sendto), SCMP_SYS(recvmsg)}) filter.Allow(call, {Is(0, socket)});

  // Not F_SETOWN, which sends signals; nor leases and locks, which make others wait.
  for (const int command : {F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_GETLK}) {
    filter.Allow(SCMP_SYS(fcntl), {Is(1, command)});
  }
  filter.Allow(SCMP_SYS(ioctl), {Is(1, FS_IOC_GETVERSION)});
  filter.Allow(SCMP_SYS(fallocate), {Is(1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)});

  // No new code. No shared memory without a file either, since that can be hidden from /proc.
  const scmp_arg_cmp not_code = HasBits(2, PROT_EXEC, 0);
  filter.Allow(SCMP_SYS(mmap), {not_code, HasBits(3, MAP_SHARED, 0)});
  filter.Allow(SCMP_SYS(mmap), {not_code, HasBits(3, MAP_ANONYMOUS, 0)});
  filter.Allow(SCMP_SYS(mprotect), {not_code});

  filter.Allow(SCMP_SYS(tgkill), {Is(0, getpid())});  // For abort().
  filter.Allow(SCMP_SYS(sched_getaffinity), {Is(0, 0)});
  filter.Allow(SCMP_SYS(prlimit64), {Is(0, 0), Is(2, 0)});
  filter.Allow(SCMP_SYS(prctl), {Is(0, PR_SET_NAME)});
  if (threads) filter.Allow(SCMP_SYS(clone), {HasBits(0, CLONE_THREAD, CLONE_THREAD)});
  return filter.Load();
}

Result<> FilterCallsUnderSanitizer() {
  SyscallFilter filter(SCMP_ACT_ALLOW);
  for (const int call : {SCMP_SYS(socket), SCMP_SYS(connect), SCMP_SYS(kill)}) {
    filter.Add(SCMP_ACT_ERRNO(EPERM), call);
  }
  return filter.Load();
}

void Lower(__rlimit_resource resource, rlim_t most) {
  rlimit limit{};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_cur, most);
  setrlimit(resource, &limit);
}

Result<> DropRights() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  syscall(SYS_capget, &header, sets.data());

  // This takes CAP_SETPCAP. Without it the bounding set stays, and no_new_privs makes it idle.
  for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0;) ++capability;

  // A daemon that lacks CAP_KILL could not end a worker of another user. A user namespace may lack
  // the id.
  if ((sets[0].effective & 1U << CAP_KILL) != 0 && !kHasSanitizer && setgroups(0, nullptr) == 0 &&
      setresgid(kWorkerId, kWorkerId, kWorkerId) == 0) {
    std::ignore = setresuid(kWorkerId, kWorkerId, kWorkerId);
  }
  sets = {};
  if (syscall(SYS_capset, &header, sets.data()) != 0) return FailErrno("cannot drop capabilities");
  return {};
}

}  // namespace

Result<> EnterSandbox(const Confinement& confinement, int socket) {
  // If the host runs out of memory, the kernel is to take a worker and not the daemon.
  if (const auto score = OpenFile("/proc/self/oom_score_adj", O_WRONLY)) {
    std::ignore = WriteAll(score->get(), AsBytes("1000"));
  }
  std::ignore = chdir("/");
  Lower(RLIMIT_CORE, 0);
  Lower(RLIMIT_RTPRIO, 0);
  Lower(RLIMIT_MEMLOCK, 0);
  Lower(RLIMIT_NOFILE, kMaxWorkerFiles);
  Lower(RLIMIT_FSIZE, confinement.file_bytes);
  if (!kHasSanitizer) Lower(RLIMIT_DATA, confinement.data_bytes);
  AUXREEL_TRY(DropRights());
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A change of user clears it, so it comes after.
  return kHasSanitizer ? FilterCallsUnderSanitizer() : FilterCalls(confinement.threads, socket);
}

}  // namespace auxreel
