// A PMU named intel_pt for a guest that has none. The traced task hands it trace through a device,
// and it puts that into the running event's AUX area by the hardware's rules: bytes are published
// only when the event stops or passes its watermark, and a full area stops it.

#include <asm/msr.h>
#include <linux/kprobes.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "feed.h"

struct area {
  void** pages;
  unsigned long size;
  bool overwrite;
};

struct tracer {
  struct perf_output_handle handle;  // Its event is set while tracing is on.
  unsigned long unpublished;
};

static DEFINE_PER_CPU(struct tracer, tracers);
static struct pmu trace_pmu;
static struct pmu pebs_pmu;

// AUX samples need it, and the kernel does not export it.
static typeof(perf_output_copy_aux)* copy_aux;

static void* make_area(struct perf_event* event, void** pages, int count, bool overwrite) {
  struct area* area = kmalloc(sizeof(*area), GFP_KERNEL);

  if (area) *area = (struct area){pages, count * PAGE_SIZE, overwrite};
  return area;
}

static void free_area(void* area) { kfree(area); }

static unsigned long write_offset(struct tracer* tracer, struct area* area) {
  return (tracer->handle.head + tracer->unpublished) & (area->size - 1);
}

static void begin(struct tracer* tracer, struct perf_event* event) {
  tracer->unpublished = 0;
  event->hw.state = perf_aux_output_begin(&tracer->handle, event) ? 0 : PERF_HES_STOPPED;
}

static void publish(struct tracer* tracer) {
  struct area* area = perf_get_aux(&tracer->handle);

  if (!area) return;
  // In overwrite mode PT reports where it is in the area, and not how far it has come.
  if (area->overwrite) tracer->handle.head = write_offset(tracer, area);
  perf_aux_output_end(&tracer->handle, area->overwrite ? area->size : tracer->unpublished);
}

static int trace_event_open(struct perf_event* event) {
  return event->attr.type == trace_pmu.type ? 0 : -ENOENT;
}

static void trace_start(struct perf_event* event, int flags) {
#ifdef PERF_EF_RESUME
  if (flags & PERF_EF_RESUME) return;
#endif
  begin(this_cpu_ptr(&tracers), event);
  if (!event->hw.state) event->attach_state |= PERF_ATTACH_ITRACE;
}

static void trace_stop(struct perf_event* event, int flags) {
#ifdef PERF_EF_PAUSE
  if (flags & PERF_EF_PAUSE) return;
#endif
  if (event->hw.state) return;
  event->hw.state = PERF_HES_STOPPED;
  publish(this_cpu_ptr(&tracers));
}

static int trace_add(struct perf_event* event, int flags) {
  if (this_cpu_ptr(&tracers)->handle.event) return -EBUSY;
  event->hw.state = PERF_HES_STOPPED;
  if (!(flags & PERF_EF_START)) return 0;
  trace_start(event, 0);
  return event->hw.state ? -EINVAL : 0;
}

static void trace_del(struct perf_event* event, int flags) { trace_stop(event, PERF_EF_UPDATE); }

static long sample_area(struct perf_event* event, struct perf_output_handle* sample,
                        unsigned long size) {
  struct tracer* tracer = this_cpu_ptr(&tracers);
  struct area* area = perf_get_aux(&tracer->handle);
  unsigned long end;

  if (!area || !area->overwrite) return 0;
  end = write_offset(tracer, area);
  return copy_aux(&tracer->handle, sample, (end - size) & (area->size - 1), end);
}

static int check_filters(struct list_head* filters) {
  struct perf_addr_filter* filter;
  int count = 0;

  list_for_each_entry(filter, filters, entry) {
    if (!filter->size || filter->action == PERF_ADDR_FILTER_ACTION_START) return -EOPNOTSUPP;
    if (++count > trace_pmu.nr_addr_filters) return -EOPNOTSUPP;
  }
  return 0;
}

