#include "tests/traces/decode.h"

#include "base/check.h"

namespace auxreel::test {
namespace {

DecodeOptions WithLetters(DecodeOptions options, std::string_view letters) {
  options.itrace = ParseItrace(letters).value();
  return options;
}

std::string_view KindOfBranch(std::uint16_t flags) {
  if ((flags & branch_flag::kTraceBegin) != 0) return "begin";
  if ((flags & branch_flag::kTraceEnd) != 0) return "end";
  if ((flags & branch_flag::kAbort) != 0) return "abort";
  if ((flags & branch_flag::kAsync) != 0) return "interrupt";
  if ((flags & branch_flag::kCall) != 0) return "call";
  return (flags & branch_flag::kReturn) != 0 ? "return" : "jump";
}

}  // namespace

std::string At(std::string_view name, std::uint64_t ip, std::uint64_t to) {
  return fmt::format("{} {:x} {:x}", name, ip, to);
}
std::string Begin(std::uint64_t to) { return At("begin", 0, to); }
std::string End(std::uint64_t from, std::uint64_t to) { return At("end", from, to); }
std::string Call(std::uint64_t from, std::uint64_t to) { return At("call", from, to); }
std::string Return(std::uint64_t from, std::uint64_t to) { return At("return", from, to); }
std::string Jump(std::uint64_t from, std::uint64_t to) { return At("jump", from, to); }

std::string Brief(const Event& event) {
  return At(event.name == "branches" ? KindOfBranch(event.at.flags) : event.name, event.at.from,
            event.at.to);
}

std::vector<std::string> Brief(const std::vector<Event>& events) {
  std::vector<std::string> lines;
  lines.reserve(events.size());
  for (const Event& event : events) lines.push_back(Brief(event));
  return lines;
}

std::ostream& operator<<(std::ostream& out, const Event& event) {
  return out << fmt::format(
             "{} flags {:#x} time {} tid {} cpu {} instructions {} period {} ipc {}/{}",
             Brief(event), event.at.flags, event.at.time.ns, event.tid, event.cpu,
             event.at.instructions, event.period, event.ipc[0], event.ipc[1]);
}

Decoding::Decoding(std::string_view letters, DecodeOptions options, StoredFilesOptions files)
    : files_(MakeStoredFiles(std::move(files))),
      images_(*files_),
      tasks_(images_),
      pipeline_(WithLetters(std::move(options), letters), images_, tasks_, *this, ledger_) {}

Decoding& Decoding::Feed(Batch batch, TracePolicy policy) {
  AUXREEL_CHECK(pipeline_.Feed(std::move(batch), policy));
  return *this;
}

const std::vector<Event>& Decoding::Finish() {
  AUXREEL_CHECK(pipeline_.Finish());
  return events_;
}

void Decoding::OnSample(const SampleEvent& event) {
  const Sample& sample = event.sample;
  events_.push_back(
      {session_->events[event.event].name,
       {.from = sample.ip, .to = sample.addr, .flags = event.flags, .time = sample.time},
       sample.tid,
       sample.cpu,
       sample.period,
       {sample.raw.begin(), sample.raw.end()},
       {sample.callchain.begin(), sample.callchain.end()}});
  for (const BranchEntry& entry : sample.branch_stack) {
    events_.back().branch_stack.insert(events_.back().branch_stack.end(), {entry.from, entry.to});
  }
  events_.back().ipc = {event.ipc_instructions, event.ipc_cycles};
}

void Decoding::OnBranches(const BranchRun& run) {
  for (const Branch& branch : run.branches)
    events_.push_back({"branches", branch, run.tid, run.cpu, 1});
}

void Decoding::OnGap(const Gap& gap) {
  events_.push_back({std::string(NameOf(gap.cause)),
                     {.from = gap.ip, .time = gap.time},
                     gap.tid,
                     gap.cpu,
                     gap.count + gap.bytes});
}

std::vector<Event> Decode(const Recording& recording, std::string_view letters,
                          const DecodeOptions& options) {
  return Decoding(letters, options).Feed(recording.ToBatch()).Finish();
}

std::vector<std::string> Decode(const Program& code, const Trace& trace, std::string_view letters,
                                const Recording::Options& options) {
  return Brief(Decode(Recording(options).Map(code).AddTrace(trace), letters));
}

}  // namespace auxreel::test
