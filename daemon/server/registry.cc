#include "daemon/server/registry.h"

#include <algorithm>

#include "daemon/log.h"

namespace auxreel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kFirstRetry{1};
constexpr std::chrono::seconds kLongestRetry{60};

bool HasListener(Recording& recording) {
  return std::ranges::any_of(recording.audience().Subscribers(), [](const auto& subscriber) {
    return !subscriber->outbox->asked_to_end();
  });
}

bool HasFailed(const Entry& entry) {
  if (!entry.run) return !entry.refusal.empty();
  const auto ending = entry.run->Status().ending;
  return ending && ending->outcome == Ending::Outcome::kFailed;
}

}  // namespace

std::vector<gid_t> FindGroups(const std::vector<std::string>& names) {
  std::vector<gid_t> groups;
  for (const std::string& name : names) {
    if (const auto group = FindGroup(name)) groups.push_back(*group);
  }
  return groups;
}

bool Entry::active() const {
  if (!run) return false;
  const RecordingStatus status = run->Status();
  return !status.ending && !status.stopping;
}

void Registry::Configure(const Config& config) {
  std::erase_if(entries_, [&](Entry& entry) {
    const auto now =
        std::ranges::find(config.recordings, entry.config.name, &RecordingConfig::name);
    const bool listed = now != config.recordings.end();
    const bool configured = entry.origin == Origin::kConfig;
    if (configured ? listed && now->fingerprint == entry.config.fingerprint : !listed) return false;
    const char* why = !configured ? "the config now has a recording of this name."
                      : listed    ? "its config has changed."
                                  : "it was taken out of the config.";
    if (entry.run) launcher_.Stop(*entry.run, {.reason = why});
    return true;
  });
  for (const RecordingConfig& recording : config.recordings) {
    Entry* entry = Find(recording.name);
    if (entry == nullptr) {
      entry = &entries_.emplace_back(Entry{.config = recording});
      if (!recording.on_subscribe) std::ignore = Launch(*entry);
    }
    entry->ownership.subscribers = FindGroups(recording.allow);
  }
}

Entry* Registry::Find(const std::string& name) {
  const auto entry =
      std::ranges::find_if(entries_, [&](const Entry& each) { return each.config.name == name; });
  return entry != entries_.end() ? &*entry : nullptr;
}

Result<std::shared_ptr<Recording>> Registry::Add(Entry entry, LiveSettings settings,
                                                 const std::shared_ptr<Subscriber>& first) {
  AUXREEL_TRY(Launch(entry, std::move(settings), first));
  // What has ended stays in the status until its owner starts another.
  std::erase_if(entries_, [&](const Entry& old) {
    const bool owners = old.origin == entry.origin && old.ownership.owner == entry.ownership.owner;
    return !old.active() && (owners || old.config.name == entry.config.name);
  });
  return entries_.emplace_back(std::move(entry)).run;
}

Result<> Registry::Launch(Entry& entry, LiveSettings settings,
                          const std::shared_ptr<Subscriber>& first) {
  entry.stopped = false;
  entry.retry_at.reset();
  entry.launched_at = Clock::now();
  entry.run = std::make_shared<Recording>(entry.config, budget_);
  if (first) entry.run->audience().Join(first);
  auto launched = launcher_.Launch(entry.run, entry.origin == Origin::kConfig, std::move(settings));
  entry.refusal = launched ? "" : launched.error().message;
  if (!launched) {
    entry.run.reset();
    Log(LogLevel::kWarning, "{}: failed: {}", entry.config.name, entry.refusal);
  }
  return launched;
}

void Registry::Stop(Entry& entry, const Ending& ending) {
  if (entry.run) launcher_.Stop(*entry.run, ending);
  entry.stopped = true;
  entry.retry_at.reset();
  if (entry.origin != Origin::kConfig) {
    entries_.remove_if([&](const Entry& each) { return &each == &entry; });
  }
}

void Registry::StopAll(const Ending& ending) {
  for (const Entry& entry : std::exchange(entries_, {})) {
    if (entry.run) launcher_.Stop(*entry.run, ending);
  }
}

void Registry::ScheduleRetry(Entry& entry) {
  if (Clock::now() - entry.launched_at > kLongestRetry) entry.failures = 0;
  const auto delay = kFirstRetry * (1 << std::min(entry.failures++, 6U));
  entry.retry_at = Clock::now() + std::min(delay, kLongestRetry);
}

void Registry::Review() {
  launcher_.Reap();
  for (Entry& entry : entries_) {
    if (entry.origin == Origin::kPrivate || entry.config.on_subscribe) {
      if (entry.active() && !HasListener(*entry.run)) launcher_.Stop(*entry.run, {});
    } else if (entry.origin == Origin::kConfig && !entry.stopped && HasFailed(entry)) {
      if (!entry.retry_at) ScheduleRetry(entry);
      if (Clock::now() >= *entry.retry_at) std::ignore = Launch(entry);
    }
  }
  std::erase_if(entries_, [](const Entry& entry) {
    return entry.origin == Origin::kPrivate && entry.run->Status().ending;
  });
}

void Registry::StopLeastImportant(const Ending& ending) {
  const auto worth = [](const Entry& entry) {
    return std::tuple(!entry.active(), entry.origin == Origin::kConfig,
                      -entry.launched_at.time_since_epoch());
  };
  const auto least = std::ranges::min_element(entries_, {}, worth);
  if (least != entries_.end() && least->active()) launcher_.Stop(*least->run, ending);
}

}  // namespace auxreel
