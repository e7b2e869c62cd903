#include <algorithm>
#include <bitset>
#include <functional>
#include <iterator>

#include "base/escape.h"
#include "base/text.h"
#include "base/units.h"
#include "decoder/output/timechart/formats.h"
#include "decoder/output/views/formats.h"

namespace auxreel::timechart {
namespace {

// In pixels.
constexpr double kMargin = 10;
constexpr double kPlotLeft = 210;
constexpr double kLineHeight = 16;
constexpr double kCpuHeight = 22;
constexpr double kStripHeight = 16;
constexpr double kRowSpacing = 4;
constexpr double kCharacterWidth = 5.6;  // Of text on a bar.
constexpr double kThinnest = 0.4;

// What keeps the file small, however long the recording.
constexpr std::size_t kMaxDrawn = 6000;
constexpr int kCoarsestPixels = 8;
constexpr std::size_t kMaxStackBytes = 500 << 10;

// Told apart also by those who confuse red and green.
constexpr std::array<std::string_view, kPaintCount> kColours{
    "#2f6fc1", "#f2b632", "#d1495b", "#dfe3e8", "#d5ece3", "#a3d4c0",
    "#66b59a", "#c9b8e6", "#1b9e9e", "#7b52ab", "#8c6d31", "#5fae3f",
    "#e57ab1", "#b7d3ea", "#e11d1d", "#222222", "#e11d1d"};

constexpr std::string_view kStyle =
    "text{font:11px sans-serif;fill:#1c2430}.h{font-size:15px;font-weight:bold}.q{fill:#5b6675}"
    ".e{text-anchor:end}.m{text-anchor:middle}.b,.w{font-size:9px;pointer-events:none}.w{fill:#fff}"
    ".grid{stroke:#e4e7eb}.back{fill:#f7f8fa}.t1{fill:#5b93d6}.t2{fill:#1d4c8c}.hot{fill:#ff5a00}"
    ".wake{stroke:#222;stroke-width:.5;stroke-opacity:.55;fill:#222}.lost{stroke:#e11d1d;"
    "stroke-dasharray:4 3}rect:hover,.wake:hover{stroke:#000;stroke-width:1;stroke-opacity:1}";

struct Strip {
  Lane* lane;
  LaneKind kind;
  double top;
  double height;
};

std::string EscapedLines(std::string_view text) {
  std::string escaped;
  for (const std::string_view line : Split(text, '\n')) {
    if (!escaped.empty()) escaped += '\n';
    AppendXmlText(escaped, line);
  }
  return escaped;
}

// 1, 2 or 5 times a power of ten.
std::uint64_t RoundStep(double at_least) {
  for (std::uint64_t power = 1;; power *= 10) {
    for (const std::uint64_t step : {power, 2 * power, 5 * power}) {
      if (static_cast<double>(step) >= at_least || power > UINT64_MAX / 100) return step;
    }
  }
}

class Drawing {
 public:
  Drawing(Chart& chart, const Options& options)
      : chart_(chart),
        options_(options),
        rows_(ChooseRows(chart, options)),
        right_(options.width - kMargin),
        ns_per_pixel_(static_cast<double>(std::max<std::uint64_t>(chart.to.ns - chart.from.ns, 1)) /
                      (right_ - kPlotLeft)) {}

  // The rows are drawn first, from y = 0, since the legend above them lists only what they use.
  std::string Draw() {
    for (const std::int32_t cpu : rows_.cpus) PlaceCpu(cpu);
    if (!rows_.cpus.empty()) bottom_ += 2 * kRowSpacing;
    for (const std::int32_t tid : rows_.tasks) PlaceTask(tid);
    strips_.push_back({&chart_.gaps, LaneKind::kGaps, 0, bottom_});
    Coarsen();
    ChooseStacks();
    DrawAxis();
    // Lines go over the bars.
    std::ranges::stable_sort(strips_, {}, &Strip::kind);
    for (const Strip& strip : strips_) DrawStrip(strip);
    const std::string plot = std::exchange(out_, {});

    const double top = DrawLegend(DrawHeading()) + kLineHeight + kMargin;
    return fmt::format(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} "
        "{1}\" style=\"background:#fff\">\n<style>{2}</style>\n{3}<g transform=\"translate(0 "
        "{4})\">\n{5}</g>\n</svg>\n",
        options_.width, top + bottom_ + kLineHeight + kMargin, Style(), out_, top, plot);
  }

 private:
  template <typename... Args>
  void Put(fmt::format_string<Args...> format, Args&&... args) {
    fmt::format_to(std::back_inserter(out_), format, std::forward<Args>(args)...);
  }

