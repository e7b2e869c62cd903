#include "daemon/server/service.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/escape.h"
#include "base/text.h"
#include "base/units.h"
#include "daemon/access/emulation_user.h"
#include "daemon/log.h"
#include "daemon/server/kept_files.h"
#include "daemon/server/queue_shares.h"
#include "daemon/server/requests.h"
#include "daemon/server/status.h"
#include "proto/version.h"
#include "recorder/options/arguments.h"

namespace auxreel {
namespace {

using Clock = std::chrono::steady_clock;

// How long shedding is given to bring memory back under the cap, before a recording is stopped.
constexpr std::chrono::seconds kMemoryGrace{2};

// What one member's requests may take of the server's thread, which also sends every stream.
constexpr double kRequestShare = 0.25;

// A source may be silent for this many times `worker_timeout`.
constexpr int kSourcePatience = 6;

// A tick that is later than this shows that the whole daemon was held up.
constexpr std::chrono::seconds kLateTick{2};

std::string Shown(std::string_view name) { return TerminalText(name.substr(0, 80)); }

Value Naming(const std::string& recording) {
  return Value::Object().Set("recording", Value::Text(recording));
}

}  // namespace

Service::Service(Facilities facilities)
    : budget_(facilities.budget),
      rules_(geteuid(), {}),
      inbox_(facilities.server),
      threads_(facilities),
      emulation_user_(DefaultEmulationUser().uid) {}

void Service::Configure(const Config& config) {
  if (shutting_down_) return;
  Review();
  budget_.SetLimits(config.limits);
  rules_ = Rules(geteuid(), FindGroups(config.admins));
  state_dir_ = config.state_dir;
  table_.Configure(config);
  Review();
}

Result<> Service::Admit(const Peer& peer) {
  if (peer.uid == emulation_user_ && peer.uid != geteuid()) {
    return Refuse(
        Refusal::kPermissionDenied,
        "the user of emulated commands has no rights here.\nName another in emulate_user.");
  }
  const Limits limits = budget_.limits();
  const bool admin = rules_.IsAdmin(peer);
  // Members cannot take the last places, so that an admin can always get in.
  if (clients_ >= limits.max_clients - (admin ? 0 : limits.max_clients / 8)) {
    return Refuse(
        Refusal::kLimitReached,
        "the daemon has {} clients, which is its limit.\nTry later, or raise max_clients.",
        clients_);
  }
  if (!admin && clients_by_user_[peer.uid] >= limits.max_clients_per_user) {
    return Refuse(Refusal::kLimitReached,
                  "you have {} connections, which is the limit (max_clients_per_user).\nClose one.",
                  limits.max_clients_per_user);
  }
  ++clients_;
  ++clients_by_user_[peer.uid];
  return {};
}

void Service::Release(const Peer& peer) {
  --clients_;
  if (--clients_by_user_[peer.uid] == 0) clients_by_user_.erase(peer.uid);
  Review();
}

void Service::Handle(std::string_view line, const Peer& peer,
                     const std::shared_ptr<Outbox>& outbox) {
  const auto start = ReadClock(CLOCK_THREAD_CPUTIME_ID);
  Review();  // Counts wake nobody, so the latest are still in the inbox.
  Result<> handled;
  try {
    handled = Dispatch(line, peer, outbox);
  } catch (const std::bad_alloc&) {
    handled = Refuse(Refusal::kLimitReached, "the daemon is out of memory.\nTry later.");
  }
  if (!handled) {
    LogFor(peer.uid, LogLevel::kInfo, "refused uid {}: {}", peer.uid, handled.error().message);
    outbox->ReplyAndClose(Failure(handled.error()));
  }
  if (!rules_.IsAdmin(peer)) {
    request_time_[peer.uid].Charge(ReadClock(CLOCK_THREAD_CPUTIME_ID) - start, kRequestShare);
  }
  Review();
}

Result<> Service::Dispatch(std::string_view line, const Peer& peer,
                           const std::shared_ptr<Outbox>& outbox) {
  struct Method {
    std::string_view name;
    Result<> (Service::*handler)(const Call&);
  };
  static constexpr auto kMethods = std::to_array<Method>({
      {"subscribe", &Service::Subscribe},
      {"record", &Service::Record},
      {"start", &Service::Start},
      {"stop", &Service::Stop},
      {"status", &Service::Status},
      {"snapshot", &Service::Snapshot},
      {"history", &Service::History},
      {"fetch", &Service::Fetch},
  });
  if (request_time_[peer.uid].InDebt()) {
    return Refuse(Refusal::kLimitReached,
                  "your requests have taken their share of the daemon's time.\nAsk less often.");
  }
  AUXREEL_ASSIGN(const Request request, ParseRequest(line));
  if (shutting_down_) return Refuse(Refusal::kNotRunning, "the daemon is shutting down.");
  std::vector<std::string_view> known;
  for (const Method& method : kMethods) {
    if (method.name == request.method) {
      return (this->*method.handler)({request.parameters, peer, outbox});
    }
    known.push_back(method.name);
  }
  const std::string shown = Shown(request.method);
  return Refuse(Refusal::kUnknownMethod, "'{}' is not a method. {}", shown,
                SuggestSpelling(shown, known));
}

Result<Entry*> Service::Lookup(const std::string& name, const Peer& peer) {
  if (Entry* entry = table_.Find(name)) return entry;
  std::vector<std::string_view> known;
  for (const Entry& entry : table_.entries()) {
    if (rules_.MaySubscribe(peer, name, entry.ownership)) known.push_back(entry.config.name);
  }
  const std::string shown = Shown(name);
  return Refuse(Refusal::kNoSuchRecording, "there is no recording named '{}'.\n{}", shown,
                known.empty() ? "Start one with 'auxreel start', or add it to the config."
                              : SuggestSpelling(shown, known));
}

Account Service::AccountOf(const Peer& peer) const {
  return {rules_.IsAdmin(peer) ? Account::Rank::kAdmin : Account::Rank::kMember, peer.uid};
}

Subscription Service::MakeSubscription(const Parameters& parameters, const Call& call,
                                       bool owner) const {
  if (parameters.framed) call.outbox->UseFrames();
  const Account account = AccountOf(call.peer);
  call.outbox->SetLimits(QueueLimitsOf(account, table_, budget_, /*joining=*/true));
  return {call.outbox, parameters.stream, account.uid, owner, account.member()};
}

Result<> Service::Subscribe(const Call& call) {
  AUXREEL_ASSIGN(const Parameters parameters,
                 ReadParameters(call.parameters, parameter_set::kName | parameter_set::kStream));
  AUXREEL_TRY(rules_.MayUseOptions(call.peer, parameters.config));
  const std::string& name = parameters.config.name;
  AUXREEL_ASSIGN(Entry* const entry, Lookup(name, call.peer));
  AUXREEL_TRY(rules_.MaySubscribe(call.peer, name, entry->ownership));
  if (parameters.stream.output.ipc && !entry->config.spec.output.ipc) {
    return Refuse(Refusal::kInvalidParameter,
                  "'{}' does not count cycles.\nLeave out --ipc, or set ipc = true in its config.",
                  name);
  }
  AUXREEL_TRY(budget_.CheckRoom(AccountOf(call.peer)));
  AUXREEL_TRY(CheckLeftovers(AccountOf(call.peer), table_, budget_));
  const Subscription subscription = MakeSubscription(parameters, call, /*owner=*/false);
  AUXREEL_TRY(CheckFilterCount(subscription, *entry, table_, budget_.limits()));
  return table_.Subscribe(*entry, subscription);
}

Result<> Service::CheckCount(const Peer& peer) const {
  const Limits limits = budget_.limits();
  const bool admin = rules_.IsAdmin(peer);
  // One that is still stopping holds its buffers yet. The config's have their places for good.
  const auto is_asked_for = [](const auto& run) { return !run.second->configured(); };
  const std::size_t all = std::ranges::count(table_.entries(), Origin::kConfig, &Entry::origin) +
                          std::ranges::count_if(table_.runs(), is_asked_for);
  if (all >= limits.max_recordings - (admin ? 0 : limits.max_recordings / 8)) {
    return Refuse(Refusal::kLimitReached,
                  "the daemon has {} recordings, which is its limit.\n"
                  "Stop one, or raise max_recordings.",
                  all);
  }
  if (const std::size_t own = table_.CountOf(peer.uid);
      !admin && own >= limits.max_recordings_per_user) {
    return Refuse(
        Refusal::kLimitReached,
        "you have {} recordings, which is the limit (max_recordings_per_user).\nStop one.", own);
  }
  return {};
}

Result<const Entry*> Service::Create(Origin origin, RecordingConfig config, const Peer& peer,
                                     std::optional<Subscription> first) {
  if (!config.spec.HasTarget()) {
    return Refuse(Refusal::kInvalidParameter,
                  "there is nothing to record.\n"
                  "Name a target: -p PID, -t TID, -a, -C CPUS, --cgroup PATH or --unit NAME.");
  }
  AUXREEL_ASSIGN(LiveSettings settings, rules_.MayRecord(peer, config));
  AUXREEL_TRY(budget_.CheckRoom(AccountOf(peer)));
  AUXREEL_TRY(CheckCount(peer));
  LogFor(peer.uid, LogLevel::kInfo, "{}: asked for by uid {}", config.name, peer.uid);
  Ownership ownership{peer.uid, FindGroups(config.allow)};
  return table_.Add({origin, std::move(config), std::move(ownership)}, std::move(settings),
                    std::move(first));
}

Result<> Service::Record(const Call& call) {
  AUXREEL_ASSIGN(Parameters parameters,
                 ReadParameters(call.parameters, parameter_set::kWhat | parameter_set::kStream));
  parameters.config.name = fmt::format("{}{}", kPrivatePrefix, ++private_count_);
  const Subscription owner = MakeSubscription(parameters, call, /*owner=*/true);
  AUXREEL_TRY(Create(Origin::kPrivate, std::move(parameters.config), call.peer, owner));
  return {};
}

Result<> Service::Start(const Call& call) {
  AUXREEL_ASSIGN(
      Parameters parameters,
      ReadParameters(call.parameters, parameter_set::kName | parameter_set::kWhat |
                                          parameter_set::kAllow | parameter_set::kHistory));
  const std::string name = parameters.config.name;
  AUXREEL_TRY(CheckRecordingName(name));
  Entry* const entry = table_.Find(name);
  const bool configured = entry != nullptr && entry->origin == Origin::kConfig;
  if (entry != nullptr) AUXREEL_TRY(rules_.MayManage(call.peer, name, entry->ownership));
  if (entry != nullptr && (entry->active() || (configured && call.parameters.items.size() > 1))) {
    return Refuse(Refusal::kAlreadyExists, "'{}' is {}.\nChoose another name.", name,
                  entry->active() ? "running already" : "a recording of the config");
  }

  if (!configured) {
    // A member's snapshots go to its subscribers and to `snapshot`, and never fill our disk.
    if (rules_.IsAdmin(call.peer)) parameters.config.spec.flight.folder = state_dir_ + "/" + name;
    parameters.config.spec.history.folder = state_dir_ + "/" + name;
    AUXREEL_ASSIGN(const Entry* const added,
                   Create(Origin::kStarted, std::move(parameters.config), call.peer, {}));
    pending_.push_back({added->run, call.outbox});
  } else if (entry->config.on_subscribe) {
    entry->stopped = false;
    call.outbox->ReplyAndClose(Naming(name));
  } else {
    AUXREEL_TRY(table_.Launch(*entry));
    pending_.push_back({entry->run, call.outbox});
  }
  return {};
}

Result<> Service::Stop(const Call& call) {
  AUXREEL_ASSIGN(const Parameters parameters,
                 ReadParameters(call.parameters, parameter_set::kName));
  const std::string& name = parameters.config.name;
  AUXREEL_ASSIGN(Entry* const entry, Lookup(name, call.peer));
  AUXREEL_TRY(rules_.MayManage(call.peer, name, entry->ownership));
  if (entry->run) {
    pending_.push_back({entry->run, call.outbox, /*until_ended=*/true});
  } else {
    call.outbox->ReplyAndClose(Naming(name));
  }
  table_.Stop(*entry, {.reason = fmt::format("stopped by uid {}.", call.peer.uid)});
  return {};
}

Result<> Service::Snapshot(const Call& call) {
  AUXREEL_ASSIGN(const Parameters parameters,
                 ReadParameters(call.parameters, parameter_set::kName | parameter_set::kFramed));
  const std::string& name = parameters.config.name;
  AUXREEL_ASSIGN(const Entry* const entry, Lookup(name, call.peer));
  AUXREEL_TRY(rules_.MayManage(call.peer, name, entry->ownership));
  if (entry->config.spec.flight.when.empty()) {
    return Refuse(Refusal::kInvalidParameter,
                  "'{}' is not a flight recorder.\nGive it a `when`, such as \"manual\".", name);
  }
  if (parameters.framed) call.outbox->UseFrames();
  return table_.Snapshot(*entry, call.outbox);
}

Result<> Service::Status(const Call& call) {
  AUXREEL_TRY(ReadParameters(call.parameters, 0));
  Value recordings = Value::List();
  for (const Entry& entry : table_.entries()) {
    if (rules_.MayManage(call.peer, entry.config.name, entry.ownership)) {
      recordings.items.push_back(DescribeEntry(entry, table_));
    }
  }
  budget_.MeasureMemory();
  const auto uptime = std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - started_at_);
  const std::chrono::duration<double> cpu = budget_.cpu_used();
  call.outbox->ReplyAndClose(
      Value::Object()
          .Set("version", Value::Text(Version()))
          .Set("pid", Value::Number(static_cast<std::uint64_t>(getpid())))
          .Set("uptime_seconds", Value::Number(static_cast<std::uint64_t>(uptime.count())))
          .Set("clients", Value::Number(clients_))
          .Set("memory_bytes", Value::Number(budget_.memory()))
          .Set("max_memory_bytes", Value::Number(budget_.limits().max_memory))
          .Set("queued_bytes", Value::Number(budget_.queued_bytes()))
          .Set("decode_cpu_seconds", {Value::Type::kNumber, fmt::format("{:.3f}", cpu.count())})
          .Set("recordings", std::move(recordings)));
  return {};
}

