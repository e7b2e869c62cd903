// BatchStream must give what the `jsonl` stream of the same recording says.
#include <csignal>

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "proto/client/batch_stream.h"
#include "tests/e2e/daemon/clients.h"
#include "tests/support/as_root.h"

namespace auxreel::test {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

std::string Describe(const auto& sample, std::string_view addr_dso, bool call, bool returns) {
  return fmt::format("{} {} {} {} {} {} {}: {:#x} {} {} => {:#x} {} {} {} {}", sample.event,
                     sample.time, sample.cpu, sample.pid, sample.tid, sample.comm, sample.period,
                     sample.ip, sample.sym, sample.dso, sample.addr, sample.addr_sym, addr_dso,
                     call, returns);
}

std::string DescribeFrame(std::uint64_t ip, std::string_view sym, std::string_view dso) {
  return fmt::format(" < {:#x} {} {}", ip, sym, dso);
}

std::string DescribeGap(GapCause cause, std::uint64_t time, std::uint64_t bytes) {
  return fmt::format("gap {} {} {}", NameOf(cause), time, bytes);
}

std::vector<std::string> FromJson(Stream stream) {
  std::vector<std::string> lines;
  while (const std::optional<Event> event = stream.Next().value()) {
    const Value& object = event->object;
    if (event->type == Event::Type::kGap) {
      lines.push_back(DescribeGap(event->cause, event->time, event->bytes));
    } else if (event->type == Event::Type::kEnd) {
      lines.push_back(fmt::format("end {}", object["samples"].number()));
    } else {
      // The perf format has flags only for branches.
      const bool branch = event->event.starts_with("branches");
      lines.push_back(Describe(*event, object["addr_dso"].text, branch && event->HasFlag("call"),
                               branch && event->HasFlag("return")));
      for (const Value& frame : object["callchain"].items) {
        lines.back() += DescribeFrame(frame["ip"].number(), frame["sym"].text, frame["dso"].text);
      }
    }
  }
  return lines;
}

std::vector<std::string> FromBatches(BatchStream batches) {
  std::vector<std::string> lines;
  while (const EventBatch* batch = batches.Next().value()) {
    for (const NamedSample& sample : batch->samples) {
      lines.push_back(Describe(sample, sample.addr_dso, sample.Has(branch_flag::kCall),
                               sample.Has(branch_flag::kReturn)));
      for (const NamedAddress& frame : sample.callchain) {
        lines.back() += DescribeFrame(frame.ip, frame.sym, frame.dso);
      }
    }
    if (const auto& gap = batch->gap) {
      lines.push_back(DescribeGap(gap->cause, gap->time.ns, gap->bytes));
    }
    if (batch->end) lines.push_back(fmt::format("end {}", batch->end->totals.samples));
  }
  return lines;
}

class Batches : public ::testing::Test {
 protected:
  // Replays the perf.data that `record` makes in both ways, and gives the events if they agree.
  std::vector<std::string> Replay(const std::string& record, std::string_view settings) {
    Must(fmt::format("cd {}; P={}; {}", dir_.path(), BuildPath("tests/programs"), record));
    const Daemon daemon(dir_, fmt::format("[recording.r]\nreplay = 'perf.data'\n{}", settings));
    const Client client(daemon.socket());
    std::vector<std::string> lines = FromBatches(BatchStream::Subscribe(client, "r").value());
    EXPECT_EQ(Difference(lines, FromJson(client.Subscribe("r").value())), "");
    return lines;
  }

