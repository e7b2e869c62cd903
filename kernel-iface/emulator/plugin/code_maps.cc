#include "kernel-iface/emulator/plugin/code_maps.h"

#include <sys/mman.h>
#include <sys/user.h>

#include <algorithm>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "kernel-iface/procfs/lines.h"

namespace auxreel::emulator {

void CodeMaps::Announce(std::uint64_t start, std::uint64_t end, ThreadTracer& thread) {
  start -= start % PAGE_SIZE;
  end = AlignUp(end, PAGE_SIZE);
  // qemu maps code as readable data, so the host merges it with its neighbours.
  for (Map& map : ReadHostMaps(start, end)) {
    MmapRecord& record = map.record;
    const std::uint64_t first = std::max(start, record.start);
    record.size = std::min(end, record.start + record.size) - first;
    record.file_offset += first - record.start;
    record.start = first;
    Add(std::move(map), thread);
  }
}

bool CodeMaps::AnnounceAround(std::uint64_t address, ThreadTracer& thread) {
  if (std::ranges::any_of(maps_,
                          [&](const Map& map) { return map.Overlaps(address, address + 1); }))
    return false;
  for (Map& map : ReadHostMaps(address, address + 1)) Add(std::move(map), thread);
  return true;
}

void CodeMaps::AnnounceAgain(ThreadTracer& thread) const {
  for (const Map& map : maps_) map.Announce(thread);
}

void CodeMaps::Forget(std::uint64_t start, std::uint64_t end) {
  std::erase_if(maps_, [&](const Map& map) { return map.Overlaps(start, end); });
}

void CodeMaps::Add(Map map, ThreadTracer& thread) {
  Forget(map.record.start, map.record.start + map.record.size);
  map.Announce(thread);
  maps_.push_back(std::move(map));
}

void CodeMaps::Map::Announce(ThreadTracer& thread) const {
  MmapRecord told = record;
  told.pid = thread.slot().pid;
  told.tid = thread.slot().tid;
  told.path = path;
  thread.Record(told);
}

std::vector<CodeMaps::Map> CodeMaps::ReadHostMaps(std::uint64_t start, std::uint64_t end) {
  std::vector<Map> maps;
  const std::string text = ReadFile("/proc/thread-self/maps").value_or("");
  for (const std::string_view line : Split(text, '\n')) {
    const auto parsed = ParseMapsLine(line);
    if (!parsed) continue;
    Map map{*parsed, std::string(parsed->path)};
    if (!map.Overlaps(start, end)) continue;
    MmapRecord& record = map.record;
    record.path = {};
    record.prot |= PROT_READ | PROT_EXEC;
    if (record.inode == 0) {
      map.path = "//anon";
      record.file_offset = record.start;
    }
    maps.push_back(std::move(map));
  }
  return maps;
}

}  // namespace auxreel::emulator
