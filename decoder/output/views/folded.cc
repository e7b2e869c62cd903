#include <algorithm>
#include <string>
#include <vector>

#include "base/escape.h"
#include "decoder/output/views/formats.h"

namespace auxreel {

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

}  // namespace auxreel