  void PutText(double x, double y, std::string_view css, std::string_view text,
               std::string_view tooltip = {}) {
    Put(R"(<text x="{:.1f}" y="{:.1f}" class="{}">)", x, y, css);
    AppendXmlText(out_, text);
    if (!tooltip.empty()) Put("<title>{}</title>", EscapedLines(tooltip));
    Put("</text>\n");
  }

  void PutBox(double x, double y, double width, double height, std::string_view css,
              std::string_view title = {}) {
    Put(R"(<rect x="{:.2f}" y="{:.5g}" width="{:.2f}" height="{:.3g}" class="{}")", x, y, width,
        height, css);
    title.empty() ? Put("/>\n") : Put(">{}</rect>\n", title);
  }

  [[nodiscard]] double X(PerfTime time) const {
    return kPlotLeft + static_cast<double>(time.ns - chart_.from.ns) / ns_per_pixel_;
  }

  std::string Css(Paint paint) {
    used_.set(static_cast<std::size_t>(paint));
    return fmt::format("p{}", static_cast<int>(paint));
  }

  static std::string Style() {
    std::string style;
    for (std::size_t i = 0; i < kPaintCount; ++i)
      style += fmt::format(".p{}{{fill:{}}}", i, kColours[i]);
    return style.append(kStyle);
  }

  void PlaceStrip(std::initializer_list<std::pair<Lane*, LaneKind>> lanes, double height) {
    PutBox(kPlotLeft, bottom_, right_ - kPlotLeft, height, "back");
    for (const auto& [lane, kind] : lanes) strips_.push_back({lane, kind, bottom_, height});
    bottom_ += height + 1;
  }

  void PlaceCpu(std::int32_t number) {
    Cpu& cpu = chart_.cpus.at(number);
    const double baseline = bottom_ + kCpuHeight / 2 + 4;
    PutText(kMargin, baseline, "cpu", fmt::format("CPU {}", number));
    if (cpu.switches > 0) {
      const double busy = Percent(cpu.running_ns, chart_.to.ns - chart_.from.ns);
      PutText(kPlotLeft - 6, baseline, "q e", fmt::format("{:.0f}% busy", busy));
    }
    PlaceStrip({{&cpu.c_states, LaneKind::kCStates}, {&cpu.tasks, LaneKind::kCpuTasks}},
               kCpuHeight);
    if (!cpu.frequency.empty()) {
      PutText(kPlotLeft - 6, bottom_ + 12, "q e", "frequency");
      PlaceStrip({{&cpu.frequency, LaneKind::kFrequency}}, kStripHeight);
      for (const Segment& level : cpu.frequency.segments())
        top_khz_ = std::max(top_khz_, Khz(level));
    }
    bottom_ += kRowSpacing;
  }

  void PlaceTask(std::int32_t tid) {
    Task& task = chart_.tasks.at(tid);
    PutText(kMargin, bottom_ + 12, "task", TaskName(chart_, tid), Tooltip(task));
    task_middles_[tid] = bottom_ + kStripHeight / 2;
    strips_.push_back({&task.wakeups, LaneKind::kWakeups, bottom_, kStripHeight});
    if (!task.states.empty()) {
      PutText(kPlotLeft - 6, bottom_ + 12, "q e", FormatNanoseconds(task.Time(Paint::kRunning)));
      PlaceStrip({{&task.states, LaneKind::kStates}}, kStripHeight);
    }
    if (!task.io.empty()) {
      PutText(kPlotLeft - 6, bottom_ + 12, "q e", FormatSize(task.IoBytes()));
      PlaceStrip({{&task.io, LaneKind::kIo}},
                 task.states.empty() ? 2 * kStripHeight : kStripHeight);
    }
    bottom_ += kRowSpacing;
  }

  // Detail finer than a pixel is kept while there is little of it, for those who zoom in.
  void Coarsen() {
    const auto drawn = [&] {
      std::size_t count = 0;
      for (const Strip& strip : strips_) count += strip.lane->size();
      return count;
    };
    for (int quarters = 1; quarters <= 4 * kCoarsestPixels && drawn() > kMaxDrawn; quarters *= 2) {
      for (const Strip& strip : strips_) {
        strip.lane->Coarsen(static_cast<std::uint64_t>(quarters * ns_per_pixel_ / 4));
      }
    }
  }

  // Each tooltip has its own copy of a back trace. If there are too many, the longest intervals
  // win.
  void ChooseStacks() {
    std::vector<std::pair<std::uint64_t, std::size_t>> sizes;
    for (const Strip& strip : strips_) {
      for (const Segment& segment : strip.lane->segments()) {
        sizes.emplace_back(segment.duration(), chart_.stacks[segment.stack].size());
      }
    }
    std::ranges::sort(sizes, std::greater());
    std::size_t total = 0;
    for (const auto& [duration, size] : sizes) {
      total += size;
      if (total <= kMaxStackBytes) continue;
      shortest_with_stack_ = duration + 1;
      return;
    }
  }

