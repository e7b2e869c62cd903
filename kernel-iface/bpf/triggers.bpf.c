// The flight recorder's triggers. They decide in the kernel, so that user space hears only of what
// is worth keeping.

#include <asm/ptrace.h>
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "kernel-iface/bpf/trigger_abi.h"

char tag[] SEC("license") = "GPL";

// The few fields of the kernel's that we read. The loader finds out where they really are.
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
  unsigned inum;
};
struct pid_namespace {
  struct ns_common ns;
};
struct upid {
  int nr;
  struct pid_namespace* ns;
};
struct pid {
  unsigned level;
  struct upid numbers[1];
};
typedef struct {
  int counter;
} atomic_t;
struct signal_struct {
  atomic_t live;
};
struct kernfs_node {
  __u64 id;
};
struct cgroup {
  struct kernfs_node* kn;
};
struct cgroup_subsys_state {
  struct cgroup* cgroup;
  struct cgroup_subsys_state* parent;
};
struct css_set {
  struct cgroup_subsys_state* subsys[1];
};
struct task_struct {
  int pid;
  int tgid;
  int exit_state;
  struct task_struct* group_leader;
  struct pid* thread_pid;
  struct signal_struct* signal;
  struct css_set* cgroups;
};
struct linux_binprm {
  unsigned secureexec : 1;
};
#pragma clang attribute pop
enum cgroup_subsys_id { perf_event_cgrp_id };

enum {
  kMaxPidLevels = 8,
  kMaxCgroupLevels = 16,
  kSignalQueued = 0,
  kTableSize = 16384,
  kUser32CodeSegment = 0x23
};

const volatile struct TriggerSettings settings;
__u64 watched_cgroup;  // Its inode number, which a unit changes when it restarts.
__u64 lost_hits;
__u64 untimed_calls;

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 256 << 10);
} hits SEC(".maps");

// On the first thread of each watched process. It goes with the task, so a reused pid is not it.
struct {
  __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __type(key, int);
  __type(value, __u32);
} watched SEC(".maps");

struct Key {
  __u64 address;
  __u32 task;
  __u32 trigger;
};

struct Call {
  __u64 start;
  __u64 return_address;
};

#define TABLE(name, Value)               \
  struct {                               \
    __uint(type, BPF_MAP_TYPE_LRU_HASH); \
    __uint(max_entries, kTableSize);     \
    __type(key, struct Key);             \
    __type(value, Value);                \
  } name SEC(".maps")

// Calls under way, by process and by the stack pointer at entry. Recursion and other threads have
// other stack pointers. A call that was left by a throw or a longjmp stays until the next call at
// that depth replaces it, and no exit can match it in between.
TABLE(calls, struct Call);

TABLE(last_reported, __u64);  // By thread: when its latest slow call began.
TABLE(told, __u8);            // Of callers, by process and return address; and of exits.
TABLE(off_cpu_since, __u64);  // By thread.

static int OurNumberOf(struct task_struct* task) {
  struct pid* pid = BPF_CORE_READ(task, thread_pid);
  // Volatile, or the compiler joins the two bounds into one that Linux 6.1 cannot verify.
  const volatile unsigned depth = BPF_CORE_READ(pid, level);
  for (__u64 level = 0; level < kMaxPidLevels; ++level) {
    if (level > depth) break;
    struct upid* number = (void*)pid->numbers + level * bpf_core_type_size(struct upid);
    if (BPF_CORE_READ(number, ns, ns.inum) == settings.pid_namespace) {
      return BPF_CORE_READ(number, nr);
    }
  }
  return 0;
}

static __always_inline int Report(struct task_struct* task, struct TriggerHit hit) {
  hit.time = bpf_ktime_get_ns();
  hit.pid = OurNumberOf(BPF_CORE_READ(task, group_leader));
  hit.tid = OurNumberOf(task);
  if (hit.pid == 0 || hit.pid == settings.own_pid) return 0;
  if (bpf_ringbuf_output(&hits, &hit, sizeof hit, 0) != 0 && hit.kind != kHitNewCaller) {
    __sync_fetch_and_add(&lost_hits, 1);
  }
  return 0;
}

