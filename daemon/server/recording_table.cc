#include "daemon/server/recording_table.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/units.h"
#include "daemon/log.h"
#include "daemon/subscribers/stream_end.h"

namespace auxreel {
namespace {

constexpr std::chrono::seconds kFirstRetry{1};
constexpr std::chrono::seconds kLongestRetry{60};

bool IsOver(const Outbox& outbox) { return outbox.closed() || outbox.abandoned(); }

bool HasListener(const RecordingState& run) {
  return std::ranges::any_of(run.subscribers,
                             [](const Subscription& each) { return !each.outbox->asked_to_end(); });
}

bool HasFailed(const Entry& entry) {
  if (!entry.run) return !entry.refusal.empty();
  return entry.run->ending && entry.run->ending->outcome == Ending::Outcome::kFailed;
}

Account AccountOf(const Entry& entry, const LiveSettings& settings) {
  using enum Account::Rank;
  if (entry.origin == Origin::kConfig) return {kConfig};
  return {settings.client ? kMember : kAdmin, entry.ownership.owner.value_or(0)};
}

Failure NoSubscription(const std::string& name, const std::string& reason) {
  return Refuse(Refusal::kNotRunning, "'{}' is not running: {}\nSee 'auxreel status'.", name,
                reason.empty() ? "it has ended." : reason);
}

Failure NoSnapshot(const std::string& name) {
  return Refuse(Refusal::kNotRunning, "'{}' is not running.\nSee 'auxreel status'.", name);
}

}  // namespace

std::string Entry::Reason() const {
  if (!run) return refusal;
  return run->ending ? run->ending->reason : run->counts.problem;
}

void RecordingTable::Configure(const Config& config) {
  std::erase_if(entries_, [&](Entry& entry) {
    const auto now =
        std::ranges::find(config.recordings, entry.config.name, &RecordingConfig::name);
    const bool listed = now != config.recordings.end();
    const bool configured = entry.origin == Origin::kConfig;
    if (configured ? listed && now->fingerprint == entry.config.fingerprint : !listed) return false;
    const char* why = !configured ? "the config now has a recording of this name."
                      : listed    ? "its config has changed."
                                  : "it was taken out of the config.";
    if (entry.run) StopRun(*entry.run, {.reason = why});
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

Entry* RecordingTable::Find(const std::string& name) {
  const auto entry =
      std::ranges::find_if(entries_, [&](const Entry& each) { return each.config.name == name; });
  return entry != entries_.end() ? &*entry : nullptr;
}

Result<const Entry*> RecordingTable::Add(Entry entry, LiveSettings settings,
                                         std::optional<Subscription> first) {
  AUXREEL_TRY(Launch(entry, std::move(settings), std::move(first)));
  // What has ended stays in the status until its owner starts another.
  std::erase_if(entries_, [&](const Entry& old) {
    const bool owners = old.origin == entry.origin && old.ownership.owner == entry.ownership.owner;
    return !old.active() && (owners || old.config.name == entry.config.name);
  });
  return &entries_.emplace_back(std::move(entry));
}

Result<> RecordingTable::Launch(Entry& entry, LiveSettings settings,
                                std::optional<Subscription> first) {
  entry.stopped = false;
  entry.retry_at.reset();
  entry.launched_at = executor_.Now();
  RecordingState run{.id = ++last_id_,
                     .name = entry.config.name,
                     .folder = entry.config.folder(),
                     .account = AccountOf(entry, settings)};
  if (auto placed = Place(run, entry.config, std::move(settings)); !placed) {
    entry.run.reset();
    entry.refusal = placed.error().message;
    LogFor(run.user(), LogLevel::kWarning, "{}: failed: {}", run.name, entry.refusal);
    return placed;
  }
  if (first) run.subscribers.push_back(*first);
  executor_.Send(run.source, {run.id, message::Start{entry.config, std::move(first), run.account}});
  entry.refusal.clear();
  entry.run = std::make_shared<RecordingState>(std::move(run));
  runs_.emplace(entry.run->id, entry.run);
  OpenWhatIsReady();
  return {};
}

void RecordingTable::OpenWhatIsReady() {
  std::set<std::string_view> folders;  // Of earlier runs: two must not write one at once.
  for (const auto& [id, run] : runs_) {
    const bool folder_is_free = run->folder.empty() || folders.insert(run->folder).second;
    if (folder_is_free && run->awaited.empty() && !std::exchange(run->opened, true)) {
      executor_.Send(run->source, {id, message::Open{}});
      auto& heard_at = sources_.at(run->source).heard_at;
      if (!heard_at) heard_at = executor_.Now();
    }
  }
}

Result<> RecordingTable::Place(RecordingState& run, const RecordingConfig& config,
                               LiveSettings settings) {
  const auto member = settings.client ? std::optional(settings.client->uid) : std::nullopt;
  SourceState source{
      .first_name = config.name, .claim = ClaimOf(config, member), .user = run.user()};
  if (source.claim) {
    AUXREEL_TRY(CheckKernelCode(*source.claim));
    std::vector<message::Id> ids;
    std::vector<PtHolder> holders;
    for (const auto& [id, other] : sources_) {
      if (other.claim) holders.push_back(HolderOf(ids.emplace_back(id)));
    }
    AUXREEL_ASSIGN(const PtVerdict verdict, Arbitrate(*source.claim, run.configured(), holders));
    if (verdict.share) {
      run.source = ids[*verdict.share];
      return {};
    }
    const Ending displaced{
        Ending::Outcome::kFailed,
        fmt::format("displaced: the configured recording '{}' needs Intel PT.", config.name)};
    for (const std::size_t index : verdict.displace) {
      for (const auto& other : RunsOn(ids[index])) StopRun(*other, displaced);
    }
    for (const std::size_t index : verdict.await) run.awaited.insert(ids[index]);
  }
  run.source = run.id;
  AUXREEL_TRY(executor_.Spawn(run.source, config, std::move(settings)));
  sources_.emplace(run.source, std::move(source));
  return {};
}

Result<> RecordingTable::Subscribe(Entry& entry, Subscription subscription) {
  if (entry.active()) {
    entry.run->subscribers.push_back(subscription);
    executor_.Send(entry.run->source, {entry.run->id, message::Subscribe{std::move(subscription)}});
    return {};
  }
  if (entry.config.on_subscribe && !entry.stopped)
    return Launch(entry, {}, std::move(subscription));
  return NoSubscription(entry.config.name, entry.Reason());
}

Result<> RecordingTable::Snapshot(const Entry& entry, std::shared_ptr<Outbox> outbox) {
  if (!entry.active() || !entry.run->begun) return NoSnapshot(entry.config.name);
  entry.run->snapshots.push_back(outbox);
  executor_.Send(entry.run->source, {entry.run->id, message::Snapshot{std::move(outbox)}});
  return {};
}

void RecordingTable::StopRun(RecordingState& run, const Ending& ending) {
  if (run.ending || std::exchange(run.stopping, true)) return;
  executor_.Send(run.source, {run.id, message::Stop{ending}});
}

void RecordingTable::Stop(Entry& entry, const Ending& ending) {
  if (entry.run) StopRun(*entry.run, ending);
  entry.stopped = true;
  entry.retry_at.reset();
  if (entry.origin != Origin::kConfig) {
    entries_.remove_if([&](const Entry& each) { return &each == &entry; });
  }
}

void RecordingTable::StopAll(const Ending& ending) {
  entries_.clear();
  for (const auto& [id, run] : runs_) StopRun(*run, ending);
}

void RecordingTable::StopLeastImportant(const Ending& ending) {
  std::map<uid_t, std::int64_t> memory;
  for (const auto& [id, run] : runs_) {
    if (run->account.member())
      memory[run->account.uid] += static_cast<std::int64_t>(run->counts.memory);
  }
  const auto worth = [&](const Entry& entry) {
    const Account account = entry.run ? entry.run->account : Account();
    return std::tuple(!entry.active(), -static_cast<int>(account.rank),
                      account.member() ? -memory[account.uid] : 0,
                      -entry.launched_at.time_since_epoch());
  };
  const auto least = std::ranges::min_element(entries_, {}, worth);
  if (least != entries_.end() && least->active()) StopRun(*least->run, ending);
}

void RecordingTable::Receive(message::ToServer message) {
  auto& body = message.body;
  if (std::holds_alternative<message::SourceClosed>(body)) return OnClosed(message.id);
  if (std::holds_alternative<message::SourceEnded>(body)) {
    if (const auto source = sources_.find(message.id); source != sources_.end()) {
      source->second.ended = true;
      source->second.heard_at = executor_.Now();
    }
    return;
  }
  const auto found = runs_.find(message.id);
  if (found == runs_.end()) return;  // It has been given up.
  const std::shared_ptr<RecordingState> run = found->second;
  sources_.at(run->source).heard_at = executor_.Now();
  if (auto* counts = std::get_if<message::Counts>(&body)) {
    run->stopping |= counts->stopping;
    run->counts = std::move(*counts);
  } else if (auto* begun = std::get_if<message::Begun>(&body)) {
    LogFor(run->user(), LogLevel::kInfo, "{}: started", run->name);
    run->begun = std::move(*begun);
  } else if (const auto* notice = std::get_if<message::Notice>(&body)) {
    LogFor(run->user(), notice->error ? LogLevel::kError : LogLevel::kInfo, "{}: {}", run->name,
           notice->text);
  } else {
    OnEnded(*run, std::get<message::Ended>(body).ending);
  }
}

void RecordingTable::RetireSubscribers(RecordingState& run) {
  std::erase_if(run.subscribers, [&](const Subscription& each) {
    if (!IsOver(*each.outbox)) return false;
    const bool guest = each.member && run.account != Account{Account::Rank::kMember, each.uid};
    if (guest && !each.outbox->abandoned()) {
      leftovers_.push_back({each.uid, each.outbox, each.outbox->bytes()});
    }
    return true;
  });
}

void RecordingTable::OnEnded(RecordingState& run, const Ending& ending) {
  const bool failed = ending.outcome != Ending::Outcome::kDone;
  LogFor(run.user(), failed ? LogLevel::kWarning : LogLevel::kInfo, "{}: {}{}{}", run.name,
         failed ? "failed" : "ended", ending.reason.empty() ? "" : ": ", ending.reason);
  run.ending = ending;
  RetireSubscribers(run);
  runs_.erase(run.id);
  OpenWhatIsReady();

  // A client that is still waiting came too late for this run, and fares as if it came now. But it
  // was let in to this entry only, and not to another that has since taken the name.
  Entry* entry = Find(run.name);
  if (entry != nullptr && entry->run.get() != &run) entry = nullptr;
  for (const Subscription& late : std::exchange(run.subscribers, {})) {
    if (IsOver(*late.outbox)) continue;
    const Result<> joined =
        entry != nullptr ? Subscribe(*entry, late) : NoSubscription(run.name, ending.reason);
    if (!joined) late.outbox->ReplyAndClose(Failure(joined.error()));
  }
  for (const auto& outbox : std::exchange(run.snapshots, {})) {
    if (!IsOver(*outbox)) outbox->ReplyAndClose(NoSnapshot(run.name));
  }
}

void RecordingTable::OnClosed(message::Id source) {
  executor_.Reap(source);
  if (stuck_.erase(source) == 0) Forget(source, Ending::Of(message::SharedSourceEnded().value()));
}

void RecordingTable::Forget(message::Id source, const Ending& ending) {
  sources_.erase(source);
  for (const auto& [id, run] : runs_) {
    run->awaited.erase(source);
    run->opened |= run->source == source;  // There is nobody left to tell.
  }
  for (const auto& late : RunsOn(source)) OnEnded(*late, ending);
  OpenWhatIsReady();
}

void RecordingTable::GiveUpOnSilent(std::chrono::nanoseconds limit) {
  std::vector<std::pair<message::Id, std::chrono::nanoseconds>> silent;
  for (const auto& [id, source] : sources_) {
    const std::chrono::nanoseconds allowed = IsEnding(id) ? limit / 3 : limit;
    if (source.heard_at && *source.heard_at + allowed < executor_.Now()) {
      silent.emplace_back(id, allowed);
    }
  }
  for (const auto& [id, silence] : silent) GiveUp(id, silence);
}

void RecordingTable::GiveUp(message::Id source, std::chrono::nanoseconds silence) {
  const Ending ending{Ending::Outcome::kFailed,
                      fmt::format("it has made no progress for {}, and was given up.\n"
                                  "A file system that does not answer can do that.",
                                  FormatDuration(silence))};
  executor_.Abandon(source);
  stuck_.emplace(source, sources_.at(source).user);
  LossLedger losses;
  losses.Count(kLostWithWorker);
  for (const auto& run : RunsOn(source)) {
    for (const Subscription& each : run->subscribers) {
      EndInWorkersPlace(each, run->name, ending, losses);
    }
  }
  Forget(source, ending);
}

std::size_t RecordingTable::CountOf(uid_t user) const {
  return std::ranges::count_if(runs_, [&](const auto& run) { return run.second->user() == user; }) +
         std::ranges::count_if(stuck_, [&](const auto& source) { return source.second == user; });
}

void RecordingTable::Review() {
  std::erase_if(leftovers_, [](const Leftover& each) { return each.outbox->abandoned(); });
  for (const auto& [id, run] : runs_) {
    RetireSubscribers(*run);
    std::erase_if(run->snapshots, [](const auto& outbox) { return IsOver(*outbox); });
  }
  const Clock::time_point now = executor_.Now();
  for (Entry& entry : entries_) {
    if (entry.origin == Origin::kPrivate || entry.config.on_subscribe) {
      if (entry.active() && !HasListener(*entry.run)) StopRun(*entry.run, {});
    } else if (entry.origin == Origin::kConfig && !entry.stopped && HasFailed(entry)) {
      if (!entry.retry_at) {
        if (now - entry.launched_at > kLongestRetry) entry.failures = 0;
        const auto delay = kFirstRetry * (1 << std::min(entry.failures++, 6U));
        entry.retry_at = now + std::min(delay, kLongestRetry);
      }
      if (now >= *entry.retry_at) std::ignore = Launch(entry);
    }
  }
  std::erase_if(entries_, [](const Entry& entry) {
    return entry.origin == Origin::kPrivate && entry.run->ending;
  });
}

std::vector<std::shared_ptr<RecordingState>> RecordingTable::RunsOn(message::Id source) const {
  std::vector<std::shared_ptr<RecordingState>> runs;
  for (const auto& [id, run] : runs_) {
    if (run->source == source) runs.push_back(run);
  }
  return runs;
}

bool RecordingTable::IsEnding(message::Id source) const {
  return sources_.at(source).ended ||
         std::ranges::all_of(RunsOn(source), &RecordingState::stopping);
}

PtHolder RecordingTable::HolderOf(message::Id source) const {
  const SourceState& state = sources_.at(source);
  PtHolder holder{*state.claim, state.first_name, false, IsEnding(source)};
  for (const auto& run : RunsOn(source)) {
    if (holder.configured || run->stopping) continue;
    holder.name = run->name;
    holder.configured = run->configured();
  }
  return holder;
}

std::vector<std::string> RecordingTable::SharersOf(const RecordingState& run) const {
  std::vector<std::string> names;
  for (const auto& other : RunsOn(run.source)) {
    if (!run.ending && other->id != run.id) names.push_back(other->name);
  }
  return names;
}

}  // namespace auxreel
