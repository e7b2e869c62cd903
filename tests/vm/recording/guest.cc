#include "tests/vm/recording/guest.h"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "base/file.h"
#include "base/text.h"
#include "kernel-iface/pmu/sysfs.h"
#include "proto/perfdata/replay.h"

namespace auxreel::test {

void GuestTest::SetUp() {
  // These tests change sysctls and take CPUs offline.
  ASSERT_TRUE(std::filesystem::exists("/dev/standin_pt")) << "run this through tests/vm/guest.py";
  std::filesystem::permissions(dir_.path(), std::filesystem::perms::all);
  std::filesystem::current_path(dir_.path());
}

void GuestTest::TearDown() { std::filesystem::current_path("/"); }

std::string GuestTest::Run(const std::string& command) { return Must(command).out; }

void GuestTest::Touch(const std::string& file) { const std::ofstream made(file); }

void GuestTest::Await(const std::string& file) {
  if (!WaitUntil([&] { return std::filesystem::exists(file); }))
    throw std::runtime_error("no file " + file);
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

std::vector<LoggedRound> GuestTest::Logged(const std::string& log) {
  std::vector<LoggedRound> rounds;
  std::ifstream lines(log);
  std::string hex;
  for (LoggedRound round; lines >> round.tid >> round.cpu >> round.loops >> hex; round = {}) {
    for (std::size_t at = 0; at < hex.size(); at += 2) {
      round.bytes += static_cast<char>(ParseUnsigned(hex.substr(at, 2), 16).value());
    }
    rounds.push_back(round);
  }
  // A round that was cut short ahead of its TSC stays after the one before it.
  std::map<std::pair<std::uint64_t, std::size_t>, LoggedRound> by_time;
  std::uint64_t tsc = 0;
  for (const LoggedRound& round : rounds) {
    if (round.bytes.size() >= 24) tsc = Load<std::uint64_t>(round.bytes.data() + 16) >> 8;
    by_time.emplace(std::pair(tsc, by_time.size()), round);
  }
  std::ranges::transform(by_time, rounds.begin(), [](const auto& entry) { return entry.second; });
  return rounds;
}

void GuestTest::AwaitRounds(std::size_t count) {
  if (!WaitUntil([&] { return Logged().size() >= count; }))
    throw std::runtime_error("the workload is not traced");
}

Streams GuestTest::StreamsOf(const std::vector<LoggedRound>& rounds, bool per_thread) {
  Streams streams;
  for (const LoggedRound& round : rounds)
    streams[per_thread ? round.tid : round.cpu] += round.bytes;
  return streams;
}

Streams GuestTest::StreamsIn(const std::string& file) {
  Streams streams;
  const auto replay = ReplaySource::Open(file).value();
  while (const auto batch = replay->Next().value()) {
    for (const AuxChunk& chunk : batch->trace) {
      streams[chunk.cpu >= 0 ? chunk.cpu : chunk.tid] += AsText(chunk.bytes.ReadAll().value());
    }
  }
  return streams;
}

Paths GuestTest::PathsOf(const std::vector<LoggedRound>& rounds) {
  Paths paths;
  for (const LoggedRound& round : rounds) {
    std::vector<std::string>& path = paths[round.tid];
    path.emplace_back("[unknown] round_start+0x0");
    for (unsigned loop = 0; loop < round.loops; ++loop) {
      if (loop > 0) path.emplace_back("round_start+0x7 round_start+0x0");
      path.emplace_back("round_start+0x0 round_leaf+0x0");
      path.emplace_back("round_leaf+0x0 round_start+0x5");
    }
    path.emplace_back("round_start+0x9 [unknown]");
  }
  return paths;
}

Paths GuestTest::PathsByPerf(const std::string& file) {
  Paths paths;
  for (const std::string& line :
       Lines(Run("perf script --itrace=be -F hw:tid,event,ip,addr,sym,symoff -i " + file))) {
    // TID branches:u: ADDRESS SYMBOL => ADDRESS SYMBOL
    const auto words = Split(line, ' ');
    if (words.size() == 7 && words[1].starts_with("branches")) {
      paths[std::stoi(std::string(words[0]))].push_back(fmt::format("{} {}", words[3], words[6]));
    } else if (line.find("error") != line.npos) {
      paths[0].push_back(line);
    }
  }
  return paths;
}

Paths GuestTest::PathsByUs(const std::string& file) {
  Run("auxreel decode --itrace=be --format perf -o decoded.data " + file);
  return PathsByPerf("decoded.data");
}

void GuestTest::ExpectCaptureMatchesLog(bool per_thread) {
  const std::vector<LoggedRound> rounds = Logged();
  ASSERT_FALSE(rounds.empty());
  EXPECT_EQ(StreamsIn(), StreamsOf(rounds, per_thread));
  EXPECT_EQ(PathsByPerf(), PathsOf(rounds));
  EXPECT_EQ(PathsByUs(), PathsOf(rounds));
}

std::vector<std::string> GuestTest::LinesWith(const std::string& text, std::string_view part) {
  std::vector<std::string> lines = Lines(text);
  std::erase_if(lines, [&](const std::string& line) { return line.find(part) == line.npos; });
  return lines;
}

}  // namespace auxreel::test
