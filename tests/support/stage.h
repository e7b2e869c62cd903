#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/check.h"
#include "base/file.h"
#include "decoder/program/image_store.h"
#include "decoder/resolve/symbolizer.h"
#include "decoder/trace/task_table.h"
#include "proto/event/events.h"
#include "tests/support/bytes.h"

// For tests of what consumes events: a made-up process, and events in it.
namespace auxreel::test {

// Process 7, "app", with named functions of 0x100 bytes each, and a library without names.
class Stage : private FileOpener {
 public:
  static constexpr std::int32_t kPid = 7;
  static constexpr std::uint64_t kStripped = 0x7000000;  // libx.so
  static constexpr std::uint64_t kProbePage = 0x8000000;
  static constexpr std::uint64_t kKernel = 0xffffffff81000000;
  static constexpr std::size_t kBranches = 0;  // The events of `session`.
  static constexpr std::size_t kClock = 1;

  // Those that start with "sys_" are the kernel's too.
  explicit Stage(std::vector<std::string> functions,
                 const std::vector<std::string>& kernel_functions = {}) {
    functions.insert(functions.end(), kernel_functions.begin(), kernel_functions.end());
    kallsyms_ = fmt::format("{:x} T _text\n", kKernel);
    for (const std::string& name : functions) {
      const bool kernel =
          name.starts_with("sys_") || std::ranges::count(kernel_functions, name) > 0;
      const std::uint64_t start = (kernel ? kKernel : 0) + 0x1000 * (starts_.size() + 1);
      starts_[name] = start;
      if (kernel) {
        kallsyms_ += fmt::format("{:x} T {}\n", start, name);
      } else {
        perf_map_ += fmt::format("{:x} 100 {}\n", start, name);
      }
    }
    kallsyms_ += fmt::format("{:x} T _etext\n", kKernel + 0x100000);
    tasks.Apply({CommRecord{kPid, kPid, "app"}});
    Map(kPid, 0x1000, "//anon");
    Map(kPid, kStripped, "/lib/libx.so");
    Map(kPid, kProbePage, "[uprobes]");
    Map(-1, kKernel, "[kernel.kallsyms]_text");

    Attr attr;
    attr.sample_id_all = 1;
    attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
                       PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD;
    Attr branches = attr;
    branches.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS;
    branches.sample_period = 1;
    branches.sample_type |= PERF_SAMPLE_ADDR | PERF_SAMPLE_RAW;
    session.events.Add({branches, "branches", {{.id = 100}}});
    attr.type = PERF_TYPE_SOFTWARE;
    attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
    session.events.Add({attr, "cpu-clock", {{.id = 101}}});
  }

  [[nodiscard]] std::uint64_t At(const std::string& function, std::uint64_t offset = 0) const {
    return starts_.at(function) + offset;
  }

  void Map(std::int32_t pid, std::uint64_t start, std::string_view path) {
    const bool kernel = pid < 0;
    tasks.Apply(
        {MmapRecord{.pid = pid,
                    .tid = pid,
                    .start = start,
                    .size = 0x100000,
                    .file_offset = kernel ? start : 0,
                    .prot = PROT_READ | PROT_EXEC,
                    .path = path},
         {},
         static_cast<std::uint16_t>(kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER)});
  }

  // A sample of the clock with this stack, outermost first. Valid until the next one.
  SampleEvent SampleIn(const std::vector<std::string>& stack, std::uint64_t time,
                       std::uint64_t period = 1000) {
    chain_.clear();
    for (const std::string& function : stack) chain_.push_back(At(function, 0x10));
    chain_.push_back(PERF_CONTEXT_USER);
    std::ranges::reverse(chain_);
    SampleEvent event{.event = kClock};
    static_cast<SampleId&>(event.sample) = {kPid, kPid, {time}, 101, 101, 1};
    event.sample.misc = PERF_RECORD_MISC_USER;
    event.sample.ip = chain_[1];
    event.sample.period = period;
    event.sample.callchain = chain_;
    return event;
  }

  static SidebandEvent Switch(std::uint64_t time, SwitchRecord change, std::int32_t cpu = 0) {
    return {{change, {.pid = kPid, .tid = kPid, .time = {time}, .cpu = cpu}}};
  }

  ImageStore images{*this};
  TaskTable tasks{images};
  Symbolizer symbols{tasks};
  Session session;

