#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "base/escape.h"
#include "decoder/output/views/formats.h"

namespace auxreel {
namespace {

// In pixels. The script has the same figures.
constexpr int kWidth = 1200;
constexpr int kMargin = 10;
constexpr int kRow = 17;
constexpr double kCharacter = 6.7;

constexpr std::string_view kStyle = R"(<style>
text { font: 11px "DejaVu Sans Mono", Menlo, Consolas, monospace; fill: #1b1b1b; }
#title { font-size: 16px; font-weight: bold; }
.note { fill: #555; }
#frames rect { height: 16px; rx: 2px; }
#frames g, #reset { cursor: pointer; }
#frames text { pointer-events: none; }
#frames g:hover rect { stroke: #000; }
#frames .above { opacity: 0.5; }
#frames .match rect { fill: #d98cff; }
input { width: 190px; font: 12px monospace; }
</style>
)";

// It reads names only from attributes and writes them only as text.
constexpr std::string_view kScript = R"(<script><![CDATA[
"use strict";
const byId = id => document.getElementById(id);
const frames = Array.from(byId("frames").children, node => ({
  node, name: node.dataset.name, start: +node.dataset.start, size: +node.dataset.size,
  depth: +node.dataset.depth, rect: node.querySelector("rect"), text: node.querySelector("text"),
}));

function fit(name, width) {
  const room = Math.floor((width - 6) / 6.7), letters = Array.from(name);
  return letters.length <= room ? name : room < 3 ? "" : letters.slice(0, room - 1).join("") + "…";
}

function zoom(focus) {
  const end = focus.start + focus.size;
  for (const frame of frames) {
    const above = frame.depth < focus.depth;
    const shown = frame.start < end && frame.start + frame.size > focus.start;
    frame.node.style.display = shown ? "" : "none";
    if (!shown) continue;
    const x = 10 + (above ? 0 : 1180 * (frame.start - focus.start) / focus.size);
    const width = above ? 1180 : 1180 * frame.size / focus.size;
    frame.node.classList.toggle("above", above);
    frame.rect.setAttribute("x", x);
    frame.rect.setAttribute("width", width);
    frame.text.setAttribute("x", x + 3);
    frame.text.textContent = fit(frame.name, width);
  }
  byId("reset").style.display = focus.depth ? "" : "none";
}

function search(words) {
  let pattern = null, sum = 0, counted = 0;
  try { pattern = new RegExp(words, "i"); } catch { /* Then it is plain text. */ }
  for (const frame of frames) {
    const match = words !== "" && (frame.name.includes(words) || !!pattern?.test(frame.name));
    frame.node.classList.toggle("match", match);
    if (!match || frame.start < counted) continue;
    sum += frame.size;
    counted = frame.start + frame.size;
  }
  byId("matched").textContent = words && `matched ${(100 * sum / frames[0].size).toFixed(1)}%`;
}

for (const frame of frames) frame.node.addEventListener("click", () => zoom(frame));
byId("reset").addEventListener("click", () => zoom(frames[0]));
byId("search").addEventListener("input", event => search(event.target.value));
document.addEventListener("keydown", event => {
  if (event.key === "Escape") zoom(frames[0]);
  if (event.key !== "/" || event.target === byId("search")) return;
  event.preventDefault();
  byId("search").focus();
});
]]></script>
)";

std::string Xml(std::string_view text) {
  std::string escaped;
  AppendXmlText(escaped, text);
  return escaped;
}

// `name` is valid UTF-8, and is cut between characters.
std::string Fit(const std::string& name, double width) {
  const auto room = static_cast<int>((width - 6) / kCharacter);
  int letters = 0;
  std::size_t cut = 0;
  for (std::size_t at = 0; at < name.size(); ++at) {
    if ((name[at] & 0xc0) == 0x80) continue;
    if (++letters == room) cut = at;
    if (letters > room) return room < 3 ? "" : name.substr(0, cut) + "…";
  }
  return name;
}

// A function has the same colour everywhere: warm in a program, yellow in a library, blue in the
// kernel. Threads are grey.
std::string ColourOf(const Routine* routine, std::uint32_t depth) {
  if (depth == 0) return "#d5d9de";
  unsigned hash = 0;
  for (const char c : routine->name) hash = hash * 31 + static_cast<unsigned char>(c);
  const std::string_view dso = routine->dso_name();
  const bool kernel = dso.starts_with("[kernel") || dso.find(".ko") != std::string_view::npos;
  const unsigned hue = kernel ? 195 : dso.find(".so") != std::string_view::npos ? 36 : 6;
  return fmt::format("hsl({},85%,{}%)", hue + hash % 20, 66 + hash / 20 % 12);
}

// `frame` is null for the one that holds them all.
FlameGraphOptions::Paint PaintByCost(const Profile& profile, const Profile::Node* frame) {
  const Profile::Node node = frame != nullptr ? *frame : Profile::Node{.total = profile.total};
  std::string tip =
      fmt::format("{} ({:.2f}%), of which {} its own", FormatCost(node.total, profile.unit),
                  Percent(node.total, profile.total), FormatCost(node.self, profile.unit));
  if (profile.traced && node.count > 0) tip += fmt::format("\ncalls: {}", FormatCount(node.count));
  return {ColourOf(node.routine, node.depth), tip};
}

