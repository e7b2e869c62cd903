#include "daemon/server/launcher.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "base/file.h"

namespace auxreel {
namespace {

// Without the kernel's code, its trace would decode to nothing but gaps.
Result<> CheckKernelCode(const std::optional<PtClaim>& claim) {
  if (!claim || !claim->use || !claim->use->kernel) return {};
  const auto core = OpenFile("/proc/kcore", O_RDONLY);
  if (core) return {};
  return Fail(
      "kernel trace cannot be decoded: {}.\n"
      "Record intel_pt//u, or give auxreeld CAP_SYS_RAWIO: copy "
      "/usr/share/auxreel/trace-kernel.conf "
      "to /etc/systemd/system/auxreel.service.d/, then run 'systemctl daemon-reload' and "
      "'systemctl restart auxreel'. A kernel in lockdown never shows its code.",
      core.error().message);
}

Result<Input> OpenInput(const RecordingConfig& config, LiveSettings settings) {
  if (!config.replay.empty()) {
    if (std::error_code ignored; std::filesystem::is_other(config.replay, ignored)) {
      return Fail("{} is not a file, so it cannot be replayed.", config.replay);
    }
    return OpenFileInput(config.replay, config.spec);
  }
  RecordingSpec options = config.spec;
  options.capture.duration.reset();  // The recording keeps its own, since sources can be shared.
  AUXREEL_ASSIGN(const UniqueFd nothing, OpenFile("/dev/null", O_RDONLY));
  settings.emulator = {.stdin_fd = nothing.get(), .close_other_fds = true};
  return OpenLiveInput(options, std::move(settings));
}

}  // namespace

PtHolder Launcher::HolderOf(const Running& running) {
  PtHolder holder{*running.claim, running.first_name, false, running.feeder->ending()};
  for (const auto& recording : running.feeder->recordings()) {
    if (holder.configured || recording->stop_asked_at()) continue;
    holder.name = recording->config().name;
    holder.configured = std::ranges::any_of(
        running.configured, [&](const auto& other) { return other.lock() == recording; });
  }
  return holder;
}

Result<> Launcher::Launch(const std::shared_ptr<Recording>& recording, bool configured,
                          LiveSettings settings) {
  const RecordingConfig& config = recording->config();
  const auto member = settings.client ? std::optional(settings.client->uid) : std::nullopt;
  Running running{.first_name = config.name, .claim = ClaimOf(config, member)};
  Feeder::Plan plan{.changed = changed_};
  AUXREEL_TRY(CheckKernelCode(running.claim));

  if (running.claim) {
    std::vector<Running*> users;
    std::vector<PtHolder> holders;
    for (Running& other : running_) {
      if (other.claim) holders.push_back(HolderOf(*users.emplace_back(&other)));
    }
    AUXREEL_ASSIGN(const PtVerdict verdict, Arbitrate(*running.claim, configured, holders));
    if (verdict.share) {
      Running& shared = *users[*verdict.share];
      // If it has begun to end since we looked, the next verdict is to wait for it.
      if (!shared.feeder->Add(recording)) return Launch(recording, configured, std::move(settings));
      if (configured) shared.configured.push_back(recording);
      return {};
    }
    const Ending displaced{
        Ending::Outcome::kFailed,
        fmt::format("displaced: the configured recording '{}' needs Intel PT.", config.name)};
    for (const std::size_t index : verdict.displace) {
      Feeder& feeder = *users[index]->feeder;
      for (const auto& other : feeder.recordings()) feeder.Stop(*other, displaced);
    }
    for (const std::size_t index : verdict.await)
      plan.after.push_back(users[index]->feeder->over());
  }
  // Two runs of one recording must not write its folder at once.
  for (const Running& other : running_) {
    if (config.rotation && other.first_name == config.name && other.feeder->ending()) {
      plan.after.push_back(other.feeder->over());
    }
  }

  settings.kernel.queue_bytes = budget_.RecordingShare();
  plan.open = [config, settings = std::move(settings)] { return OpenInput(config, settings); };
  try {
    running.feeder = std::make_unique<Feeder>(std::move(plan), recording);
  } catch (const std::system_error& error) {
    return Refuse(Refusal::kLimitReached, "cannot start a thread: {}", error.what());
  }
  if (configured) running.configured.push_back(recording);
  running_.push_back(std::move(running));
  return {};
}

Feeder* Launcher::FeederOf(const Recording& recording) const {
  for (const Running& running : running_) {
    for (const auto& other : running.feeder->recordings()) {
      if (other.get() == &recording) return running.feeder.get();
    }
  }
  return nullptr;
}

void Launcher::Stop(Recording& recording, const Ending& ending) {
  if (Feeder* feeder = FeederOf(recording)) feeder->Stop(recording, ending);
}

bool Launcher::Snapshot(const Recording& recording, SnapshotTaker taker) const {
  Feeder* feeder = FeederOf(recording);
  return feeder != nullptr && feeder->Snapshot(std::move(taker));
}

void Launcher::Reap() {
  std::erase_if(running_, [](const Running& running) { return running.feeder->IsOver(); });
}

std::vector<std::string> Launcher::SharersOf(const Recording& recording) const {
  std::vector<std::string> names;
  if (const Feeder* feeder = FeederOf(recording)) {
    for (const auto& other : feeder->recordings()) {
      if (other.get() != &recording) names.push_back(other->config().name);
    }
  }
  return names;
}

std::optional<std::string> Launcher::FindHung(std::chrono::nanoseconds limit) const {
  // A live source yields a batch at every sweep, so a drain that is stuck stops the pulse too.
  const auto too_old = Recording::Clock::now() - limit;
  for (const Running& running : running_) {
    const auto recordings = running.feeder->recordings();
    const auto silent = [&](const auto& recording) { return recording->last_pulse() < too_old; };
    if (!recordings.empty() && std::ranges::all_of(recordings, silent)) {
      return recordings[0]->config().name;
    }
  }
  return std::nullopt;
}

}  // namespace auxreel
