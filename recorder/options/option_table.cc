#include "recorder/options/option_table.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "recorder/options/settings.h"

namespace auxreel {
namespace {

using Setter = Option::Setter;

constexpr unsigned kDefaultMaxJobs = 8;
constexpr unsigned kMaxJobs = 256;
constexpr std::chrono::milliseconds kMinDutyTime{1};

template <typename T>
Setter Into(T& into) {
  return [&into](std::string_view text) { return Assign(text, into); };
}

template <typename T>
Setter Positive(std::optional<T>& into, std::uint64_t max = std::numeric_limits<T>::max()) {
  return [&into, max](std::string_view text) -> Result<> {
    AUXREEL_ASSIGN(const std::uint64_t number, ParseNumber(text, 1, max));
    into = static_cast<T>(number);
    return {};
  };
}

Setter SizeInto(std::optional<std::uint64_t>& into) {
  return [&into](std::string_view text) -> Result<> {
    AUXREEL_ASSIGN(into, ParseSize(text));
    return {};
  };
}

Setter IdsInto(std::vector<std::int32_t>& into) {
  return [&into](std::string_view text) -> Result<> {
    if (Split(text, ',').empty()) return Fail("a number is missing.");
    for (const std::string_view id : Split(text, ',')) AUXREEL_TRY(Assign(id, into));
    return {};
  };
}

// For an option whose value may be left out.
Setter OrElse(std::string implied, Setter set) {
  return [implied = std::move(implied), set = std::move(set)](std::string_view text) {
    return set(text.empty() ? implied : text);
  };
}

// A list between commas, except those in the brackets of a C++ name.
Setter NamesInto(std::vector<std::string>& into) {
  return [&into](std::string_view text) -> Result<> {
    int depth = 0;
    into.emplace_back();
    for (const char letter : text) {
      if (letter == '(' || letter == '<') ++depth;
      if (letter == ')' || letter == '>') --depth;
      if (letter == ',' && depth == 0) {
        into.emplace_back();
      } else {
        into.back() += letter;
      }
    }
    return {};
  };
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

// Declares options so that each also notes its use in `given`.
class Table {
 public:
  enum Trait : unsigned { kNumeric = 1, kRepeats = 2, kOptional = 4 };

  Table(Arguments& arguments, Value* given) : arguments_(arguments), given_(given) {}

  void Row(const char* names, const char* value, const char* help, Setter set, unsigned traits = 0);

 private:
  Arguments& arguments_;
  Value* given_;
};

void Note(const std::string& key, Value value, bool repeats, Value& given) {
  if (key == "filter") {
    const auto events = std::ranges::find(given.items, "events", &Value::key);
    Value& last = events->items.back();
    last = Value::Object().Set("event", last).Set(key, std::move(value));
  } else if (repeats) {
    if (given[key].null()) given.Set(key, Value::List());
    std::ranges::find(given.items, key, &Value::key)->items.push_back(std::move(value));
  } else {
    given.Set(key, std::move(value));
  }
}

void Table::Row(const char* names, const char* value, const char* help, Setter set,
                unsigned traits) {
  Option option{.names = names,
                .value = value,
                .help = help,
                .numeric = (traits & kNumeric) != 0,
                .repeats = (traits & kRepeats) != 0,
                .value_optional = (traits & kOptional) != 0};
  option.set = [set = std::move(set), given = given_, key = KeyOf(option),
                flag = option.value.empty(),
                repeats = option.repeats](std::string_view text) -> Result<> {
    AUXREEL_TRY(set(text));
    if (given == nullptr) return {};
    Note(key, flag ? Value::Bool(text == "true") : Value::Text(text), repeats, *given);
    return {};
  };
  arguments_.Add(std::move(option));
}

void DeclareTarget(Table& table, CaptureSpec& spec) {
  table.Row("-p,--pid", "PID", "processes, with their threads and descendants", IdsInto(spec.pids),
            Table::kNumeric | Table::kRepeats);
  table.Row("-t,--tid", "TID", "threads", IdsInto(spec.tids), Table::kNumeric | Table::kRepeats);
  table.Row("-a,--all-cpus", "", "all that runs on any CPU", Into(spec.all_cpus));
  table.Row("-C,--cpu", "CPUS", "all that runs on these CPUs, such as 0,2-3", Into(spec.cpus),
            Table::kNumeric);
  table.Row("-G,--cgroup", "PATH", "all that runs in a cgroup", Into(spec.cgroup));
  table.Row("--unit", "NAME", "a systemd unit, across its restarts", Into(spec.unit));
}

void DeclareEvents(Table& table, CaptureSpec& spec) {
  table.Row(
      "-e,--event", "EVENT",
      "in perf's syntax. The default is intel_pt//u where the host has it, and else sampling with "
      "call chains",
      [&spec](std::string_view text) { return Assign(text, spec.events.emplace_back().text); },
      Table::kRepeats);
  table.Row("--filter", "FILTER", "a tracepoint or address filter for the event before it",
            [&spec](std::string_view text) { return SetEventFilter(text, spec); });
  table.Row("--sched", "", "add the scheduler's events", Into(spec.sched));
  table.Row("--power", "", "add CPU idle and frequency events", Into(spec.power));
  table.Row("--io", "", "add the system calls that read, write and wait", Into(spec.io));
  table.Row("-F,--freq", "HZ", "samples a second", Positive(spec.frequency), Table::kNumeric);
  table.Row("-c,--count", "N", "events between samples", Positive(spec.period), Table::kNumeric);
}

void DeclareSampleFields(Table& table, CaptureSpec& spec) {
  table.Row("-g,--callchain", "", "call chains, by frame pointers", [&spec](std::string_view text) {
    if (text == "true" && spec.call_graph.empty()) spec.call_graph = "fp";
    return Result<>();
  });
  table.Row("--call-graph", "MODE", "call chains by fp, dwarf, dwarf,STACK_SIZE or lbr",
            [&spec](std::string_view text) {
              spec.call_graph = text;
              return CheckChoice(text.substr(0, text.find(',')), "fp|dwarf|lbr");
            });
  table.Row("-d,--data", "", "data addresses", Into(spec.data_address));
  table.Row("-b,--branch-any", "", "the last branches before each sample", Into(spec.branch_any));
  table.Row("-W,--weight", "", "the cost of each sampled event", Into(spec.weight));
  table.Row("--transaction", "", "transaction flags", Into(spec.transaction));
  table.Row("--phys-data", "", "physical data addresses", Into(spec.phys_data));
  table.Row("--user-regs", "REGS", "user registers, such as ax,bx; all by default",
            OrElse("all", Into(spec.user_regs)), Table::kOptional);
  table.Row("-I,--intr-regs", "REGS", "registers at the interrupt; all by default",
            OrElse("all", Into(spec.intr_regs)), Table::kOptional);
}

void DeclareBuffers(Table& table, RecordingSpec& options) {
  CaptureSpec& spec = options.capture;
  table.Row("--per-thread", "", "a buffer for each thread, not each CPU", Into(spec.per_thread));
  table.Row("-S,--snapshot", "", "overwrite old trace, and keep it only on SIGUSR2 and at the end",
            Into(spec.snapshot));
  table.Row("--aux-sample", "SIZE", "put the latest trace in each sample; 4K by default",
            OrElse(std::to_string(kDefaultAuxSample), SizeInto(spec.aux_sample)),
            Table::kNumeric | Table::kOptional);
  table.Row("--aux-size", "SIZE", "of each trace buffer", SizeInto(spec.aux_size), Table::kNumeric);
  table.Row(
      "-m,--mmap-pages", "PAGES", "of each data ring, in pages or as a size",
      [&spec](std::string_view text) { return SetRingSizes(text, spec); }, Table::kNumeric);
  table.Row("--wakeup-events", "N", "drain a ring after this many samples",
            Positive(spec.wakeup_events), Table::kNumeric);
  table.Row("--watermark", "SIZE", "drain a ring when it holds this much", SizeInto(spec.watermark),
            Table::kNumeric);
  table.Row("--duration", "TIME", "stop after this long, such as 1.5s", Into(spec.duration));
  table.Row("--duty", "ON/PERIOD", "record only part of the time, such as 10ms/1s",
            [&options](std::string_view text) { return SetDuty(text, options.duty); });
}

void DeclareTriggers(Table& table, FlightOptions& flight) {
  table.Row(
      "--when", "TRIGGER",
      "keep only the moments before a trigger: 'FUNCTION > 5ms', call:FUNCTION, signal:SEGV,ABRT, "
      "exit, 'offcpu > 10ms' or manual",
      [&flight](std::string_view text) { return flight.AddCondition(text); }, Table::kRepeats);
  table.Row("--keep", "N", "snapshots to keep, the newest; 100 by default", Positive(flight.keep),
            Table::kNumeric);
  table.Row("--cooldown", "TIME", "after a trigger, suppress others for this long",
            Into(flight.cooldown));
  table.Row("--window", "TIME", "how far a snapshot reaches back, at least; 500ms by default",
            Into(flight.window));
}

void DeclareDecode(Table& table, RecordingSpec& options, unsigned sets) {
  if ((sets & option_set::kItrace) != 0) {
    table.Row(
        "--itrace", "LETTERS",
        "what to make of trace, as in perf: b branches, c calls, r returns, i instructions, e "
        "errors, w ptwrites, p power, g call chains and more. The default is crxwpoIe",
        [&options](std::string_view text) -> Result<> {
          AUXREEL_TRY(ParseItrace(text));
          return Assign(text, options.decode.itrace);
        },
        Table::kOptional);
  }
  if ((sets & option_set::kJobs) != 0) {
    table.Row("-j,--jobs", "N", "threads that decode. The default is the cores, up to 8",
              Positive(options.decode.jobs, kMaxJobs), Table::kNumeric);
  }
  if ((sets & option_set::kSymfs) != 0) {
    table.Row("--symfs", "DIR", "look for the recorded programs under DIR",
              Into(options.decode.symfs));
  }
  if ((sets & option_set::kBare) != 0) {
    table.Row("--raw", "", "the file is a bare PT buffer", Into(options.bare.raw));
    table.Row(
        "--image", "FILE@ADDRESS",
        "code for --raw: an ELF file and its load bias, or a flat file and its address",
        [&options](std::string_view text) { return AddImage(text, options.bare.images); },
        Table::kRepeats);
    table.Row(
        "--cpu-model", "F/M/S", "the family, model and stepping that wrote a bare buffer",
        [&options](std::string_view text) { return SetCpuModel(text, options.bare.cpu_model); });
    table.Row("--address-filter", "FILTER",
              "the filters that it was written under: 'filter START/SIZE'",
              Into(options.bare.address_filter));
  }
}

void DeclareOutput(Table& table, OutputOptions& output) {
  table.Row("--format", "text|jsonl|perf", "lines for people, JSON Lines, or perf.data",
            [&output](std::string_view text) {
              output.format = ParseOutputFormat(text).value_or(output.format);
              return CheckChoice(text, "text|jsonl|perf");
            });
  table.Row("--sideband", "", "also show maps, names, forks, exits and switches",
            Into(output.sideband));
  table.Row("--insn", "", "show the bytes of each sample's instruction", Into(output.insn));
  table.Row("--disasm", "", "show it disassembled", Into(output.disasm));
  table.Row("--ipc", "", "show instructions a cycle, from a trace with cyc", Into(output.ipc));
  table.Row("--srcline", "", "show source lines and inlined frames", Into(output.srcline));
}

void DeclareFilter(Table& table, EventFilter& filter, bool beside_what) {
  if (!beside_what) {
    table.Row("-e,--event", "NAME", "only these events", NamesInto(filter.events), Table::kRepeats);
    table.Row("-p,--pid", "PID", "only these processes", IdsInto(filter.pids),
              Table::kNumeric | Table::kRepeats);
    table.Row("-t,--tid", "TID", "only these threads", IdsInto(filter.tids),
              Table::kNumeric | Table::kRepeats);
  }
  table.Row("--comm", "NAME", "only threads of these names; wildcards work",
            NamesInto(filter.comms), Table::kRepeats);
  table.Row("--dso", "FILE", "only addresses in these programs or libraries",
            NamesInto(filter.dsos), Table::kRepeats);
  table.Row("--symbol", "NAME", "only addresses in these functions", NamesInto(filter.symbols),
            Table::kRepeats);
}

unsigned AvailableCores() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) return kDefaultMaxJobs;
  return static_cast<unsigned>(CPU_COUNT(&cpus));
}

}  // namespace

