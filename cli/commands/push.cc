#include <unistd.h>

#include <filesystem>

#include "base/text.h"
#include "cli/command.h"
#include "cli/push/follower.h"
#include "cli/remote.h"
#include "cli/signals.h"
#include "cli/views/parts.h"
#include "recorder/history/profile_name.h"

namespace auxreel {
namespace {

constexpr std::chrono::seconds kDefaultPushTimeout{10};
constexpr std::chrono::seconds kDefaultRetryFor{20};
constexpr std::chrono::hours kFirstReach{1};  // The first start sends this much of the past.

class PushCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Sends profiles to an OpenTelemetry Collector or to Pyroscope. With a NAME it sends those "
        "that the daemon keeps of that recording, as they are made, and after an outage or a "
        "restart it goes on where it was. With a FILE it sends that once.");
    arguments.Positional(
        "NAME|FILE", source_,
        "a recording that has `profile`; or a perf.data, a pprof file, or a folder "
        "of them with a '/' in its path");
    arguments.Value("--to", "URL", http_.url,
                    "the store; without a path it gets the protocol's usual one");
    arguments.Choice("--protocol", "otlp|pyroscope", protocol_, "what the store speaks");
    arguments.Add(Named("--label", "KEY=VALUE", "add a label, or replace one of the recording's",
                        {.set = [this](std::string_view text) { return AddLabel(text, labels_); },
                         .repeats = true}));
    arguments.Value("--header-file", "FILE", http_.header_file,
                    "HTTP headers to send, such as credentials: 'Name: value' on each line");
    arguments.Value("--ca-file", "FILE", http_.ca_file, "trust this certificate authority");
    arguments.Value("--timeout", "TIME", http_.timeout, "for one request (default: 10s)");
    arguments.Value(
        "--retry-for", "TIME", retry_for_,
        "give up on a request after this long (default: never, or 20s where push is to end)");
    arguments.Add(Named("--since", "DATE", "send nothing older (default at the first start: -1h)",
                        DateInto(input_.inputs.since)));
    arguments.Group("For a recording");
    DeclareSocket(arguments, socket_);
    arguments.Flag("--once", once_, "end when all that is kept has been sent");
    arguments.Value(
        "--max-age", "TIME", max_age_,
        "pass over profiles that have become older (default: 1h for pyroscope, as its limit is)");
    arguments.Value("--state", "FILE", state_,
                    "where to note how far it has got (default: under ~/.local/state/auxreel)");
    arguments.Example(
        "auxreel push api --to https://otel.example.org:4318 --protocol otlp --label env=prod",
        "Keep sending the profiles of the recording 'api'.");
    arguments.Example("auxreel push perf.data --to http://localhost:4040 --protocol pyroscope",
                      "Send one capture.");
  }

  Result<int> Run() override {
    if (http_.url.empty() || protocol_.empty()) {
      return Fail(ErrorKind::kUsage,
                  "push needs a store.\nGive --to URL, and --protocol otlp or pyroscope.");
    }
    AUXREEL_TRY(Refuse({{"--timeout", http_.timeout.count() == 0}},
                       "is zero.\nGive it a length, such as 10s."));
    const PushProtocol& protocol = PushProtocol::Named(protocol_);
    http_.usual_path = protocol.usual_path;
    AUXREEL_ASSIGN(const auto http, HttpClient::Open(http_));
    const bool file = NamesFile();
    if (!retry_for_ && (file || once_)) retry_for_ = kDefaultRetryFor;
    ProfileSender sender(*http, protocol, {file ? StemOfFile() : source_, labels_, retry_for_});

    const Result<> done = file ? SendFile(sender) : Follow(protocol, http->address(), sender);
    if (done || sender.sent() + sender.rejected() > 0) {
      Notice(fmt::format("sent {} to {}; {} rejected, {} missed.",
                         Counted(sender.sent(), "profile"), http->address(), sender.rejected(),
                         missed_));
    }
    AUXREEL_TRY(done);
    return (file || once_) && sender.rejected() > 0 ? 1 : 0;
  }

 private:
  // A folder needs a slash, since one may be named like its recording, as the program often is.
  [[nodiscard]] bool NamesFile() const {
    std::error_code error;
    return source_ == "-" || source_.find('/') != std::string::npos || source_.ends_with(".gz") ||
           IsEventFileName(source_) ||
           (std::filesystem::is_regular_file(source_, error) && access(source_.c_str(), X_OK) != 0);
  }

  [[nodiscard]] std::string StemOfFile() const {
    const std::vector<std::string_view> path = Split(source_, '/');
    const std::vector<std::string_view> parts = Split(path.empty() ? "" : path.back(), '.');
    return parts.empty() || source_ == "-" ? "auxreel" : std::string(parts.front());
  }

  Result<> SendFile(ProfileSender& sender) {
    AUXREEL_TRY(
        Refuse({{"--socket", !socket_.empty()},
                {"--once", once_},
                {"--max-age", max_age_.has_value()},
                {"--state", !state_.empty()}},
               "is for one of the daemon's recordings, and this is a file.\nLeave it out."));
    input_.inputs.paths = {source_};
    Parts parts(input_);
    AUXREEL_TRY(parts.ForEachProfile(
        FrameDetail::kPlaces, /*at_least_one=*/false,
        [&](StackProfile profile, const CopyOptions&) { return sender.Send(std::move(profile)); }));
    AUXREEL_TRY(parts.outcome());
    if (sender.sent() + sender.rejected() > 0) return {};
    return Fail("{} has no sample or trace to send.\n'auxreel report' shows what it holds.",
                source_);
  }

  Result<> Follow(const PushProtocol& protocol, const std::string& address, ProfileSender& sender) {
    if (state_.empty()) {
      AUXREEL_ASSIGN(state_, Bookmark::UsualPath(source_, SocketPath(socket_) + ' ' + address));
    }
    const Date start = input_.inputs.since.value_or(DateNow() - kFirstReach);
    AUXREEL_ASSIGN(Bookmark bookmark, Bookmark::Open(state_, start));
    HistoryFollower follower(
        Client(socket_),
        {source_, input_.inputs.since, max_age_ ? max_age_ : protocol.max_age, once_}, bookmark,
        sender);
    const SignalWatcher watcher({.stop = [&] { sender.Stop(); }});
    Result<> followed = follower.Run();
    missed_ = follower.missed();
    return followed;
  }

  std::string source_;
  std::string protocol_;
  HttpOptions http_{.timeout = kDefaultPushTimeout};
  ProfileLabels labels_;
  std::optional<std::chrono::nanoseconds> retry_for_;
  ViewArguments input_;
  std::string socket_;
  bool once_ = false;
  std::optional<std::chrono::nanoseconds> max_age_;
  std::string state_;
  std::uint64_t missed_ = 0;
};

}  // namespace

std::unique_ptr<Command> MakePushCommand() { return std::make_unique<PushCommand>(); }

}  // namespace auxreel
