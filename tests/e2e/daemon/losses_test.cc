// One recording has one count of loss, wherever it is printed.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "base/units.h"
#include "proto/event/loss_ledger.h"
#include "tests/e2e/daemon/clients.h"

namespace auxreel::test {
namespace {

using ::testing::HasSubstr;

// A pipe stage that keeps the losses of the object at `path`, without zeros and with sorted keys.
std::string LossesAt(std::string_view path) {
  std::string keys;
  for (const LossCount& count : kLossCounts) keys += fmt::format("{}, ", count.key);
  return fmt::format(" | jq -cS '{} | {{{}gaps}} + .gaps | del(.gaps) | map_values(select(. > 0))'",
                     path, keys);
}

// What follows the totals in a closing summary.
std::string LossesIn(const std::string& err) { return err.substr(err.rfind("; ")); }

TEST(Losses, AnOverloadedRecordingHasTheSameFiguresEverywhere) {
  const TempDir dir;
  Gate gate(dir);
  const Daemon daemon(
      dir, "max_decode_cpu = '0.001%'\n" + EmulatedTicks(200'000, "start = 'on-subscribe'"));
  Process client(daemon.Here("auxreel stream ticks --format perf -o ticks.data"));
  ASSERT_TRUE(daemon.HasSubscribers("ticks", 1));
  for (int i = 0; i < 3; ++i) gate.Open();
  ASSERT_TRUE(WaitUntil([&] { return daemon.StatusOf("ticks")["gaps"]["overload"].number() > 0; }));
  gate.Close();
  Outcome streamed = client.Wait();
  ASSERT_EQ(streamed.status, 0) << streamed.err;
  ASSERT_TRUE(daemon.Reaches("ticks", "waiting"));

  const Outcome status = daemon.Run("auxreel status --format json" + LossesAt(".recordings[0]"));
  const Outcome ended =
      daemon.Run("auxreel decode ticks.data --format jsonl | tail -n 1" + LossesAt(".losses"));
  const Outcome viewed =
      daemon.Run("auxreel report ticks.data --format json" + LossesAt(".coverage"));
  ASSERT_THAT(status.out, HasSubstr(R"("dropped_trace_bytes":)")) << status.err;
  EXPECT_EQ(ended.out, status.out) << ended.err;
  EXPECT_EQ(viewed.out, status.out) << viewed.err;

  EXPECT_EQ(LossesIn(ended.err), LossesIn(streamed.err));
  const Value item = daemon.StatusOf("ticks");
  EXPECT_THAT(streamed.err,
              HasSubstr(fmt::format(" {} of trace dropped",
                                    FormatSize(item["dropped_trace_bytes"].number()))));
  std::erase(streamed.err, ',');  // Of thousands.
  EXPECT_THAT(streamed.err,
              HasSubstr(fmt::format(" {} overload gap", item["gaps"]["overload"].number())));
}

TEST(Losses, ARotatingFileKeepsThoseThatLeaveNoRecord) {
  const TempDir dir;
  const Daemon daemon(
      dir,
      fmt::format("[recording.t]\nemulate = ['{}', '200']\nitrace = 'i1000ig1'\nmax_disk = '1G'",
                  Ticker()));
  ASSERT_TRUE(daemon.Reaches("t", "ended"));

  const Outcome status = daemon.Run("auxreel status --format json" + LossesAt(".recordings[0]"));
  const Outcome ended =
      daemon.Run("auxreel decode state/t/* --format jsonl | tail -n 1" + LossesAt(".losses"));
  ASSERT_THAT(status.out, HasSubstr(R"("cut_stacks":)")) << status.err;
  EXPECT_EQ(ended.out, status.out) << ended.err;
}

}  // namespace
}  // namespace auxreel::test