  [[nodiscard]] std::string Title(LaneKind kind, const Segment& segment) const {
    std::string text = Tooltip(chart_, kind, segment);
    if (segment.stack != 0 && segment.duration() >= shortest_with_stack_) {
      const bool switched = kind == LaneKind::kStates || kind == LaneKind::kCpuTasks;
      text += (switched ? "\nleft the CPU in:\n" : "\nfrom:\n") + chart_.stacks[segment.stack];
    }
    return "<title>" + EscapedLines(text) + "</title>";
  }

  void DrawAxis() {
    const std::uint64_t step = RoundStep(70 * ns_per_pixel_);
    const std::uint64_t start = chart_.coverage.Offset(chart_.from);
    const auto [unit, unit_name] = step >= 100'000'000 ? std::pair(1e9, "s")
                                   : step >= 100'000   ? std::pair(1e6, "ms")
                                                       : std::pair(1e3, "µs");
    const std::uint64_t span = chart_.to.ns - chart_.from.ns;
    for (std::uint64_t at = (step - start % step) % step; at <= span; at += step) {
      const double x = X({chart_.from.ns + at});
      Put(R"(<path d="M{:.1f} -4V{}" class="grid"/>)", x, bottom_);
      const std::string label =
          fmt::format("{:.12g} {}", static_cast<double>(start + at) / unit, unit_name);
      for (const double y : {-7.0, bottom_ + 12})
        PutText(x, y, x > right_ - 20 ? "q e" : "q m", label);
      if (span - at < step) break;
    }
  }

  void DrawStrip(const Strip& strip) {
    if (strip.kind == LaneKind::kIo) return DrawCalls(strip);
    for (const Segment& segment : strip.lane->segments()) {
      if (strip.kind == LaneKind::kWakeups) {
        DrawWakeup(strip, segment);
      } else if (strip.kind == LaneKind::kGaps) {
        Css(Paint::kGap);
        Put(R"(<path d="M{:.2f} 0V{}" class="lost">{}</path>)", X(segment.to), bottom_,
            Title(strip.kind, segment));
      } else {
        const double share = strip.kind == LaneKind::kFrequency ? Khz(segment) / top_khz_ : 1;
        DrawBar(strip, segment, X(segment.to), share);
      }
    }
  }

  // Polls lie behind the rest, or a server's would hide all its transfers.
  void DrawCalls(const Strip& strip) {
    std::array<std::vector<const Segment*>, 2> layers;
    double largest = 0;
    for (const Segment& call : strip.lane->segments()) {
      layers[call.paint == Paint::kPoll && !call.mixed ? 0 : 1].push_back(&call);
      largest = std::max(largest, call.amount);
    }
    for (const auto& calls : layers) {
      for (std::size_t i = 0; i < calls.size(); ++i) {
        DrawCall(strip, *calls[i], i + 1 < calls.size() ? calls[i + 1]->from : chart_.to, largest);
      }
    }
  }

  // Short calls are stretched to be seen, but not over the next one.
  void DrawCall(const Strip& strip, const Segment& call, PerfTime next, double largest) {
    const auto least = static_cast<std::uint64_t>(options_.io_min_time.count());
    const PerfTime end = std::max(call.to, std::min(PerfTime{call.from.ns + least}, next));
    constexpr double kLowest = 0.15;
    const bool by_size =
        call.amount > 0 && call.time_by_paint[static_cast<int>(Paint::kError)] == 0;
    const bool moved_nothing = !call.mixed && call.amount == 0 && call.paint != Paint::kSync &&
                               call.paint != Paint::kPoll && call.paint != Paint::kError;
    DrawBar(strip, call, X(end),
            by_size         ? std::max(kLowest, call.amount / largest)
            : moved_nothing ? kLowest
                            : 1);
  }