// Goes by the ranges that the kernel has worked out from the task's maps.
static bool passes_filters(struct perf_event* event, unsigned long ip) {
  struct perf_addr_filter_range* range = event->addr_filter_ranges;
  struct perf_addr_filter* filter;
  bool limited = false;
  bool inside = false;

  list_for_each_entry(filter, &perf_event_addr_filters(event)->list, entry) {
    bool hit = ip - range->start < range->size;

    if (filter->action == PERF_ADDR_FILTER_ACTION_STOP && hit) return false;
    limited |= filter->action == PERF_ADDR_FILTER_ACTION_FILTER;
    inside |= hit;
    ++range;
  }
  return inside || !limited;
}

static bool is_tracing(struct perf_event* event) {
#ifdef PERF_EF_PAUSE
  if (event && event->hw.aux_paused) return false;
#endif
  return event && !event->attr.exclude_user;
}

// With interrupts off.
static long write_trace(struct StandinFeed* feed, u8* bytes) {
  struct tracer* tracer = this_cpu_ptr(&tracers);
  struct perf_output_handle* handle = &tracer->handle;
  struct perf_event* event = handle->event;
  struct area* area = perf_get_aux(handle);
  unsigned long count = feed->size;
  unsigned long done;
  u64 tsc = rdtsc();

  if (!is_tracing(event)) return -EAGAIN;
  if (!passes_filters(event, feed->ip)) return 0;
  feed->cpu = smp_processor_id();
  if (feed->tsc_at) memcpy(bytes + feed->tsc_at, &tsc, 7);

  if (!area->overwrite) count = min(count, handle->size - tracer->unpublished);
  for (done = 0; done < count; ++done, ++tracer->unpublished) {
    unsigned long offset = write_offset(tracer, area);

    ((u8*)area->pages[offset >> PAGE_SHIFT])[offset_in_page(offset)] = bytes[done];
  }
  perf_aux_output_flag(handle, feed->aux_flags);
  if (area->overwrite) return count;

  // The hardware's interrupt, at the watermark or the end of the free space.
  if (count < feed->size) perf_aux_output_flag(handle, PERF_AUX_FLAG_TRUNCATED);
  if (count < feed->size || handle->head + tracer->unpublished >= handle->wakeup) {
    publish(tracer);
    begin(tracer, event);
  }
  return count;
}

static long device_ioctl(struct file* file, unsigned int request, unsigned long argument) {
  void __user* user_feed = (void __user*)argument;
  struct StandinFeed feed;
  long result;
  u8* bytes;

  if (request != STANDIN_FEED) return -ENOTTY;
  if (copy_from_user(&feed, user_feed, sizeof(feed))) return -EFAULT;
  if (feed.size > STANDIN_MAX_FEED || (feed.tsc_at && feed.tsc_at + 7ULL > feed.size))
    return -EINVAL;
  bytes = memdup_user(u64_to_user_ptr(feed.data), feed.size);
  if (IS_ERR(bytes)) return PTR_ERR(bytes);

  local_irq_disable();
  result = write_trace(&feed, bytes);
  local_irq_enable();

  if (result > 0 && (copy_to_user(u64_to_user_ptr(feed.data), bytes, feed.size) ||
                     copy_to_user(user_feed, &feed, sizeof(feed)))) {
    result = -EFAULT;
  }
  kfree(bytes);
  return result;
}

// A counter that may write into the trace, as PEBS does. It never fires.
static int pebs_init(struct perf_event* event) {
  return event->attr.type == pebs_pmu.type ? 0 : -ENOENT;
}
static int pebs_add(struct perf_event* event, int flags) { return 0; }
static int pebs_matches(struct perf_event* trace) { return trace->pmu == &trace_pmu; }
static void do_nothing(struct perf_event* event, int flags) {}
static void read_nothing(struct perf_event* event) {}

static ssize_t show_text(struct device* device, struct device_attribute* file, char* page) {
  return sysfs_emit(page, "%s\n", (char*)container_of(file, struct dev_ext_attribute, attr)->var);
}

