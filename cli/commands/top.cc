#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <future>
#include <mutex>
#include <span>
#include <tuple>

#include "base/escape.h"
#include "base/file.h"
#include "cli/command.h"
#include "cli/remote.h"
#include "cli/signals.h"
#include "cli/views/streamed_profile.h"
#include "cli/views/view_arguments.h"

namespace auxreel {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::string_view kKeys =
    " q quit   sort by: s self  t total  c count   a last interval or all ";

// The alternate screen, with the cursor hidden and no wrapping of long lines; and back.
constexpr std::string_view kEnter = "\033[?1049h\033[?25l\033[?7l";
constexpr std::string_view kLeave = "\033[?7h\033[?25h\033[?1049l";

// While it lives, standard output's terminal shows a screen of its own, and keys come as they are
// pressed.
class Screen {
 public:
  Screen() {
    termios mode{};
    if (tcgetattr(STDIN_FILENO, &mode) == 0) {
      saved_ = mode;
      mode.c_lflag &= ~tcflag_t{ICANON | ECHO};
      mode.c_cc[VMIN] = 1;
      // These two would leave the terminal as it is now.
      mode.c_cc[VSUSP] = mode.c_cc[VQUIT] = _POSIX_VDISABLE;
      tcsetattr(STDIN_FILENO, TCSANOW, &mode);
    }
    std::ignore = WriteAll(STDOUT_FILENO, AsBytes(kEnter));
  }

  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen() {
    std::ignore = WriteAll(STDOUT_FILENO, AsBytes(kLeave));
    if (saved_) tcsetattr(STDIN_FILENO, TCSANOW, &*saved_);
  }

  [[nodiscard]] static std::size_t Height() {
    constexpr std::size_t kUsual = 24;
    winsize size{};
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 1 ? size.ws_row : kUsual;
  }

  // Whether standard input is a terminal too.
  [[nodiscard]] bool has_keys() const { return saved_.has_value(); }

  // The text must be safe for a terminal. What does not fit is cut off.
  static Result<> Draw(std::span<const std::string> lines, std::string_view bottom_line) {
    const std::size_t height = Height();
    std::string text = "\033[H";
    for (const std::string& line : lines.first(std::min(lines.size(), height - 1))) {
      text += "\033[K" + line + '\n';
    }
    text += fmt::format("\033[J\033[{}H\033[7m{}\033[m", height, bottom_line);
    return WriteAll(STDOUT_FILENO, AsBytes(text));
  }

 private:
  std::optional<termios> saved_;
};

struct TopLayout {
  CostOrder order = CostOrder::kSelf;
  bool whole = false;
  std::size_t rows = 0;  // Of the table.
};

// The lines of one screen, safe for a terminal.
std::vector<std::string> DrawTop(const LiveProfile::Picture& picture, const TopLayout& layout) {
  std::vector<std::string> lines;
  if (picture.coverage) lines = Sentences(*picture.coverage);
  if (picture.other_events) lines.emplace_back("Other events are not shown: see 'auxreel report'.");
  for (std::string& sentence : lines) sentence = fmt::format("# {}", sentence);
  const LiveProfile::Table& table = layout.whole ? picture.whole : picture.recent;
  const char* span = layout.whole ? "Since the start" : "In the last interval";
  if (table.costs.empty()) {
    lines.push_back(fmt::format("# {}, nothing ran.", span));
    return lines;
  }
  lines.push_back(fmt::format("# {}, {}", span, TableTitle(table.profile)));
  lines.push_back(TableHeading(table.profile));

  std::vector<RoutineCost> costs;
  costs.reserve(table.costs.size());
  for (const auto& [routine, cost] : table.costs) costs.push_back(cost);
  SortCosts(costs, layout.order);
  costs.resize(std::min(costs.size(), layout.rows));
  for (const RoutineCost& cost : costs) lines.push_back(TableRow(table.profile, cost));
  return lines;
}

// Where the tables come from.
struct TopFeed {
  std::function<Result<>(int wake)> run;  // Until the end, on a thread of its own.
  std::function<LiveProfile::Picture()> take;
  std::function<void()> stop;
  bool paced = false;  // `run` writes a byte to `wake` at the end of each interval.
};

class TopCommand final : public Command {
 public:
  void Declare(Arguments& arguments) override {
    arguments.Describe(
        "Shows which functions cost most, as they run: in one of the daemon's recordings, or in a "
        "target that it records itself. When it ends it prints the totals. If standard output is "
        "not a terminal, it prints a table for each interval.");
    arguments.OptionalPositional("NAME", name_, "a recording, as 'auxreel status' lists them");
    DeclareSocket(arguments, socket_);
    arguments.Value("--interval", "TIME", interval_, "how often to redraw (default: 1s)");
    arguments.Value("--limit", "N", limit_, "at most this many rows (default: 20, or a screenful)");
    DeclareOrder(arguments, order_);
    input_.DeclareWeight(arguments);
    DeclareOptions(arguments, input_.recording,
                   option_set::kWhat | option_set::kEmulate | option_set::kItrace |
                       option_set::kJobs | option_set::kFilter);
    arguments.TrailingCommand(input_.recording.capture.command);
    arguments.Example("auxreel top -p 1234", "Watch a process.");
    arguments.Example("auxreel top api", "Watch the daemon's recording 'api'.");
  }