// In the hierarchy that the recording's own events go by.
static int IsInWatchedCgroup(struct task_struct* task) {
  const __u64 controller = bpf_core_enum_value(enum cgroup_subsys_id, perf_event_cgrp_id);
  struct css_set* set = BPF_CORE_READ(task, cgroups);
  struct cgroup_subsys_state* state = 0;
  bpf_probe_read_kernel(&state, sizeof state, (void*)set->subsys + controller * sizeof state);
  for (int level = 0; state && level < kMaxCgroupLevels; ++level) {
    if (BPF_CORE_READ(state, cgroup, kn, id) == watched_cgroup) return 1;
    state = BPF_CORE_READ(state, parent);
  }
  return 0;
}

static __always_inline __u32 WhyWatched(struct task_struct* task) {
  if (settings.in_cgroup) return IsInWatchedCgroup(task) ? kWatchedByName : 0;
  if (settings.every_process) return kWatchedByName;
  const __u32* reason = bpf_task_storage_get(&watched, task->group_leader, 0, 0);
  return reason ? *reason : 0;
}

static __always_inline struct task_struct* Current(void) {
  return (struct task_struct*)bpf_get_current_task();
}

static __always_inline struct Key CallAt(struct pt_regs* regs, __u64 stack) {
  return (struct Key){stack, bpf_get_current_pid_tgid() >> 32,
                      bpf_get_attach_cookie(regs) & kCookieIndex};
}

static __always_inline __u32 WordSize(struct pt_regs* regs) {
  return (__u16)regs->cs == kUser32CodeSegment ? 4 : 8;
}

static __always_inline __u64 WordAt(struct pt_regs* regs, __u64 address) {
  __u64 word = 0;
  bpf_probe_read_user(&word, WordSize(regs), (void*)address);
  return word;
}

// A process keeps its uprobes when it leaves the cgroup, or gains privileges by an exec.
static __always_inline int IsOutOfBounds(void) {
  return (settings.in_cgroup || settings.drops_privileged) &&
         !WhyWatched(bpf_get_current_task_btf());
}

static __always_inline int CountUntimed(void) {
  __sync_fetch_and_add(&untimed_calls, 1);
  return 0;
}

// At a function's entry. False if the call is under way already, and has only looped.
static __always_inline int BeginCall(struct pt_regs* regs, const struct Call* call) {
  const struct Key key = CallAt(regs, regs->rsp);
  const struct Call* earlier = bpf_map_lookup_elem(&calls, &key);
  if (earlier && (bpf_get_attach_cookie(regs) & kCookieInLoop) &&
      earlier->return_address == call->return_address) {
    return 0;
  }
  if (earlier) CountUntimed();
  bpf_map_update_elem(&calls, &key, call, BPF_ANY);
  return 1;
}

// Ends the call whose return address is, or has just been, at `stack`. After a call, it may have
// been ended at its `ret` already.
static __always_inline int EndCall(struct pt_regs* regs, __u64 stack, int must_be_open) {
  if (IsOutOfBounds()) return 0;
  const struct Key key = CallAt(regs, stack);
  const struct Call* found = bpf_map_lookup_elem(&calls, &key);
  if (!found) return must_be_open ? CountUntimed() : 0;
  const struct Call call = *found;
  bpf_map_delete_elem(&calls, &key);
  if (bpf_ktime_get_ns() - call.start <= settings.slow_call_ns[key.trigger & kCookieIndex])
    return 0;
  if (WordAt(regs, stack) != call.return_address) return CountUntimed();
  // The calls around a slow one, in a recursion, are slow for the same reason.
  const struct Key thread = {0, (__u32)bpf_get_current_pid_tgid(), key.trigger};
  const __u64* reported = bpf_map_lookup_elem(&last_reported, &thread);
  if (reported && *reported >= call.start) return 0;
  bpf_map_update_elem(&last_reported, &thread, &call.start, BPF_ANY);
  return Report(Current(), (struct TriggerHit){
                               .start = call.start, .kind = kHitSlowCall, .trigger = key.trigger});
}

SEC("uprobe")
int on_call(struct pt_regs* regs) {
  if (IsOutOfBounds()) return 0;
  if (bpf_get_attach_cookie(regs) & kCookieInLoop) {
    const struct Call call = {0, WordAt(regs, regs->rsp)};
    if (!BeginCall(regs, &call)) return 0;
  }
  return Report(Current(),
                (struct TriggerHit){.kind = kHitCall, .trigger = CallAt(regs, 0).trigger});
}