Result<const Entry*> Service::LookupKept(const std::string& name, const Peer& peer) {
  const bool left_over = rules_.IsAdmin(peer) && HasKeptFiles(state_dir_, name);
  if (left_over) return table_.Find(name);
  AUXREEL_ASSIGN(const Entry* const entry, Lookup(name, peer));
  AUXREEL_TRY(rules_.MaySubscribe(peer, name, entry->ownership));
  // A member's recording has no folder, so taking a name gives nobody what was kept under it.
  if (KeepsFiles(entry->config)) return entry;
  return Refuse(
      Refusal::kNoSuchFile,
      "'{}' keeps no files.\nGive it profile = \"10s\" in the config, or start it with --profile.",
      name);
}

Result<> Service::History(const Call& call) {
  AUXREEL_ASSIGN(const HistoryQuery query, HistoryQuery::Read(call.parameters));
  AUXREEL_ASSIGN(const Entry* const entry, LookupKept(query.recording, call.peer));
  AUXREEL_TRY(budget_.CheckRoom(AccountOf(call.peer)));
  call.outbox->ReplyAndClose(
      ListKeptFiles(state_dir_, query, entry != nullptr ? &entry->config : nullptr));
  return {};
}

Result<> Service::Fetch(const Call& call) {
  AUXREEL_ASSIGN(const FetchQuery query, FetchQuery::Read(call.parameters));
  AUXREEL_TRY(LookupKept(query.recording, call.peer));
  AUXREEL_TRY(budget_.CheckRoom(AccountOf(call.peer)));
  AUXREEL_ASSIGN(KeptPiece piece, ReadKeptFile(state_dir_, query));
  if (query.framed) call.outbox->UseFrames();
  call.outbox->Reply(Naming(query.recording)
                         .Set("size", Value::Number(piece.file_size))
                         .Set("bytes", Value::Number(piece.bytes.size())));
  call.outbox->Send(std::move(piece.bytes));
  call.outbox->SendMessage(FrameHeader::Kind::kEnd, R"({"outcome":"done"})");
  call.outbox->Close();
  return {};
}

