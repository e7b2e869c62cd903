#include "cli/push/follower.h"

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "decoder/output/profiles/pprof.h"
#include "recorder/history/profile_name.h"

namespace auxreel {
namespace {

using std::chrono::nanoseconds;

// The first start sends this much of the past.
constexpr std::chrono::hours kFirstReach{1};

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

Result<> HistoryFollower::Send(const InputFile& file) {
  if (!sender_.Wait({})) return Fail("stopped.");
  const bool too_old = settings_.max_age && DateNow() - file.dates->start > *settings_.max_age;
  std::optional<LocalFile> local;
  if (!too_old) {
    AUXREEL_ASSIGN(local, OpenInputFile(file, daemon_));
    if (!local) return {};  // The next one's serial number shows it.
  }
  own_failure_ = true;
  const auto previous = ProfileName::Parse(FileName(bookmark_.file()));
  const auto name = ProfileName::Parse(FileName(file.name));
  if (previous && name && name->serial > previous->serial + 1 &&
      previous->dates.end >= settings_.since.value_or(Date())) {
    Miss(name->serial - previous->serial - 1,
         "the daemon has removed them, or could not write them.");
  }
  if (too_old) {
    ++missed_;
    if (!too_old_) {
      Notice(
          fmt::format("passing over the profiles from {} on that are older than {}. If the store "
                      "takes older ones, raise --max-age.",
                      FormatDate(file.dates->start), FormatDuration(*settings_.max_age)));
    }
  } else if (auto profile = ReadFile(local->path, kMaxPprofBytes).and_then(ReadPprof)) {
    AUXREEL_TRY(sender_.Send(*std::move(profile)));
  } else {
    Miss(1, fmt::format("{}: {}", file.name, profile.error().message));
  }
  too_old_ = too_old;
  AUXREEL_TRY(bookmark_.MoveTo(file.name));
  own_failure_ = false;
  return {};
}

Result<> HistoryFollower::Run() {
  KeptListing listing{.kind = "profiles"};
  listing.dates.start =
      settings_.since.value_or(bookmark_.file().empty() ? DateNow() - kFirstReach : Date());
  bool answered = false;
  bool away = false;
  nanoseconds poll{};
  do {
    listing.after = bookmark_.file();
    const Result<Value> reply =
        ForEachKeptFile(daemon_, settings_.recording, listing, [&](const InputFile& file) {
          answered = true;
          return Send(file);
        });
    if (!sender_.Wait({})) break;
    if (!reply) {
      const bool denied = RefusalOf(reply.error()) == Refusal::kPermissionDenied;
      if (own_failure_ || denied || !answered || settings_.once) return Failure(reply.error());
      if (!std::exchange(away, true)) Notice("waiting for the daemon: " + reply.error().message);
      poll = kUsualPoll;
      continue;
    }
    const Value& interval = (*reply)["interval_ns"];
    if (!answered && interval.null() && !settings_.once) {
      return Fail(
          "'{}' keeps no profiles.\nGive it profile = \"10s\" in the config, or start it with "
          "--profile.",
          settings_.recording);
    }
    answered = true;
    away = false;
    poll = std::clamp(nanoseconds(interval.number(kUsualPoll.count())) / 2, kShortestPoll,
                      kLongestPoll);
  } while (!settings_.once && sender_.Wait(poll));
  return {};
}

}  // namespace auxreel