  Result<int> Run() override {
    if (interval_ < std::chrono::milliseconds(100)) {
      return Fail(ErrorKind::kUsage, "the interval is too short.\nThe least is 100ms.");
    }
    layout_.order = order_.value_or(CostOrder::kSelf);
    AUXREEL_TRY(name_.empty() ? WatchTarget() : WatchRecording());
    return 0;
  }

 private:
  Result<> WatchTarget() {
    if (!input_.recording.HasTarget()) {
      return Fail(
          ErrorKind::kUsage,
          "there is nothing to watch.\nName one of the daemon's recordings (see 'auxreel "
          "status'), or a target: -p PID, -t TID, -a, -C CPUS, --cgroup PATH or --unit NAME.");
    }
    AUXREEL_TRY(
        Refuse({{"--socket", !socket_.empty()}},
               "is for one of the daemon's recordings.\nA target is recorded by top itself."));
    const RecordingSpec spec = input_.SettleView();
    AUXREEL_ASSIGN(Playback playback, Playback::Of(OpenLiveInput(spec), spec, kViewItrace));
    DecodeForCallStacks(playback.decode_options());
    Analysis analysis = input_.Analyze(playback);
    auto& profile = analysis.Add<LiveProfile>(input_.weight);
    analysis.Configure(playback.decode_options());
    const auto play = [&](int /*wake*/) {
      return playback.Into(analysis, [this](std::string_view text) { KeepNotice(text); });
    };
    return Show(
        {play, [&] { return profile.TakePicture(); }, [&] { playback.input().source->Stop(); }});
  }

  Result<> WatchRecording() {
    RecordingSpec& options = input_.recording;
    const auto duration = std::exchange(options.capture.duration, {});
    if (options.HasWhat() || options.decode.itrace || options.decode.jobs) {
      return Fail(ErrorKind::kUsage,
                  "what '{}' records and decodes was settled when it started.\n"
                  "Select from it with --event, --pid, --tid, --comm, --dso or --symbol.",
                  TerminalText(name_));
    }
    options.SelectInstead();
    AUXREEL_ASSIGN(Stream stream,
                   Client(socket_).Subscribe(
                       name_, ProfileParameters(options.filter, input_.weight, interval_)));
    for (const Value& notice : stream.reply()["notices"].items) KeepNotice(notice.text);
    stream.OnNotice([this](std::string_view text) { KeepNotice(text); });
    if (duration) deadline_ = Clock::now() + *duration;
    StreamedProfile profile;
    const auto read = [&](int wake) {
      return profile.Read(stream, [wake] { std::ignore = WriteAll(wake, AsBytes(".")); });
    };
    return Show(
        {read, [&] { return profile.TakePicture(); }, [&] { stream.AskToEnd(); }, /*paced=*/true});
  }