#define TEXT_FILE(file, text) \
  (&(struct dev_ext_attribute){{{.name = #file, .mode = 0444}, show_text}, text}.attr.attr)

// A Skylake's.
static struct attribute* format_files[] = {
    TEXT_FILE(pt, "config:0"),
    TEXT_FILE(cyc, "config:1"),
    TEXT_FILE(pwr_evt, "config:4"),
    TEXT_FILE(fup_on_ptw, "config:5"),
    TEXT_FILE(mtc, "config:9"),
    TEXT_FILE(tsc, "config:10"),
    TEXT_FILE(noretcomp, "config:11"),
    TEXT_FILE(ptw, "config:12"),
    TEXT_FILE(branch, "config:13"),
    TEXT_FILE(mtc_period, "config:14-17"),
    TEXT_FILE(cyc_thresh, "config:19-22"),
    TEXT_FILE(psb_period, "config:24-27"),
    TEXT_FILE(event, "config:31"),
    TEXT_FILE(notnt, "config:55"),
    NULL,
};
static struct attribute* capability_files[] = {
    TEXT_FILE(psb_cyc, "1"),
    TEXT_FILE(psb_periods, "3f"),
    TEXT_FILE(cycle_thresholds, "3fff"),
    TEXT_FILE(mtc, "1"),
    TEXT_FILE(mtc_periods, "249"),
    TEXT_FILE(ip_filtering, "1"),
    TEXT_FILE(num_address_ranges, "2"),
    TEXT_FILE(topa_multiple_entries, "1"),
    TEXT_FILE(ptwrite, "0"),
    TEXT_FILE(power_event_trace, "0"),
    TEXT_FILE(event_trace, "0"),
    TEXT_FILE(tnt_disable, "0"),
    NULL,
};
static struct attribute* timing_files[] = {
    TEXT_FILE(max_nonturbo_ratio, "24"),
    TEXT_FILE(tsc_art_ratio, "200:2"),
    NULL,
};
static const struct attribute_group* folders[] = {
    &(struct attribute_group){.name = "format", .attrs = format_files},
    &(struct attribute_group){.name = "caps", .attrs = capability_files},
    &(struct attribute_group){.attrs = timing_files},
    NULL,
};

#ifndef PERF_PMU_CAP_AUX_PAUSE
#define PERF_PMU_CAP_AUX_PAUSE 0
#endif

static struct pmu trace_pmu = {
    .module = THIS_MODULE,
    .capabilities = PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE | PERF_PMU_CAP_AUX_PAUSE,
    .task_ctx_nr = perf_sw_context,
    .attr_groups = folders,
    .event_init = trace_event_open,
    .add = trace_add,
    .del = trace_del,
    .start = trace_start,
    .stop = trace_stop,
    .read = read_nothing,
    .setup_aux = make_area,
    .free_aux = free_area,
    .snapshot_aux = sample_area,
    .nr_addr_filters = 2,
    .addr_filters_validate = check_filters,
};

static struct pmu pebs_pmu = {
    .module = THIS_MODULE,
    .capabilities = PERF_PMU_CAP_AUX_OUTPUT,
    .task_ctx_nr = perf_sw_context,
    .event_init = pebs_init,
    .add = pebs_add,
    .del = do_nothing,
    .start = do_nothing,
    .stop = do_nothing,
    .read = read_nothing,
    .aux_output_match = pebs_matches,
};

static const struct file_operations device_operations = {
    .owner = THIS_MODULE,
    .unlocked_ioctl = device_ioctl,
};

static struct miscdevice device = {
    .minor = MISC_DYNAMIC_MINOR,
    .name = "standin_pt",
    .fops = &device_operations,
    .mode = 0666,
};

// It stays loaded until the guest powers off, and a failure here ends the boot.
static int __init standin_init(void) {
  struct kprobe probe = {.symbol_name = "perf_output_copy_aux", .flags = KPROBE_FLAG_DISABLED};
  int error = register_kprobe(&probe);

  if (error) return error;
  copy_aux = (void*)probe.addr;
  unregister_kprobe(&probe);
  return perf_pmu_register(&trace_pmu, "intel_pt", -1)
             ?: perf_pmu_register(&pebs_pmu, "standin_pebs", -1) ?: misc_register(&device);
}

module_init(standin_init);
MODULE_DESCRIPTION("A stand-in for the intel_pt PMU, for tests");
MODULE_LICENSE("GPL");
