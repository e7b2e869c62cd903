#include <unistd.h>

#include <algorithm>

#include "base/escape.h"
#include "base/file.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/doctor/known_routine.h"
#include "cli/doctor/self_test.h"
#include "kernel-iface/capture/diagnosis.h"
#include "kernel-iface/emulator/emulated_source.h"
#include "kernel-iface/pmu/intel_pt.h"

namespace auxreel {
namespace {

std::string Table(const std::vector<Diagnosis>& all) {
  std::string text;
  for (const Diagnosis& diagnosis : all) {
    std::string head = fmt::format("{:<4}{}", diagnosis.works ? "yes" : "no", diagnosis.subject);
    for (const std::string_view line : Split(diagnosis.text, '\n')) {
      text += fmt::format("{:<28}{}\n", std::exchange(head, ""), TerminalText(line));
    }
  }
  return text;
}

class DoctorCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Says what this host lets you record and, for each thing that it does not, why and what "
        "would help. With --self-test, the exit status is 1 if the test fails.");
    arguments.Flag("--self-test", self_test_,
                   "trace a built-in routine with Intel PT, and compare the decoded path with the "
                   "known one");
    arguments.Flag("--emulate", emulate_, "run the self-test under the emulator");
    arguments.Example("auxreel doctor", "What can be recorded here.");
    arguments.Example("sudo auxreel doctor --self-test", "Check the decoder against this CPU.");
  }

  Result<int> Run() override {
    if (emulate_ && !self_test_) {
      return Fail(ErrorKind::kUsage, "--emulate is for the self-test.\nAdd --self-test.");
    }
    const Host host = Host::Probe();
    AUXREEL_ASSIGN(const std::vector<Diagnosis> all,
                   self_test_ ? RunSelfTest(emulate_) : Examine(host));
    const Session facts = DescribeHost(host);
    const std::string text =
        fmt::format("Linux {} on {}, with {} CPUs online\n\n{}", facts.os_release, facts.cpu_id,
                    facts.cpus_online, Table(all));
    AUXREEL_TRY(WriteAll(STDOUT_FILENO, AsBytes(text)));
    return self_test_ && !all.back().works ? 1 : 0;
  }

 private:
  static std::vector<Diagnosis> Examine(const Host& host) {
    std::vector<Diagnosis> all = Diagnose(host, CpuTraits::Probe());
    if (host.catalog.pmus.Find(kIntelPt) != nullptr && host.accepts(DummyAttr())) {
      all.push_back(DiagnosePtUse(host));
    }
    const Result<std::string> emulator = ProbeEmulator();
    all.push_back(
        {"Emulated PT", emulator.has_value(),
         emulator ? "--emulate runs commands under " + *emulator : emulator.error().message});
    return all;
  }

  bool self_test_ = false;
  bool emulate_ = false;
};

// What the self-test traces.
class RoutineCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Example("auxreel self-test-routine", "Run the routine that the self-test traces.");
  }

  Result<int> Run() override {
    RunKnownRoutine();
    return 0;
  }
};

}  // namespace

std::unique_ptr<Command> MakeDoctorCommand() { return std::make_unique<DoctorCommand>(); }
std::unique_ptr<Command> MakeRoutineCommand() { return std::make_unique<RoutineCommand>(); }

}  // namespace auxreel
