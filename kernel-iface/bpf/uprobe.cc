#include "kernel-iface/bpf/uprobe.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/mount.h>

#include <random>
#include <set>
#include <thread>
#include <utility>

#include <bpf/bpf.h>

#include "base/file.h"
#include "base/text.h"
#include "kernel-iface/pmu/event_config.h"

namespace auxreel {
namespace {

constexpr std::string_view kListed = "p:auxreel/";
constexpr std::size_t kMaxListBytes = std::size_t{64} << 20;

Result<UniqueFd> MountTracefs() {
  const UniqueFd context(fsopen("tracefs", FSOPEN_CLOEXEC));
  if (context && fsconfig(context.get(), FSCONFIG_CMD_CREATE, nullptr, nullptr, 0) == 0) {
    if (UniqueFd mount(fsmount(context.get(), FSMOUNT_CLOEXEC, 0)); mount) return mount;
  }
  return FailErrno("cannot mount tracefs");
}

// The list is root's, and the daemon is not root. Credentials belong to a thread, and this one's
// end with it.
Result<UniqueFd> OpenList(int tracefs) {
  Result<UniqueFd> list;
  std::thread([&] {
    setfsuid(0);
    list = UniqueFd(openat(tracefs, "uprobe_events", O_RDWR | O_APPEND | O_CLOEXEC));
    if (!*list) list = FailErrno("cannot open uprobe_events in tracefs");
  }).join();
  return list;
}

// It stays disabled: the kernel places the probe when an event is opened (uprobe_perf_open), and
// runs BPF programs before it looks for events to count.
Attr EventOn(std::uint64_t id) {
  Attr attr;
  attr.type = PERF_TYPE_TRACEPOINT;
  attr.config = id;
  attr.disabled = 1;
  return attr;
}

std::string UniqueName() {
  std::random_device random;
  return fmt::format("p{:08x}{:08x}", random(), random());
}

}  // namespace

Result<std::shared_ptr<const UprobeList>> UprobeList::Open() {
  auto list = std::make_shared<UprobeList>();
  AUXREEL_ASSIGN(list->tracefs_, MountTracefs());
  AUXREEL_ASSIGN(list->list_, OpenList(list->tracefs_.get()));
  list->RemoveUnused();
  return list;
}

// The kernel refuses to remove one that has an event. Between its definition and its first event,
// its recorder holds the lock.
void UprobeList::RemoveUnused() const {
  if (flock(list_.get(), LOCK_EX | LOCK_NB) != 0) return;
  const std::string text = ReadAll(list_.get(), kMaxListBytes).value_or("");
  std::set<std::string_view> names;
  for (const std::string_view line : Split(text, '\n')) {
    if (line.starts_with(kListed))
      names.insert(line.substr(0, line.find(' ')).substr(kListed.size()));
  }
  for (const std::string_view name : names) Remove(name);
  flock(list_.get(), LOCK_UN);
}

// Lines with the same name add places to one event. The kernel raises a semaphore, which it calls a
// reference counter, in each process for as long as that has the probe (update_ref_ctr).
Result<std::uint64_t> UprobeList::Define(const std::string& name, int file,
                                         std::span<const ProbePlace> places) const {
  for (const auto& [offset, semaphore] : places) {
    const std::string line =
        fmt::format("{}{} /proc/self/fd/{}:{:#x}{}\n", kListed, name, file, offset,
                    semaphore != 0 ? fmt::format("({:#x})", semaphore) : "");
    if (write(list_.get(), line.data(), line.size()) < 0)
      return FailErrno("cannot define a uprobe");
  }
  const auto id =
      ReadNumber(fmt::format("/proc/self/fd/{}/events/auxreel/{}/id", tracefs_.get(), name));
  if (!id) return Fail("cannot read the id of a uprobe in tracefs");
  return *id;
}

void UprobeList::Remove(std::string_view name) const {
  std::ignore = WriteAll(list_.get(), AsBytes(fmt::format("-:auxreel/{}\n", name)));
}

Uprobe::Uprobe(std::shared_ptr<const UprobeList> list)
    : list_(std::move(list)), name_(UniqueName()) {}

Uprobe::~Uprobe() {
  link_.reset();
  list_->Remove(name_);
}

// The program hangs on the named probe, and runs once for a hit in any process that has it. The
// link keeps the event open through which it got there.
Result<std::shared_ptr<Uprobe>> Uprobe::Place(std::shared_ptr<const UprobeList> list, int file,
                                              std::span<const ProbePlace> places, Handler handler,
                                              std::int32_t tid) {
  std::shared_ptr<Uprobe> probe(new Uprobe(std::move(list)));
  const auto define_and_link = [&]() -> Result<> {
    AUXREEL_ASSIGN(probe->id_, probe->list_->Define(probe->name_, file, places));
    const UniqueFd event = OpenPerfEvent(EventOn(probe->id_), tid, -1);
    if (!event) return FailErrno("cannot put a uprobe in thread {}", tid);
    bpf_link_create_opts options{.sz = sizeof options};
    options.perf_event.bpf_cookie = handler.cookie;
    probe->link_.reset(bpf_link_create(handler.program, event.get(), BPF_PERF_EVENT, &options));
    if (!probe->link_) return FailErrno("cannot attach a BPF program to a uprobe");
    return {};
  };
  flock(probe->list_->list_.get(), LOCK_SH);
  const Result<> placed = define_and_link();
  flock(probe->list_->list_.get(), LOCK_UN);
  AUXREEL_TRY(placed);
  return probe;
}

// Tasks that have inherited the same events may swap them at a context switch
// (perf_event_context_sched_out), while uprobe_perf_filter() goes by the task that each was made
// for: when one of the two exits, the other loses its probes. From Linux 6.12, an inherited event
// that samples its count rules that out. Before, that is refused, and an event that is not
// inherited rules it out for the thread's own children.
Result<> Uprobe::GiveTo(std::int32_t tid, std::vector<UniqueFd>& events) const {
  const auto add = [&](const Attr& attr) {
    UniqueFd event = OpenPerfEvent(attr, tid, -1);
    return event && events.emplace_back(std::move(event));
  };
  Attr inherited = EventOn(id_);
  inherited.inherit = 1;
  Attr never_swapped = inherited;
  never_swapped.sample_type = PERF_SAMPLE_READ | PERF_SAMPLE_TID;
  if (add(never_swapped) || (errno == EINVAL && add(EventOn(id_)) && add(inherited))) return {};
  return FailErrno("cannot put a uprobe in thread {}", tid);
}

}  // namespace auxreel
