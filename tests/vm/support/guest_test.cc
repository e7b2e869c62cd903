#include "tests/vm/support/guest_test.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "base/file.h"

namespace auxreel::test {

using virtual_pt::Ask;
using virtual_pt::Request;

void GuestTest::SetUp() {
  // These tests change sysctls and take CPUs offline.
  ASSERT_TRUE(Ask(Request::kIsTraced).from_virtual_pt) << "run this through tests/vm/guest.py";
  std::filesystem::permissions(dir_.path(), std::filesystem::perms::all);
  std::filesystem::current_path(dir_.path());
  for (int cpu = 1; cpu < CpuCount(); ++cpu) SetOnline(cpu, true);
  Configure({});
  ResetTruePath();
}

void GuestTest::TearDown() {
  std::filesystem::current_path("/");
  if (!HasFailure() || !Ask(Request::kIsTraced).from_virtual_pt) return;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  Shell(fmt::format("mkdir -p '/vm/out/{0}.{1}' && cp -R {2}/. '/vm/out/{0}.{1}'",
                    test.test_suite_name(), test.name(), dir_.path()));
}

std::string GuestTest::Run(const std::string& command) { return Must(command).out; }

void GuestTest::Touch(const std::string& file) { const std::ofstream made(file); }

void GuestTest::Await(const std::string& file) {
  if (!WaitUntil([&] { return std::filesystem::exists(file); })) {
    throw std::runtime_error("no file " + file);
  }
}

void GuestTest::Stall(const Process& recorder) {
  recorder.Signal(SIGSTOP);
  const std::string tasks = fmt::format("/proc/{}/task/", recorder.pid());
  const auto stopped = [&](const std::string& tid) {
    return ReadFile(tasks + tid + "/status").value_or("").find("(stopped)") != std::string::npos;
  };
  ASSERT_TRUE(WaitUntil([&] { return std::ranges::all_of(ListFolder(tasks), stopped); }));
}

Outcome GuestTest::Finish(Process& recorder) {
  recorder.Signal(SIGINT);
  Outcome outcome = recorder.Wait();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return outcome;
}

void GuestTest::Configure(const virtual_pt::Settings& settings) {
  ASSERT_EQ(Ask(Request::kConfigure, reinterpret_cast<std::uint64_t>(&settings)).value, 1);
}

int GuestTest::CpuCount() { return static_cast<int>(sysconf(_SC_NPROCESSORS_CONF)); }

void GuestTest::SetOnline(int cpu, bool online) {
  std::ofstream file(fmt::format("/sys/devices/system/cpu/cpu{}/online", cpu));
  ASSERT_TRUE(file << online << std::flush) << "CPU " << cpu;
}

DecodedPaths GuestTest::ExpectWholeCapture(std::size_t steps) {
  DecodedPaths decoded = DecodeByUs();
  EXPECT_TRUE(IsWholePath(decoded.by_cpu, TruePaths()));
  EXPECT_EQ(CountSteps(decoded.by_cpu), steps);
  return decoded;
}

std::vector<std::string> GuestTest::LinesWith(const std::string& text, std::string_view part) {
  std::vector<std::string> lines = Lines(text);
  std::erase_if(lines, [&](const std::string& line) { return line.find(part) == line.npos; });
  return lines;
}

}  // namespace auxreel::test