  // Events are taken in on a second thread, so that keys are answered whether or not any come.
  Result<> Show(const TopFeed& feed) {
    AUXREEL_ASSIGN(Pipe news, Pipe::Open(O_NONBLOCK));
    const SignalWatcher watcher({.stop = feed.stop});
    auto played = std::async(std::launch::async, [&, fd = news.write_end.release()] {
      const UniqueFd closed_at_the_end(fd);
      return feed.run(fd);
    });
    const Result<> drawn = Redraw(feed, news.read_end.get());
    feed.stop();
    Result<> result = played.get();
    PrintNotices();
    AUXREEL_TRY(drawn);
    if (!result && result.error().kind != ErrorKind::kDamaged) return result;
    layout_.whole = true;
    AUXREEL_TRY(PrintTable(feed.take()));
    return result;
  }

  // Until `news` is closed, or the user has had enough.
  Result<> Redraw(const TopFeed& feed, int news) {
    const auto due = [&] {
      return feed.paced ? Clock::time_point::max() : Clock::now() + interval_;
    };
    std::optional<Screen> screen;
    if (isatty(STDOUT_FILENO) != 0) screen.emplace();
    LiveProfile::Picture picture;
    bool starting = true;
    for (auto next = due(); Clock::now() < deadline_;) {
      if (Clock::now() >= next) {
        next = due();
        picture = feed.take();
        starting = false;
        if (!screen) {
          PrintNotices();
          AUXREEL_TRY(PrintTable(picture));
        }
      }
      if (screen) {
        layout_.rows = limit_.value_or(Screen::Height());
        std::vector<std::string> lines = DrawTop(picture, layout_);
        if (starting) lines.insert(lines.begin(), "# Starting...");
        AUXREEL_TRY(Screen::Draw(lines, kKeys));
      }
      const int keys = screen && screen->has_keys() ? STDIN_FILENO : -1;
      std::array<pollfd, 2> watched{{{news, POLLIN, 0}, {keys, POLLIN, 0}}};
      const auto left =
          std::chrono::ceil<std::chrono::milliseconds>(std::min(next, deadline_) - Clock::now());
      poll(watched.data(), watched.size(),
           static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 1000)));
      if (watched[1].revents != 0 && !TakeKey()) break;
      if (watched[0].revents == 0) continue;
      if (std::array<char, 4096> bytes{}; read(news, bytes.data(), bytes.size()) == 0) break;
      next = Clock::now();
    }
    return {};
  }

  // False to quit.
  bool TakeKey() {
    char key = 0;
    if (read(STDIN_FILENO, &key, 1) != 1 || key == 'q') return false;
    if (key == 's') layout_.order = CostOrder::kSelf;
    if (key == 't') layout_.order = CostOrder::kTotal;
    if (key == 'c') layout_.order = CostOrder::kCount;
    if (key == 'a') layout_.whole = !layout_.whole;
    return true;
  }

  Result<> PrintTable(const LiveProfile::Picture& picture) {
    layout_.rows = limit_.value_or(20);
    std::string text;
    for (const std::string& line : DrawTop(picture, layout_)) text += line + '\n';
    text += '\n';
    return WriteOutput("-", [&](ByteSink& sink) { return sink.Write(AsBytes(text)); });
  }

  void KeepNotice(std::string_view text) {
    const std::lock_guard lock(notices_mutex_);
    notices_.emplace_back(text);
  }

  void PrintNotices() {
    const std::lock_guard lock(notices_mutex_);
    for (const std::string& text : std::exchange(notices_, {})) Notice(text);
  }

  ViewArguments input_;
  std::string name_;
  std::string socket_;
  std::chrono::nanoseconds interval_ = std::chrono::seconds(1);
  std::optional<std::size_t> limit_;
  TopLayout layout_;
  std::optional<CostOrder> order_;
  Clock::time_point deadline_ = Clock::time_point::max();

  std::mutex notices_mutex_;
  std::vector<std::string> notices_;  // They wait while the screen is ours.
};

}  // namespace

std::unique_ptr<Command> MakeTopCommand() { return std::make_unique<TopCommand>(); }

}  // namespace auxreel
