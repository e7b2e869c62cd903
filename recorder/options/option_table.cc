#include "recorder/options/option_table.h"

#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"

namespace auxreel {
namespace {

constexpr unsigned kMaxJobs = 256;
constexpr std::chrono::milliseconds kMinDutyTime{1};

// The filter's --event, --pid and --tid, whose names kWhat has too.
constexpr unsigned kSelectors = 1U << 31;

// The daemon is exempt from the limit on locked memory, so a member's buffers have their own.
constexpr std::uint64_t kMaxMemberBuffer = 16 << 20;
constexpr std::size_t kMaxMemberTargets = 16;
constexpr std::size_t kMaxMemberEventText = 512;
constexpr std::size_t kMaxMemberSelections = 256;  // Each is tried on every function or thread.

const MemberRight kAnyone{MemberRight::Use::kAllowed};
const MemberRight kAdmins{MemberRight::Use::kRefused};

// `what` completes "only root and the daemon's admins may".
MemberRight AdminsIf(bool beyond, const std::string& what) {
  return {MemberRight::Use::kAllowed, beyond ? what : ""};
}

template <typename T>
Option Positive(std::optional<T>& into) {
  return NumberInto(into, 1, std::numeric_limits<T>::max());
}

template <typename T>
Option With(Result<> (*set)(std::string_view, T&), T& into, Option traits = {}) {
  traits.set = [set, &into](std::string_view text) { return set(text, into); };
  return traits;
}

// For an option whose value may be left out.
Option OrElse(std::string implied, Option option) {
  option.set = [implied = std::move(implied), set = option.set](std::string_view text) {
    return set(text.empty() ? implied : text);
  };
  option.value_optional = true;
  return option;
}

Option IdsInto(std::vector<std::int32_t>& into) {
  const auto set = [&into](std::string_view text) -> Result<> {
    if (Split(text, ',').empty()) return Fail("a number is missing.");
    for (const std::string_view id : Split(text, ',')) AUXREEL_TRY(Assign(id, into));
    return {};
  };
  return {.set = set, .numeric = true, .repeats = true};
}

Option NamesInto(std::vector<std::string>& into) {
  const auto set = [&into](std::string_view text) {
    AppendNames(text, into);
    return Result<>();
  };
  return {.set = set, .repeats = true};
}

Result<> AddEvent(std::string_view text, CaptureSpec& spec) {
  return Assign(text, spec.events.emplace_back().text);
}

Result<> SetCallchain(std::string_view text, std::string& call_graph) {
  if (text == "true" && call_graph.empty()) call_graph = "fp";
  return {};
}

Result<> SetCallGraph(std::string_view text, std::string& call_graph) {
  call_graph = text;
  return CheckChoice(text.substr(0, text.find(',')), "fp|dwarf|lbr");
}

Result<> SetItrace(std::string_view text, std::optional<std::string>& into) {
  AUXREEL_TRY(ParseItrace(text));
  return Assign(text, into);
}

Result<> SetFormat(std::string_view text, OutputFormat& into) {
  into = ParseOutputFormat(text).value_or(into);
  return into == OutputFormat::kProfile ? Result<>() : CheckChoice(text, "text|jsonl|perf");
}

// As perf's -m: "DATA" or "DATA,AUX", each in pages or with a unit.
Result<> SetRingSizes(std::string_view text, CaptureSpec& spec) {
  const auto set = [](std::string_view part, std::optional<std::uint64_t>& into) -> Result<> {
    if (part.empty()) return {};
    AUXREEL_ASSIGN(into, ParseSize(part));
    if (!ParseUnsigned(part)) return {};
    AUXREEL_ASSIGN(const std::uint64_t pages, ParseNumber(part, 1, UINT32_MAX));
    into = pages * static_cast<std::uint64_t>(getpagesize());
    return {};
  };
  const std::size_t comma = text.find(',');
  if (comma != std::string_view::npos) AUXREEL_TRY(set(text.substr(comma + 1), spec.aux_size));
  return set(text.substr(0, comma), spec.ring_size);
}

Result<> SetEventFilter(std::string_view text, CaptureSpec& spec) {
  if (spec.events.empty()) return Fail("it applies to the event before it, and there is none.");
  std::string& filter = spec.events.back().filter;
  if (!filter.empty()) return Fail("that event has one already. Join the two into one filter.");
  filter = text;
  return {};
}

Result<> SetDuty(std::string_view text, std::optional<Duty>& into) {
  const auto parts = Split(text, '/');
  if (parts.size() != 2) return Fail("'{}' is not a duty cycle. Write it like 10ms/1s.", text);
  Duty& duty = into.emplace();
  AUXREEL_TRY(Assign(parts[0], duty.on));
  AUXREEL_TRY(Assign(parts[1], duty.period));
  if (duty.on >= kMinDutyTime && duty.period >= duty.on + kMinDutyTime) return {};
  return Fail("'{}' must be on for at least 1ms and off for at least 1ms, as in 10ms/1s.", text);
}

Result<> SetInterval(std::string_view text, std::optional<std::chrono::nanoseconds>& into) {
  AUXREEL_TRY(Assign(text, into));
  if (*into >= kShortestInterval && *into <= kLongestInterval) return {};
  return Fail("'{}' is not an interval from {} to {}.", text, FormatDuration(kShortestInterval),
              FormatDuration(kLongestInterval));
}

Option OneOf(const char* choices, std::string& into) {
  return {.set = [choices, &into](std::string_view text) {
    into = text;
    return CheckChoice(text, choices);
  }};
}

Result<> AddImage(std::string_view text, std::vector<BareFile>& into) {
  const std::size_t at = text.rfind('@');
  const auto address = at == std::string_view::npos ? 0 : ParseUnsigned(text.substr(at + 1));
  if (!address) return Fail("'{}' is not FILE@ADDRESS, such as a.out@0x400000.", text);
  into.push_back({std::string(text.substr(0, at)), *address});
  return {};
}

Result<> SetCpuModel(std::string_view text, std::optional<CpuModel>& into) {
  const auto parts = Split(text, '/');
  if (parts.size() < 2 || parts.size() > 3) {
    return Fail("'{}' is not FAMILY/MODEL/STEPPING, such as 6/85/4.", text);
  }
  CpuModel& cpu = into.emplace();
  AUXREEL_TRY(Assign(parts[0], cpu.family));
  AUXREEL_TRY(Assign(parts[1], cpu.model));
  return parts.size() == 3 ? Assign(parts[2], cpu.stepping) : Result<>();
}

class Table {
 public:
  // Of the rows that follow.
  void Section(unsigned set, const char* heading) {
    set_ = set;
    heading_ = heading;
  }