 private:
  [[nodiscard]] bool live() const override { return false; }
  Result<UniqueFd> OpenMapped(const MmapRecord& /*mapping*/) override { return Fail("no file"); }
  Result<UniqueFd> OpenAs(std::int32_t /*pid*/, const std::string& path) override {
    return path.ends_with(".map") ? MakeMemoryFile(AsBytes(perf_map_)) : Fail("no file");
  }
  Result<UniqueFd> OpenKernelFile(std::string_view name) override {
    return name == "kallsyms" ? MakeMemoryFile(AsBytes(kallsyms_)) : Fail("no file");
  }
  Result<Bytes> ReadBpfCode(std::uint64_t /*address*/) override { return Fail("no code"); }

  std::map<std::string, std::uint64_t> starts_;
  std::string perf_map_;
  std::string kallsyms_;
  std::vector<std::uint64_t> chain_;
};

// Walks a thread through a stage. Unless Tick() says otherwise, each branch comes 10 instructions
// and 10 ns after the one before, and is 5 bytes long.
class Walk {
 public:
  Walk(const Stage& stage, EventSink& sink) : stage_(stage), sink_(sink) {
    sink.OnSession(stage.session);
  }

  Walk& Begin(std::uint64_t to) {
    ip = 0;
    return Take(to, branch_flag::kTraceBegin, 0);
  }
  Walk& Begin(const std::string& function, std::uint64_t offset = 0) {
    return Begin(stage_.At(function, offset));
  }

  Walk& Call(std::uint64_t to) {
    returns_.push_back(ip + 5);
    return Take(to, branch_flag::kCall);
  }
  Walk& Call(const std::string& function, std::uint64_t offset = 0) {
    return Call(stage_.At(function, offset));
  }

  // To after the latest call that has not been returned from in this way.
  Walk& Return() {
    const std::uint64_t to = returns_.back();
    returns_.pop_back();
    return ReturnTo(to);
  }
  Walk& ReturnTo(std::uint64_t to) { return Take(to, branch_flag::kReturn); }
  Walk& ReturnTo(const std::string& function, std::uint64_t offset) {
    return ReturnTo(stage_.At(function, offset));
  }

  Walk& Jump(std::uint64_t to) { return Take(to, 0); }
  Walk& Jump(const std::string& function, std::uint64_t offset = 0) {
    return Jump(stage_.At(function, offset));
  }

  // These leave the trace. `stopped` is where the thread would go on.
  Walk& Interrupt() {
    stopped = ip;
    return Take(0, branch_flag::kTraceEnd, 0);
  }
  Walk& Syscall() {
    stopped = ip + 2;
    return Take(0, branch_flag::kCall | branch_flag::kSyscall | branch_flag::kTraceEnd, 2);
  }
  Walk& Continue() { return Begin(stopped); }

  Walk& Tick(std::uint64_t ns, std::uint32_t instructions = 10) {
    tick_ = ns;
    instructions_ = instructions;
    return *this;
  }
  Walk& Wait(std::uint64_t ns) {
    time += ns;
    return *this;
  }

  Walk& Lose(GapCause cause) {
    sink_.OnGap({.cause = cause, .time = {time}, .cpu = cpu, .pid = Stage::kPid, .tid = tid});
    return *this;
  }

  Walk& Take(std::uint64_t to, unsigned flags, std::uint16_t length = 5) {
    time += tick_;
    const bool begins = (flags & branch_flag::kTraceBegin) != 0;
    const Branch branch{ip,
                        to,
                        static_cast<std::uint16_t>(flags | branch_flag::kBranch),
                        length,
                        begins ? 0 : instructions_,
                        {time}};
    sink_.OnBranches({Stage::kBranches, cpu, Stage::kPid, tid, {&branch, 1}});
    ip = to;
    return *this;
  }

  std::uint64_t ip = 0;
  std::uint64_t stopped = 0;
  std::uint64_t time = 990;
  std::int32_t cpu = 0;
  std::int32_t tid = Stage::kPid;

 private:
  const Stage& stage_;
  EventSink& sink_;
  std::vector<std::uint64_t> returns_;
  std::uint64_t tick_ = 10;
  std::uint32_t instructions_ = 10;
};

}  // namespace auxreel::test