  // A segment that stands for several is a stack, with a height for each paint's share of its time.
  void DrawBar(const Strip& strip, const Segment& segment, double right, double share) {
    const double x = X(segment.from);
    const double width = std::max(right - x, kThinnest);
    const double height = strip.height * share;
    const std::string title = Title(strip.kind, segment);
    double y = strip.top + strip.height;
    if (segment.count == 1 || strip.kind == LaneKind::kFrequency || segment.duration() == 0) {
      PutBox(x, y - height, width, height, CssOf(strip.kind, segment, segment.paint), title);
    } else {
      double whole = static_cast<double>(segment.duration());
      if (strip.kind == LaneKind::kIo) {
        whole = 0;
        for (const float time : segment.time_by_paint) whole += time;
      }
      // C-states share a strip with the CPU's tasks, and hang from its top.
      const bool hangs = strip.kind == LaneKind::kCStates;
      if (hangs) y = strip.top;
      Put("<g>{}", title);
      for (std::size_t i = 0; i < kPaintCount; ++i) {
        if (segment.time_by_paint[i] == 0) continue;
        const double part = std::max(height * segment.time_by_paint[i] / whole, kThinnest);
        PutBox(x, hangs ? y : y - part, width, part,
               CssOf(strip.kind, segment, static_cast<Paint>(i)));
        y += hangs ? part : -part;
      }
      Put("</g>");
    }
    const std::string label = ShortLabel(chart_, strip.kind, segment);
    if (!label.empty() && static_cast<double>(label.size()) * kCharacterWidth + 2 <= width) {
      const bool dark = segment.paint == Paint::kRunning || segment.paint == Paint::kBlocked ||
                        segment.paint == Paint::kError;
      PutText(x + width / 2, strip.top + strip.height / 2 + 3, dark ? "w m" : "b m", label);
    }
  }

  std::string CssOf(LaneKind kind, const Segment& segment, Paint paint) {
    std::string css = Css(paint);
    if (paint != Paint::kRunning) return css;
    if (segment.highlighted) {
      highlighted_ = true;
      return "hot";
    }
    // Shades tell a CPU's tasks apart.
    const int shade = kind == LaneKind::kCpuTasks && !segment.mixed ? segment.subject % 3 : 0;
    return shade == 0 ? css : fmt::format("t{}", shade);
  }

  // A line from the waker's row, if it has one, to a dot at the edge of the woken task's.
  void DrawWakeup(const Strip& strip, const Segment& wakeup) {
    Css(Paint::kWakeup);
    const auto waker = task_middles_.find(wakeup.subject);
    const double from = waker != task_middles_.end() ? waker->second : strip.top - 3;
    const double to = from <= strip.top ? strip.top : strip.top + strip.height;
    Put(R"(<path d="M{:.2f} {}V{}l-1.2 {}h2.4l-1.2 {}" class="wake">{}</path>)"
        "\n",
        X(wakeup.from), from, to, from <= to ? -2.5 : 2.5, from <= to ? 2.5 : -2.5,
        Title(strip.kind, wakeup));
  }

  double DrawHeading() {
    double y = kMargin + 14;
    PutText(kMargin, y, "h", chart_.host.empty() ? "Timechart" : "Timechart: " + chart_.host);
    std::vector<std::string> sentences = Sentences(chart_.coverage);
    if (rows_.tasks_left_out > 0) {
      sentences.push_back(fmt::format("{} less active tasks are left out: see -n and -p.",
                                      FormatCount(rows_.tasks_left_out)));
    }
    if (shortest_with_stack_ > 0) {
      sentences.push_back(
          fmt::format("Intervals under {} go without back traces: see --from and --to.",
                      FormatNanoseconds(shortest_with_stack_)));
    }
    for (const std::string& sentence : sentences) PutText(kMargin, y += kLineHeight, "q", sentence);
    return y;
  }

  double DrawLegend(double y) {
    double x = right_;
    const auto entry = [&](std::string_view css, std::string_view name) {
      const double width = 30 + static_cast<double>(name.size()) * 6;
      if (x + width > right_) {
        x = kMargin;
        y += kLineHeight + 4;
      }
      PutBox(x, y - 9, css == "line" ? 1.5 : 11, 11, css);
      PutText(x + 15, y, "legend", name);
      x += width;
    };
    constexpr std::array<std::string_view, kPaintCount> kMeanings{
        "", "waiting for a CPU", "blocked on I/O", "", "idle, C0-C1", "C2-C3", "C4 and deeper"};
    for (std::size_t i = 0; i < kPaintCount; ++i) {
      const auto paint = static_cast<Paint>(i);
      if (!used_[i]) continue;
      entry(paint == Paint::kWakeup ? "line" : Css(paint),
            kMeanings[i].empty() ? NameOf(paint) : kMeanings[i]);
    }
    if (highlighted_) entry("hot", "highlighted");
    return y;
  }

  Chart& chart_;
  const Options& options_;
  const Rows rows_;
  const double right_;
  const double ns_per_pixel_;

  std::vector<Strip> strips_;
  std::map<std::int32_t, double> task_middles_;
  double bottom_ = 0;
  double top_khz_ = 1;
  std::uint64_t shortest_with_stack_ = 0;
  std::bitset<kPaintCount> used_;
  bool highlighted_ = false;
  std::string out_;
};

}  // namespace

std::string DrawSvg(Chart& chart, const Options& options) { return Drawing(chart, options).Draw(); }

}  // namespace auxreel::timechart