void Service::Review() {
  for (message::ToServer& message : inbox_.Take()) table_.Receive(std::move(message));
  std::erase_if(pending_, [&](const Pending& pending) {
    const RecordingState& run = *pending.run;
    if (!run.ending && (pending.until_ended || !run.begun)) return false;
    if (pending.until_ended || run.begun) {
      Value reply = Naming(run.name);
      if (!pending.until_ended) reply.Set("notices", Value::Texts(run.begun->notices));
      pending.outbox->ReplyAndClose(reply);
      return true;
    }
    pending.outbox->ReplyAndClose(Failure(run.ending->ToError()));
    Entry* const entry = table_.Find(run.name);
    if (entry != nullptr && entry->run == pending.run && entry->origin == Origin::kStarted) {
      table_.Stop(*entry, {});
    }
    return true;
  });
  table_.Review();
}

void Service::Tick() {
  Review();
  if (const Clock::time_point now = Clock::now();
      now < std::exchange(ticked_at_, now) + kLateTick) {
    table_.GiveUpOnSilent(kSourcePatience * budget_.limits().worker_timeout);
  }
  WatchMemory();
  ShareOutQueues(table_, budget_);
}

void Service::WatchMemory() {
  if (busy() || !budget_.CheckRoom({})) budget_.MeasureMemory();
  const std::uint64_t cap = budget_.limits().max_memory;
  if (budget_.memory() > cap && Clock::now() < memory_fine_at_ + kMemoryGrace) return;
  memory_fine_at_ = Clock::now();
  if (budget_.memory() <= cap || EvictGreediestGuest(table_, budget_)) return;
  table_.StopLeastImportant(
      {Ending::Outcome::kFailed,
       fmt::format("the daemon went over its memory cap of {}.\nRaise max_memory.",
                   FormatSize(cap))});
}

void Service::Shutdown() {
  shutting_down_ = true;
  table_.StopAll({.reason = "the daemon is shutting down."});
}

}  // namespace auxreel