class FlameGraph {
 public:
  FlameGraph(const Profile& profile, const FlameGraphOptions& options, int top)
      : profile_(profile), options_(options), top_(top) {}

  [[nodiscard]] double WidthOf(std::uint64_t cost) const {
    return Percent(cost, profile_.total) * (kWidth - 2 * kMargin) / 100;
  }

  [[nodiscard]] std::string Frame(const Profile::Node* frame, std::uint64_t start) const {
    const Profile::Node node = frame != nullptr ? *frame : Profile::Node{.total = profile_.total};
    const std::uint32_t depth = frame != nullptr ? node.depth + 1 : 0;
    const std::string name = frame != nullptr ? TerminalText(node.routine->name) : "all";
    const auto paint = options_.paint ? options_.paint(frame) : PaintByCost(profile_, frame);
    std::string tip = Xml(name) + '\n' + paint.tip;
    if (depth > 1 && node.routine->named()) tip += '\n' + Xml(node.routine->dso());
    const double x = kMargin + WidthOf(start);
    const double width = WidthOf(node.total);
    const int y = top_ + static_cast<int>(depth) * kRow;
    return fmt::format(
        R"(<g data-name="{}" data-depth="{}" data-start="{}" data-size="{}"><title>{}</title>)"
        R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="{}" fill="{}"/>)"
        R"(<text x="{:.1f}" y="{}">{}</text></g>)"
        "\n",
        Xml(name), depth, start, node.total, tip, x, y, width, kRow - 1, paint.colour, x + 3,
        y + 12, Xml(Fit(name, width)));
  }

 private:
  const Profile& profile_;
  const FlameGraphOptions& options_;
  int top_;
};

std::string Heading(std::string_view title, const std::vector<std::string>& notes, int height) {
  std::string text = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}">
{2}<rect width="{0}" height="{1}" fill="#fff"/>
<text id="title" x="{3}" y="24">{4}</text>
<text id="reset" x="740" y="23" style="display:none">[reset zoom]</text>
<text id="matched" x="860" y="23"></text>
<foreignObject x="985" y="7" width="210" height="28"><input xmlns="http://www.w3.org/1999/xhtml"
 id="search" placeholder="/ to search"/></foreignObject>
)",
      kWidth, height, kStyle, kMargin, Xml(title));
  int y = 28;
  for (const std::string& note : notes) {
    text += fmt::format("<text class=\"note\" x=\"{}\" y=\"{}\">{}</text>\n", kMargin, y += kRow,
                        Xml(note));
  }
  return text;
}

}  // namespace

Result<> WriteFolded(const Profile& profile, ByteSink& sink) {
  ChunkWriter out(sink);
  std::string path;
  std::vector<std::size_t> ends;  // Of each frame in `path`.
  for (const Profile::Node& node : profile.nodes) {
    ends.resize(node.depth);
    path.resize(ends.empty() ? 0 : ends.back());
    if (!ends.empty()) path += ';';
    const auto name_start = std::ssize(path);
    AppendTerminalText(path, node.routine->name);
    std::replace(path.begin() + name_start, path.end(), ';', ':');  // The format has no escapes.
    ends.push_back(path.size());
    if (node.self == 0) continue;
    out.buffer().Put(path);
    out.buffer().Put(' ');
    out.buffer().Decimal(node.self);
    out.buffer().Put('\n');
    out.AddedOther();
  }
  return out.Flush();
}

Result<> WriteFlameGraph(const Profile& profile, FlameGraphOptions options, ByteSink& sink) {
  const double min_percent = options.min_percent;
  const auto visible = [&](const Profile::Node& node) {
    return node.total > 0 && Percent(node.total, profile.total) >= min_percent;
  };
  std::uint64_t hidden = 0;
  for (const Profile::Node& node : profile.nodes) hidden += visible(node) ? 0 : node.self;
  std::vector<std::string>& notes = options.notes;
  if (hidden > 0) {
    notes.push_back(fmt::format("Frames under {}% are not drawn. Together they hold {:.2f}%.",
                                min_percent, Percent(hidden, profile.total)));
  }
  const int top = 40 + static_cast<int>(notes.size()) * kRow;
  const FlameGraph graph(profile, options, top);
  std::uint32_t rows = 1;
  for (const Profile::Node& node : profile.nodes) {
    if (visible(node)) rows = std::max(rows, node.depth + 2);
  }

  ChunkWriter out(sink);
  out.buffer().Put(Heading(options.title, notes, top + static_cast<int>(rows) * kRow + kMargin));
  out.buffer().Put("<g id=\"frames\">\n");
  out.buffer().Put(graph.Frame(nullptr, 0));
  std::vector<std::uint64_t> next{0};  // Where the next frame of each depth starts.
  for (const Profile::Node& node : profile.nodes) {
    next.resize(node.depth + 1);
    const std::uint64_t start = next.back();
    next.back() += node.total;
    next.push_back(start);
    if (visible(node)) out.buffer().Put(graph.Frame(&node, start));
    out.AddedOther();
  }
  out.buffer().Put("</g>\n");
  out.buffer().Put(kScript);
  out.buffer().Put("</svg>\n");
  return out.Flush();
}

}  // namespace auxreel