bool RecordingSpec::HasTarget() const {
  return !capture.command.empty() || !capture.pids.empty() || !capture.tids.empty() ||
         capture.all_cpus || !capture.cpus.empty() || !capture.cgroup.empty() ||
         !capture.unit.empty();
}

bool RecordingSpec::HasWhat() const {
  RecordingSpec rest = *this;
  rest.SelectInstead();
  return rest.capture != CaptureSpec{} || duty || emulate || !flight.when.empty();
}

void RecordingSpec::SelectInstead() {
  for (const CaptureSpec::Event& event : std::exchange(capture.events, {})) {
    std::ignore = NamesInto(filter.events)(event.text);
  }
  for (const std::int32_t pid : std::exchange(capture.pids, {})) filter.pids.push_back(pid);
  for (const std::int32_t tid : std::exchange(capture.tids, {})) filter.tids.push_back(tid);
}

Result<DecodeOptions> RecordingSpec::ToDecodeOptions(std::string_view default_letters) const {
  DecodeOptions result;
  AUXREEL_ASSIGN(result.itrace, ParseItrace(decode.itrace ? *decode.itrace : default_letters));
  result.jobs = decode.jobs.value_or(std::min(AvailableCores(), kDefaultMaxJobs));
  result.ipc = output.ipc;
  result.bare = result.resume_early = bare.raw;
  return result;
}

void DeclareOptions(Arguments& arguments, RecordingSpec& options, unsigned sets, Value* given) {
  Table table(arguments, given);
  const auto group = [&](unsigned wanted, const char* heading) {
    if ((sets & wanted) != 0) arguments.Group(heading);
    return (sets & wanted) != 0;
  };
  if (group(option_set::kWhat, "What to record")) {
    DeclareTarget(table, options.capture);
    if ((sets & option_set::kEmulate) != 0) {
      table.Row("--emulate", "", "trace CMD under an emulator, on a host without Intel PT",
                Into(options.emulate));
    }
    DeclareEvents(table, options.capture);
    DeclareSampleFields(table, options.capture);
    DeclareBuffers(table, options);
  }
  if (group(option_set::kTriggers, "Flight recorder")) DeclareTriggers(table, options.flight);
  if (group(option_set::kDecode | option_set::kBare, "How to decode")) {
    DeclareDecode(table, options, sets);
  }
  if (group(option_set::kOutput, "What to write")) DeclareOutput(table, options.output);
  if (group(option_set::kFilter, "What to select")) {
    DeclareFilter(table, options.filter, (sets & option_set::kWhat) != 0);
  }
  arguments.Group("Options");
}

}  // namespace auxreel