SEC("uprobe")
int on_entry(struct pt_regs* regs) {
  if (IsOutOfBounds()) return 0;
  const struct Call call = {bpf_ktime_get_ns(), WordAt(regs, regs->rsp)};
  BeginCall(regs, &call);
  if (!(bpf_get_attach_cookie(regs) & kCookieReportsCallers)) return 0;

  const struct Key caller = CallAt(regs, call.return_address);
  const __u8 known = 1;
  if (bpf_map_lookup_elem(&told, &caller)) return 0;
  bpf_map_update_elem(&told, &caller, &known, BPF_ANY);
  return Report(Current(), (struct TriggerHit){.return_address = call.return_address,
                                               .kind = kHitNewCaller,
                                               .trigger = caller.trigger});
}

// On a `ret` of the function.
SEC("uprobe")
int on_ret(struct pt_regs* regs) { return EndCall(regs, regs->rsp, 1); }

// On the instruction after a call of it, where a tail call comes back. A catch block may jump here
// too, but has made calls of its own by then, which overwrote the return address.
SEC("uprobe")
int on_return(struct pt_regs* regs) {
  const __u64 stack = regs->rsp - WordSize(regs);
  return WordAt(regs, stack) == regs->rip ? EndCall(regs, stack, 0) : 0;
}

SEC("tp_btf/sched_process_fork")
int on_fork(__u64* arguments) {
  struct task_struct* parent = (struct task_struct*)arguments[0];
  struct task_struct* child = (struct task_struct*)arguments[1];
  if (child->pid != child->tgid || !WhyWatched(parent)) return 0;
  __u32* reason = bpf_task_storage_get(&watched, child, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
  if (reason) *reason = settings.children_count ? kWatchedByName : kWatchedAsChild;
  return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(__u64* arguments) {
  struct linux_binprm* program = (struct linux_binprm*)arguments[2];
  if (BPF_CORE_READ_BITFIELD_PROBED(program, secureexec)) {
    bpf_task_storage_delete(&watched, (struct task_struct*)arguments[0]);
  }
  return 0;
}

SEC("tp_btf/sched_process_exit")
int on_process_exit(__u64* arguments) {
  struct task_struct* task = (struct task_struct*)arguments[0];
  if (task->signal->live.counter != 0 || WhyWatched(task) != kWatchedByName) return 0;
  // Threads that end together may each find that they are the last.
  const struct Key process = {(__u64)task->signal, (__u32)task->tgid, kMaxTriggers};
  const __u8 known = 1;
  if (bpf_map_update_elem(&told, &process, &known, BPF_NOEXIST) != 0) return 0;
  return Report(task, (struct TriggerHit){.kind = kHitExit});
}

// Where it is sent, since a fatal signal is delivered as SIGKILL.
SEC("tp_btf/signal_generate")
int on_signal(__u64* arguments) {
  const int signal = (int)arguments[0];
  struct task_struct* task = (struct task_struct*)arguments[2];
  if (!(settings.signals >> ((signal - 1) & 63) & 1) || (int)arguments[4] != kSignalQueued ||
      !WhyWatched(task)) {
    return 0;
  }
  return Report(task, (struct TriggerHit){.kind = kHitSignal, .signal = signal});
}

SEC("tp_btf/sched_switch")
int on_switch(__u64* arguments) {
  struct task_struct* previous = (struct task_struct*)arguments[1];
  struct task_struct* next = (struct task_struct*)arguments[2];
  if (previous->pid != 0 && previous->exit_state == 0 && WhyWatched(previous)) {
    const struct Key thread = {0, (__u32)previous->pid, 0};
    const __u64 now = bpf_ktime_get_ns();
    bpf_map_update_elem(&off_cpu_since, &thread, &now, BPF_ANY);
  }
  if (!WhyWatched(next)) return 0;
  const struct Key thread = {0, (__u32)next->pid, 0};
  const __u64* since = bpf_map_lookup_elem(&off_cpu_since, &thread);
  if (!since) return 0;
  const __u64 start = *since;
  bpf_map_delete_elem(&off_cpu_since, &thread);
  if (bpf_ktime_get_ns() - start <= settings.off_cpu_ns) return 0;
  return Report(next, (struct TriggerHit){.start = start, .kind = kHitOffCpu});
}