  void Row(const char* names, const char* value, const char* help, Option option,
           MemberRight members = {}) {
    option.group = heading_;
    rows.push_back({set_, Named(names, value, help, std::move(option)), std::move(members)});
  }

  std::vector<OptionRow> rows;

 private:
  unsigned set_ = 0;
  const char* heading_ = "";
};

// Whose processes they are, the daemon's access rules judge.
void AddTarget(Table& table, CaptureSpec& spec) {
  const MemberRight tasks = AdminsIf(spec.pids.size() + spec.tids.size() > kMaxMemberTargets,
                                     fmt::format("name over {} targets", kMaxMemberTargets));
  const MemberRight cpus = AdminsIf(spec.all_cpus || !spec.cpus.empty(), "record whole CPUs");
  const MemberRight groups =
      AdminsIf(!spec.cgroup.empty() || !spec.unit.empty(), "record a cgroup or a unit");
  table.Row("-p,--pid", "PID", "processes, with their threads and descendants", IdsInto(spec.pids),
            tasks);
  table.Row("-t,--tid", "TID", "threads", IdsInto(spec.tids), tasks);
  table.Row("-a,--all-cpus", "", "all that runs on any CPU", Into(spec.all_cpus), cpus);
  table.Row("-C,--cpu", "CPUS", "all that runs on these CPUs, such as 0,2-3",
            With(Assign, spec.cpus, {.numeric = true}), cpus);
  table.Row("-G,--cgroup", "PATH", "all that runs in a cgroup", Into(spec.cgroup), groups);
  table.Row("--unit", "NAME", "a systemd unit, across its restarts", Into(spec.unit), groups);
}

// The kernel source judges a member's events, and -b, once it has resolved them.
void AddEvents(Table& table, CaptureSpec& spec) {
  std::size_t text = 0;
  bool filtered = false;
  for (const CaptureSpec::Event& event : spec.events) {
    text += event.text.size();
    filtered |= !event.filter.empty();
  }
  const MemberRight presets = AdminsIf(spec.sched || spec.power || spec.io, "record tracepoints");
  table.Row(
      "-e,--event", "EVENT",
      "in perf's syntax. The default is intel_pt//u where the host has it, and else sampling with "
      "call chains",
      With(AddEvent, spec, {.repeats = true}),
      AdminsIf(text > kMaxMemberEventText,
               fmt::format("name events in over {} bytes", kMaxMemberEventText)));
  table.Row("--filter", "FILTER", "a tracepoint or address filter for the event before it",
            With(SetEventFilter, spec),
            AdminsIf(filtered, "set an event's filter, which can name a file"));
  table.Row("--sched", "", "add the scheduler's events", Into(spec.sched), presets);
  table.Row("--power", "", "add CPU idle and frequency events", Into(spec.power), presets);
  table.Row("--io", "", "add the system calls that read, write and wait", Into(spec.io), presets);
  table.Row("-F,--freq", "HZ", "samples a second", Positive(spec.frequency), kAnyone);
  table.Row("-c,--count", "N", "events between samples", Positive(spec.period), kAnyone);

  table.Row("-g,--callchain", "", "call chains, by frame pointers",
            With(SetCallchain, spec.call_graph), kAnyone);
  table.Row("--call-graph", "MODE", "call chains by fp, dwarf, dwarf,STACK_SIZE or lbr",
            With(SetCallGraph, spec.call_graph), kAnyone);
  table.Row("-d,--data", "", "data addresses", Into(spec.data_address), kAnyone);
  table.Row("-b,--branch-any", "", "the last branches before each sample", Into(spec.branch_any),
            kAnyone);
  table.Row("-W,--weight", "", "the cost of each sampled event", Into(spec.weight), kAnyone);
  table.Row("--transaction", "", "transaction flags", Into(spec.transaction), kAnyone);
  table.Row("--phys-data", "", "physical data addresses", Into(spec.phys_data),
            AdminsIf(spec.phys_data, "record physical addresses"));
  table.Row("--user-regs", "REGS", "user registers, such as ax,bx; all by default",
            OrElse("all", Into(spec.user_regs)), kAnyone);
  table.Row("-I,--intr-regs", "REGS", "registers at the interrupt; all by default",
            OrElse("all", Into(spec.intr_regs)),
            AdminsIf(!spec.intr_regs.empty(), "record registers at the interrupt"));
}

void AddBuffers(Table& table, CaptureSpec& spec, std::optional<Duty>& duty) {
  const MemberRight sizes = AdminsIf(std::max(spec.aux_size, spec.ring_size) > kMaxMemberBuffer,
                                     "use buffers over " + FormatSize(kMaxMemberBuffer));
  table.Row("--per-thread", "", "a buffer for each thread, not each CPU", Into(spec.per_thread),
            kAnyone);
  table.Row("-S,--snapshot", "", "overwrite old trace, and keep it only on SIGUSR2 and at the end",
            Into(spec.snapshot), kAnyone);
  table.Row("--aux-sample", "SIZE", "put the latest trace in each sample; 4K by default",
            OrElse(std::to_string(kDefaultAuxSample), SizeInto(spec.aux_sample)), kAnyone);
  table.Row("--aux-size", "SIZE", "of each trace buffer", SizeInto(spec.aux_size), sizes);
  table.Row("-m,--mmap-pages", "PAGES", "of each data ring, in pages or as a size",
            With(SetRingSizes, spec, {.numeric = true}), sizes);
  table.Row("--wakeup-events", "N", "drain a ring after this many samples",
            Positive(spec.wakeup_events), kAnyone);
  table.Row("--watermark", "SIZE", "drain a ring when it holds this much", SizeInto(spec.watermark),
            kAnyone);
  table.Row("--duration", "TIME", "stop after this long, such as 1.5s", Into(spec.duration),
            kAnyone);
  table.Row("--duty", "ON/PERIOD", "record only part of the time, such as 10ms/1s",
            With(SetDuty, duty), kAnyone);
}

void AddTriggers(Table& table, FlightOptions& flight) {
  const auto add = [&flight](std::string_view text) { return flight.AddCondition(text); };
  table.Section(option_set::kTriggers, "Flight recorder");
  table.Row("--when", "TRIGGER",
            "keep only the moments before a trigger: 'FUNCTION > 5ms', call:FUNCTION, "
            "usdt:PROVIDER:NAME, 'usdt:PROVIDER:BEGIN..END > 5ms', signal:SEGV,ABRT, "
            "exit, 'offcpu > 10ms' or manual",
            {.set = add, .repeats = true}, kAnyone);
  table.Row("--keep", "N", "snapshots to keep, the newest; 100 by default", Positive(flight.keep),
            kAnyone);
  table.Row("--cooldown", "TIME", "after a trigger, suppress others for this long",
            Into(flight.cooldown), kAnyone);
  table.Row("--window", "TIME", "how far a snapshot reaches back, at least; 500ms by default",
            Into(flight.window), kAnyone);
}

// A member's recording never writes to the daemon's disk.
void AddProfiles(Table& table, HistorySpec& history, OutputOptions& output) {
  constexpr const char* kHeading = "Kept profiles";
  table.Section(option_set::kHistory, kHeading);
  table.Row("--profile", "TIME", "keep a profile of each interval of this length, such as 10s",
            With(SetInterval, history.interval), kAdmins);
  table.Row("--retain", "TIME", "remove those that are older; 7d by default", Into(history.retain),
            kAdmins);
  table.Row("--label", "KEY=VALUE", "put this label in each",
            With(AddLabel, history.labels, {.repeats = true}), kAdmins);
  table.Row("--cost", "cpu|instructions", "what those of a trace count; cpu by default",
            OneOf("cpu|instructions", history.cost), kAdmins);
  table.Section(option_set::kHistoryDisk, kHeading);
  table.Row("--max-disk", "SIZE", "remove the oldest beyond this size; 1G by default",
            SizeInto(history.max_bytes, kMinHistoryBytes), kAdmins);
  table.Section(option_set::kProfileStream,
                "With --format profile, a line of JSON for each interval");
  table.Row("--interval", "TIME", "its length; 1s by default", With(SetInterval, output.interval),
            kAnyone);
  table.Row("--cost", "cpu|wall|count|instructions", "what it counts, as for 'auxreel report'",
            OneOf("cpu|wall|count|instructions", output.cost), kAnyone);
}

void AddDecoding(Table& table, DecodeSpec& decode, BareSpec& bare) {
  constexpr const char* kHeading = "How to decode";
  table.Section(option_set::kItrace, kHeading);
  table.Row("--itrace", "LETTERS",
            "what to make of trace, as in perf: b branches, c calls, r returns, i instructions, e "
            "errors, w ptwrites, p power, g call chains and more. The default is crxwpoIe",
            With(SetItrace, decode.itrace, {.value_optional = true}), kAnyone);
  table.Section(option_set::kJobs, kHeading);
  table.Row("-j,--jobs", "N",
            "threads that decode. The default is the cores, up to 8, or 1 in the daemon",
            NumberInto(decode.jobs, 1, kMaxJobs),
            AdminsIf(decode.jobs > 1U, "decode on several threads"));
  table.Section(option_set::kSymfs, kHeading);
  table.Row("--symfs", "DIR", "look for the recorded programs under DIR", Into(decode.symfs),
            kAdmins);
  table.Section(option_set::kBare, kHeading);
  table.Row("--raw", "", "the file is a bare PT buffer", Into(bare.raw), kAdmins);
  table.Row("--image", "FILE@ADDRESS",
            "code for --raw: an ELF file and its load bias, or a flat file and its address",
            With(AddImage, bare.images, {.repeats = true}), kAdmins);
  table.Row("--cpu-model", "F/M/S", "the family, model and stepping that wrote a bare buffer",
            With(SetCpuModel, bare.cpu_model), kAdmins);
  table.Row("--address-filter", "FILTER",
            "the filters that it was written under: 'filter START/SIZE'", Into(bare.address_filter),
            kAdmins);
}

void AddOutput(Table& table, OutputOptions& output, EventFilter& filter) {
  table.Section(option_set::kOutput, "What to write");
  table.Row("--format", "text|jsonl|perf", "lines for people, JSON Lines, or perf.data",
            With(SetFormat, output.format), kAnyone);
  table.Row("--sideband", "", "also show maps, names, forks, exits and switches",
            Into(output.sideband), kAnyone);
  table.Row("--insn", "", "show the bytes of each sample's instruction", Into(output.insn),
            kAnyone);
  table.Row("--disasm", "", "show it disassembled", Into(output.disasm), kAnyone);
  table.Row("--ipc", "", "show instructions a cycle, from a trace with cyc", Into(output.ipc),
            kAnyone);
  table.Row("--srcline", "", "show source lines and inlined frames", Into(output.srcline), kAnyone);
  const std::size_t selections = filter.events.size() + filter.pids.size() + filter.tids.size() +
                                 filter.comms.size() + filter.dsos.size() + filter.symbols.size();
  const MemberRight few = AdminsIf(selections > kMaxMemberSelections,
                                   fmt::format("select by over {} names", kMaxMemberSelections));
  table.Section(kSelectors, "What to select");
  table.Row("-e,--event", "NAME", "only these events", NamesInto(filter.events), few);
  table.Row("-p,--pid", "PID", "only these processes", IdsInto(filter.pids), few);
  table.Row("-t,--tid", "TID", "only these threads", IdsInto(filter.tids), few);
  table.Section(option_set::kFilter, "What to select");
  table.Row("--comm", "NAME", "only threads of these names; wildcards work",
            NamesInto(filter.comms), few);
  table.Row("--dso", "FILE", "only addresses in these programs or libraries",
            NamesInto(filter.dsos), few);
  table.Row("--symbol", "NAME", "only addresses in these functions", NamesInto(filter.symbols),
            few);
}

void Note(const Option& option, std::string_view text, Value& given) {
  const std::string key = KeyOf(option);
  Value value = option.value.empty() ? Value::Bool(text == "true") : Value::Text(text);
  if (key == "filter") {
    const auto events = std::ranges::find(given.items, "events", &Value::key);
    Value& last = events->items.back();
    last = Value::Object().Set("event", last).Set(key, std::move(value));
  } else if (option.repeats) {
    if (given[key].null()) given.Set(key, Value::List());
    std::ranges::find(given.items, key, &Value::key)->items.push_back(std::move(value));
  } else {
    given.Set(key, std::move(value));
  }
}

}  // namespace

std::vector<OptionRow> OptionTable(RecordingSpec& spec) {
  constexpr const char* kHeading = "What to record";
  Table table;
  table.Section(option_set::kWhat, kHeading);
  AddTarget(table, spec.capture);
  table.Section(option_set::kEmulate, kHeading);
  table.Row("--emulate", "", "trace CMD under an emulator, on a host without Intel PT",
            Into(spec.emulate), kAdmins);
  table.Section(option_set::kWhat, kHeading);
  AddEvents(table, spec.capture);
  AddBuffers(table, spec.capture, spec.duty);
  AddTriggers(table, spec.flight);
  AddDecoding(table, spec.decode, spec.bare);
  AddOutput(table, spec.output, spec.filter);
  AddProfiles(table, spec.history, spec.output);
  return std::move(table.rows);
}

void DeclareOptions(Arguments& arguments, RecordingSpec& spec, unsigned sets, Value* given) {
  const bool selects = (sets & option_set::kFilter) != 0 && (sets & option_set::kWhat) == 0;
  sets = selects ? sets | kSelectors : sets & ~kSelectors;
  for (const OptionRow& row : OptionTable(spec)) {
    if ((row.set & sets) == 0) continue;
    Option option = row.option;
    option.set = [row, &spec, given](std::string_view text) -> Result<> {
      AUXREEL_TRY(row.option.set(text));
      if (row.members.use != MemberRight::Use::kAllowed) spec.admin_option = row.option.LongName();
      if (given != nullptr) Note(row.option, text, *given);
      return {};
    };
    arguments.Add(std::move(option));
  }
  arguments.Group("Options");
}

std::optional<std::string> BeyondAMember(RecordingSpec spec) {
  if (!spec.admin_option.empty()) return "use " + spec.admin_option;
  for (const OptionRow& row : OptionTable(spec)) {
    if (!row.members.beyond.empty()) return row.members.beyond;
  }
  return std::nullopt;
}

}  // namespace auxreel