  TempDir dir_;
};

TEST_F(Batches, BranchesKeepTheirNamesAcrossForksExecsAndJitCode) {
  const auto lines = Replay(
      "auxreel capture --emulate -- sh -c \"$P/ticker 3; exec $P/jitter .\" >out; "
      "read -r pid _ <out; rm /tmp/perf-$pid.map",
      "itrace = 'cre'");
  EXPECT_THAT(lines, Contains(HasSubstr(" tick /")).Times(6));
  EXPECT_THAT(lines, Contains(HasSubstr(" logged_function ")));
}

TEST_F(Batches, CodeThatIsMissingGivesGaps) {
  // Its build id is new, so perf's cache cannot hold the program that is removed.
  const auto lines = Replay(
      "echo 'int main() {}' | gcc -xc - -Wl,--build-id=uuid -o gone; "
      "auxreel capture --emulate --no-code -- ./gone; rm gone",
      "itrace = 'cre'");
  EXPECT_THAT(lines, Contains(HasSubstr("gap no-code")));
}

TEST_F(Batches, TextThatIsCopiedToOtherMemoryKeepsItsNames) {
  dir_.Write("copier.c", R"(
    #include <string.h>
    #include <sys/mman.h>
    __attribute__((section("hot"), aligned(4096))) void moved(void) {}
    __attribute__((section("hot"), aligned(4096))) void next_page(void) {}
    int main(void) {
      static char copy[4096];
      memcpy(copy, moved, sizeof copy);
      mmap(moved, sizeof copy, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
      memcpy(moved, copy, sizeof copy);
      mprotect(moved, sizeof copy, PROT_READ | PROT_EXEC);
      moved();
    })");
  const auto lines =
      Replay("gcc -o copier copier.c && auxreel capture --emulate -- ./copier", "itrace = 'cre'");
  EXPECT_THAT(lines, Contains(HasSubstr(" moved /")).Times(2));
}

TEST_F(Batches, CallChainsAreNamedAndDemangled) {
  const auto lines =
      Replay("auxreel capture --emulate -- $P/call_patterns throw", "itrace = 'i5000ig'");
  EXPECT_THAT(lines, Contains(HasSubstr("::")));
  EXPECT_THAT(lines, Contains(HasSubstr(" main /")));
}

TEST_F(Batches, AGroupReadGivesASampleForEachMember) {
  if (RanAgainAsRoot()) return;  // Under perf 6.12, an ordinary user is refused this group.
  const auto lines =
      Replay("perf record -q -N -e '{cpu-clock:u,task-clock:u}:S' -g -- $P/ticker 20000000", "");
  EXPECT_THAT(lines, Contains(HasSubstr("task-clock")));
  EXPECT_THAT(lines, Contains(HasSubstr("cpu-clock")));
}

TEST_F(Batches, ASlowClientIsToldWhatItMissedAndKeepsItsNames) {
  constexpr unsigned kTicks = 50'000;
  Gate gate(dir_);
  const Daemon daemon(dir_, "subscriber_buffer = '64K'\n" + EmulatedTicks(kTicks));
  const Value only_ticks = Value::Object().Set("symbol", Value::Text("tick"));
  auto slow = BatchStream::Subscribe(Client(daemon.socket()), "ticks", only_ticks).value();
  Process quick(daemon.Here("auxreel stream ticks --symbol tick --format perf >/dev/null"));
  ASSERT_TRUE(daemon.HasSubscribers("ticks", 2));
  gate.Open();
  ASSERT_TRUE(WaitUntil(
      [&] { return daemon.StatusOf("ticks")["stages"]["deliver"]["dropped"].number() > 0; }));

  std::uint64_t named = 0;
  std::uint64_t after_gap = 0;
  std::uint64_t missed = 0;
  std::optional<EndMarker> end;
  while (const EventBatch* batch = slow.Next().value()) {
    for (const NamedSample& sample : batch->samples) {
      named += sample.comm == "ticker" && (sample.sym == "tick") != (sample.addr_sym == "tick");
      after_gap += missed > 0;
    }
    if (batch->gap && std::exchange(missed, missed + batch->gap->count) == 0) {
      gate.Open();
      gate.Close();
    }
    if (batch->end) end = batch->end;
  }
  EXPECT_GT(after_gap, 0);
  EXPECT_EQ(named + missed, 4 * kTicks);
  ASSERT_TRUE(end);
  EXPECT_EQ(end->totals.samples, named);
  EXPECT_EQ(end->totals.dropped_samples, missed);
}

TEST_F(Batches, AnOrderlyEndHasItsReasonAndAStreamThatIsCutIsAnError) {
  const Gate gate(dir_);
  const Daemon daemon(dir_, EmulatedTicks(1));
  const Client client(daemon.socket());
  const auto read_to_end = [](BatchStream& batches) -> Result<std::string> {
    while (true) {
      AUXREEL_ASSIGN(const EventBatch* batch, batches.Next());
      if (batch->end) return batch->end->reason;
    }
  };

  auto batches = BatchStream::Subscribe(client, "ticks").value();
  ASSERT_EQ(daemon.Run("auxreel stop ticks && auxreel start ticks").status, 0);
  EXPECT_THAT(read_to_end(batches).value(), HasSubstr("stopped by"));
  EXPECT_EQ(batches.Next().value(), nullptr);

  const Value text = Value::Object().Set("format", Value::Text("text"));
  EXPECT_EQ(RefusalOf(BatchStream::Subscribe(client, "ticks", text).error()),
            Refusal::kInvalidParameter);

  batches = BatchStream::Subscribe(client, "ticks").value();
  daemon.process().Signal(SIGKILL);
  EXPECT_THAT(read_to_end(batches).error().message, HasSubstr("cut short"));
}

}  // namespace
}  // namespace auxreel::test
