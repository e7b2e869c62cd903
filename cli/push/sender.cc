#include "cli/push/sender.h"

#include <algorithm>
#include <utility>

#include "base/units.h"
#include "cli/command.h"

namespace auxreel {
namespace {

using std::chrono::nanoseconds;

constexpr nanoseconds kFirstBackoff = std::chrono::milliseconds(500);
constexpr nanoseconds kLongestBackoff = std::chrono::seconds(30);
constexpr std::chrono::seconds kLongestRetryAfter = std::chrono::hours(1);

}  // namespace

void ProfileSender::Stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  woken_.notify_all();
}

bool ProfileSender::Wait(nanoseconds time) {
  std::unique_lock lock(mutex_);
  return !woken_.wait_for(lock, time, [&] { return stopped_; });
}

Result<bool> ProfileSender::Deliver(const HttpRequest& request, const std::string& what) {
  using enum PushVerdict::Kind;
  const auto start = std::chrono::steady_clock::now();
  std::optional<long> last_status;
  for (nanoseconds backoff = kFirstBackoff;; backoff = std::min(2 * backoff, kLongestBackoff)) {
    AUXREEL_ASSIGN(const HttpReply reply, http_.Post(request));
    const PushVerdict verdict = protocol_.judge(reply);
    std::string answer = http_.address();
    answer += reply.status == 0 ? " did not answer" : fmt::format(" answered {}", reply.status);
    if (!verdict.message.empty()) answer += ": " + http_.Quote(verdict.message);

    if (verdict.kind == kStop) return Fail("{}.\n{}.", answer, verdict.remedy);
    if (verdict.kind == kRejected) Notice(fmt::format("{} is rejected for good. {}", what, answer));
    if (verdict.kind == kTaken && (!verdict.message.empty() || last_status)) Notice(answer);
    if (verdict.kind != kRetry) return verdict.kind == kTaken;

    // The jitter keeps a fleet from coming back at the same moment.
    const nanoseconds jittered(
        std::uniform_int_distribution(backoff.count() / 2, backoff.count())(jitter_));
    const nanoseconds wait =
        std::max<nanoseconds>(jittered, std::min(reply.retry_after, kLongestRetryAfter));
    if (settings_.retry_for &&
        std::chrono::steady_clock::now() - start + wait > *settings_.retry_for) {
      return Fail("{}.\nCheck --to, or wait for longer with --retry-for.", answer);
    }
    // One line for an outage, and one more when its kind changes.
    if (std::exchange(last_status, reply.status) != reply.status) {
      Notice(fmt::format("{}. Trying again in {}, and then less often.", answer,
                         FormatDuration(wait)));
    }
    if (!Wait(wait)) return Fail("stopped before {} was sent.", what);
  }
}

Result<> ProfileSender::Send(StackProfile profile) {
  // Together they may be too many for the store, which would then reject every profile.
  for (const auto& [key, value] : std::exchange(profile.labels, settings_.labels)) {
    if (profile.labels.contains(key)) continue;
    if (const Result<> added = AddLabel(fmt::format("{}={}", key, value), profile.labels); !added) {
      return WithContext(added.error(), "--label and the profile's own labels");
    }
  }
  const std::string what =
      "the profile of " + FormatDates(profile.coverage.dates.value_or(DateSpan()));
  std::size_t requests = 0;
  bool whole = true;
  const auto deliver = [&](const HttpRequest& request) -> Result<> {
    AUXREEL_ASSIGN(const bool taken, Deliver(request, what));
    ++requests;
    whole &= taken;
    return {};
  };
  AUXREEL_ASSIGN(const std::size_t cut,
                 ForEachRequest(profile, protocol_, settings_.service, deliver));
  if (cut > 0) {
    Notice(fmt::format("in {}, {} lost the callers beyond {} frames.", what, Counted(cut, "stack"),
                       FormatCount(kMaxPushedFrames)));
  }
  if (requests > 0) ++(whole ? sent_ : rejected_);
  return {};
}

}  // namespace auxreel
