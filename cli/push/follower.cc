#include "cli/push/follower.h"

#include <algorithm>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "decoder/output/profiles/pprof.h"
#include "recorder/history/profile_name.h"

namespace auxreel {
namespace {

using std::chrono::nanoseconds;

// The daemon lists a folder for each question, so it is asked about once for each new file.
constexpr nanoseconds kShortestPoll = std::chrono::milliseconds(100);
constexpr nanoseconds kLongestPoll = std::chrono::seconds(10);
constexpr nanoseconds kUsualPoll = std::chrono::seconds(1);

}  // namespace

void HistoryFollower::Miss(std::uint64_t count, std::string_view why) {
  missed_ += count;
  Notice(fmt::format("{} of '{}' cannot be sent: {}", Counted(count, "profile"),
                     settings_.recording, why));
}

// The serial numbers show what is gone between the last profile and the next.
void HistoryFollower::CountRemoved(const InputFile& next) {
  const auto last = ProfileName::Parse(FileName(bookmark_.file()));
  const auto name = ProfileName::Parse(FileName(next.name));
  if (last && name && name->serial > last->serial + 1 && last->dates.end >= since()) {
    Miss(name->serial - last->serial - 1, "the daemon has removed them, or could not write them.");
  }
}

void HistoryFollower::PassOver(const InputFile& file) {
  if (file.dates->start < since()) return;  // It only reaches into the time that is asked for.
  ++missed_;
  if (std::exchange(passing_over_, true)) return;
  Notice(
      fmt::format("passing over the profiles from {} on that are older than {}. If the store "
                  "takes older ones, raise --max-age.",
                  FormatDate(file.dates->start), FormatDuration(*settings_.max_age)));
}

Result<> HistoryFollower::Send(const InputFile& file, const LocalFile& local) {
  passing_over_ = false;
  Result<StackProfile> profile = ReadFile(local.path, kMaxPprofBytes).and_then(ReadPprof);
  if (profile) return sender_.Send(*std::move(profile));
  Miss(1, fmt::format("{}: {}", file.name, profile.error().message));
  return {};
}

Result<> HistoryFollower::Take(const InputFile& file) {
  answered_ = true;
  if (!sender_.Wait({})) return Fail("stopped.");
  if (settings_.max_age && DateNow() - file.dates->start > *settings_.max_age) {
    CountRemoved(file);
    PassOver(file);
  } else {
    AUXREEL_ASSIGN(const std::optional<LocalFile> local, OpenInputFile(file, daemon_));
    if (!local) return {};  // It is counted with the next.
    CountRemoved(file);
    sending_ = Send(file, *local);
  }
  if (sending_) sending_ = bookmark_.MoveTo(file.name);
  return sending_;
}

// Gives the daemon's last reply.
Result<Value> HistoryFollower::SendNewFiles() {
  const KeptListing listing{"profiles", {since(), kAllTime.end}, bookmark_.file()};
  return ForEachKeptFile(daemon_, settings_.recording, listing,
                         [this](const InputFile& file) { return Take(file); });
}

Result<> HistoryFollower::Run() {
  bool away = false;
  nanoseconds poll{};
  do {
    const Result<Value> reply = SendNewFiles();
    if (!sender_.Wait({})) break;
    if (!reply) {
      const bool denied = RefusalOf(reply.error()) == Refusal::kPermissionDenied;
      if (!sending_ || denied || !answered_ || settings_.once) return Failure(reply.error());
      if (!std::exchange(away, true)) Notice("waiting for the daemon: " + reply.error().message);
      poll = kUsualPoll;
      continue;
    }
    const Value& interval = (*reply)["interval_ns"];
    if (!answered_ && interval.null() && !settings_.once) {
      return Fail(
          "'{}' keeps no profiles.\nGive it profile = \"10s\" in the config, or start it with "
          "--profile.",
          settings_.recording);
    }
    answered_ = true;
    away = false;
    poll = std::clamp(nanoseconds(interval.number(kUsualPoll.count())) / 2, kShortestPoll,
                      kLongestPoll);
  } while (!settings_.once && sender_.Wait(poll));
  return {};
}

}  // namespace auxreel
