// The flight recorder's triggers. They decide in the kernel, so that user space hears only of what
// is worth keeping. The same probes can instead count every call into a histogram.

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
struct thread_struct {
  unsigned long fsbase;
};
struct task_struct {
  int pid;
  int tgid;
  int exit_state;
  struct task_struct* group_leader;
  struct pid* thread_pid;
  struct signal_struct* signal;
  struct css_set* cgroups;
  struct thread_struct thread;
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
  kMaxSwapAttempts = 16,
  kUser32CodeSegment = 0x23
};

const volatile struct TriggerSettings settings;
__u64 watched_cgroup;  // Its inode number, which a unit changes when it restarts.
__u64 lost_hits;
__u64 untimed_calls;
__u64 duration_sum;
__u64 inverted_min_duration;  // So that it starts at zero, and only grows.
__u32 timing_stopped;

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, kDurationBuckets);
  __type(key, __u32);
  __type(value, struct DurationBucket);
} durations SEC(".maps");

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
  __u64 goroutine;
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
//
// Go moves a stack to grow it, so its calls go by their goroutine and by the distance from the top
// of its stack. The spans between two static probes go by thread and by how deep they are nested.
TABLE(calls, struct Call);

TABLE(open_spans, __u64);     // By thread: how many.
TABLE(last_reported, __u64);  // By thread or goroutine: when its latest slow call began.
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

static __always_inline struct Key ProcessKey(struct pt_regs* regs, __u64 address) {
  return (struct Key){address, bpf_get_current_pid_tgid() >> 32,
                      bpf_get_attach_cookie(regs) & kCookieIndex};
}

static __always_inline struct Key ThreadKey(struct pt_regs* regs, __u64 address) {
  return (struct Key){address, (__u32)bpf_get_current_pid_tgid(),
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

// A `g` starts with the bounds of its stack (runtime/runtime2.go). False if `key` is not in them.
static __always_inline int MoveToGoroutine(struct Key* key, __u64 goroutine) {
  __u64 bounds[2] = {};
  bpf_probe_read_user(bounds, sizeof bounds, (void*)goroutine);
  if (key->address < bounds[0] || key->address >= bounds[1]) return 0;
  key->address = bounds[1] - key->address;
  key->goroutine = goroutine;
  return 1;
}

// The call whose return address is at `stack`. Compiled Go has its goroutine in R14, from Go 1.17
// on. Assembly may use that register, and the runtime also keeps it just below the thread pointer.
static __always_inline struct Key CallAt(struct pt_regs* regs, __u64 stack) {
  struct Key key = ProcessKey(regs, stack);
  if ((bpf_get_attach_cookie(regs) & kCookieOnGoroutine) && !MoveToGoroutine(&key, regs->r14)) {
    struct task_struct* task = Current();
    MoveToGoroutine(&key, WordAt(regs, BPF_CORE_READ(task, thread.fsbase) - sizeof(__u64)));
  }
  return key;
}

static int IsTimedThread(void) {
  if (settings.timed_threads[0] == 0) return 1;
  const int tid = OurNumberOf(Current());
  for (int i = 0; i < kMaxTimedThreads; ++i) {
    if (settings.timed_threads[i] == tid) return 1;
  }
  return 0;
}

// A process keeps its uprobes when it leaves the cgroup, or gains privileges by an exec.
static __always_inline int IsOutOfBounds(void) {
  if (settings.times_every_call && (timing_stopped || !IsTimedThread())) return 1;
  return (settings.in_cgroup || settings.drops_privileged) &&
         !WhyWatched(bpf_get_current_task_btf());
}

static __always_inline int CountUntimed(void) {
  __sync_fetch_and_add(&untimed_calls, 1);
  return 0;
}

static __always_inline void RaiseTo(__u64* most, __u64 value) {
  for (int attempt = 0; attempt < kMaxSwapAttempts; ++attempt) {
    const __u64 seen = *(volatile __u64*)most;
    if (seen >= value || __sync_val_compare_and_swap(most, seen, value) == seen) return;
  }
}

// The index is the leading bits of the duration, and before them how many bits were shifted out.
static int CountDuration(__u64 duration) {
  __u64 shift = 0;
  for (__u64 step = 32; step > 0; step /= 2) {
    if (duration >> shift >> step >> kDurationBits != 0) shift += step;
  }
  const __u32 index = (shift << kDurationBits) + (duration >> shift);
  struct DurationBucket* bucket = bpf_map_lookup_elem(&durations, &index);
  if (!bucket) return 0;
  RaiseTo(&bucket->largest, duration);
  RaiseTo(&inverted_min_duration, ~duration);
  __sync_fetch_and_add(&duration_sum, duration);
  __sync_fetch_and_add(&bucket->count, 1);
  return 0;
}

// At a function's entry. False if the call is under way already, and has only looped.
static __always_inline int BeginCall(struct pt_regs* regs) {
  const struct Key key = CallAt(regs, regs->rsp);
  struct Call call = {0, WordAt(regs, regs->rsp)};
  const struct Call* earlier = bpf_map_lookup_elem(&calls, &key);
  if (earlier && (bpf_get_attach_cookie(regs) & kCookieInLoop) &&
      earlier->return_address == call.return_address) {
    return 0;
  }
  if (earlier) CountUntimed();
  call.start = bpf_ktime_get_ns();
  bpf_map_update_elem(&calls, &key, &call, BPF_ANY);
  return 1;
}

static __always_inline int IsOfInterest(const struct Key* key, __u64 duration) {
  return settings.times_every_call || duration > settings.slow_call_ns[key->trigger & kCookieIndex];
}

// For a call or a span that is of interest.
static __always_inline int Conclude(struct pt_regs* regs, const struct Key* key, __u64 start,
                                    __u64 end) {
  if (settings.times_every_call) return CountDuration(end - start);
  // The calls around a slow one, in a recursion, are slow for the same reason.
  struct Key stack = key->goroutine != 0 ? ProcessKey(regs, 0) : ThreadKey(regs, 0);
  stack.goroutine = key->goroutine;
  const __u64* reported = bpf_map_lookup_elem(&last_reported, &stack);
  if (reported && *reported >= start) return 0;
  bpf_map_update_elem(&last_reported, &stack, &start, BPF_ANY);
  return Report(Current(),
                (struct TriggerHit){.start = start,
                                    .goroutine = key->goroutine == regs->r14 ? key->goroutine : 0,
                                    .kind = kHitSlowCall,
                                    .trigger = key->trigger});
}

// Ends the call whose return address is, or has just been, at `stack`. After a call, it may have
// been ended at its `ret` already.
static __always_inline int EndCall(struct pt_regs* regs, __u64 stack, int must_be_open) {
  const __u64 end = bpf_ktime_get_ns();
  if (IsOutOfBounds()) return 0;
  struct Key key = CallAt(regs, stack);
  const struct Call* found = bpf_map_lookup_elem(&calls, &key);
  if (!found && key.goroutine != 0) {
    // By a tail call, a C function may return straight into Go's runtime.
    key = ProcessKey(regs, stack);
    found = bpf_map_lookup_elem(&calls, &key);
  }
  if (!found) return must_be_open ? CountUntimed() : 0;
  const struct Call call = *found;
  bpf_map_delete_elem(&calls, &key);
  if (!IsOfInterest(&key, end - call.start)) return 0;
  if (WordAt(regs, stack) != call.return_address) return CountUntimed();
  return Conclude(regs, &key, call.start, end);
}

// Where every call is timed, this is on a function that does nothing but return.
SEC("uprobe")
int on_call(struct pt_regs* regs) {
  if (IsOutOfBounds()) return 0;
  if (settings.times_every_call) return CountDuration(0);
  if ((bpf_get_attach_cookie(regs) & kCookieInLoop) && !BeginCall(regs)) return 0;
  return Report(Current(),
                (struct TriggerHit){.kind = kHitCall, .trigger = ProcessKey(regs, 0).trigger});
}

SEC("uprobe")
int on_entry(struct pt_regs* regs) {
  if (IsOutOfBounds()) return 0;
  BeginCall(regs);
  if (!(bpf_get_attach_cookie(regs) & kCookieReportsCallers)) return 0;

  const struct Key caller = ProcessKey(regs, WordAt(regs, regs->rsp));
  const __u8 known = 1;
  if (bpf_map_lookup_elem(&told, &caller)) return 0;
  bpf_map_update_elem(&told, &caller, &known, BPF_ANY);
  return Report(Current(), (struct TriggerHit){.return_address = caller.address,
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

SEC("uprobe")
int on_span_begin(struct pt_regs* regs) {
  if (IsOutOfBounds()) return 0;
  const struct Key thread = ThreadKey(regs, 0);
  const __u64* open = bpf_map_lookup_elem(&open_spans, &thread);
  const __u64 depth = open ? *open + 1 : 1;
  bpf_map_update_elem(&open_spans, &thread, &depth, BPF_ANY);
  const struct Key key = ThreadKey(regs, depth);
  const struct Call span = {bpf_ktime_get_ns(), 0};
  bpf_map_update_elem(&calls, &key, &span, BPF_ANY);
  return 0;
}

// It ends the thread's latest span, so one that an error has left open does no harm.
SEC("uprobe")
int on_span_end(struct pt_regs* regs) {
  const __u64 end = bpf_ktime_get_ns();
  if (IsOutOfBounds()) return 0;
  const struct Key thread = ThreadKey(regs, 0);
  __u64* open = bpf_map_lookup_elem(&open_spans, &thread);
  if (!open || *open == 0) return CountUntimed();
  const struct Key key = ThreadKey(regs, (*open)--);
  const struct Call* span = bpf_map_lookup_elem(&calls, &key);
  if (!span) return CountUntimed();
  const __u64 start = span->start;
  bpf_map_delete_elem(&calls, &key);
  return IsOfInterest(&key, end - start) ? Conclude(regs, &key, start, end) : 0;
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
