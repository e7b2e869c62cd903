#include "proto/names/carried_names.h"

#include <algorithm>
#include <bit>

#include "base/byte_cursor.h"
#include "proto/names/mapped_path.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

constexpr std::uint32_t kImageType = 1;
constexpr std::uint32_t kNameType = 2;
constexpr std::uint32_t kPltFlag = 1;
constexpr std::uint32_t kEnteredFlag = 2;
constexpr std::uint32_t kBoundedFlag = 4;
constexpr std::uint32_t kColdFlag = 8;
constexpr std::size_t kMaxCarriedText = 16 << 10;

void AppendText(Bytes& out, std::string_view text) {
  AppendCString(out, text.substr(0, text.find('\0')));
}

std::string_view TakeText(ByteCursor& in) { return in.TakeCString().substr(0, kMaxCarriedText); }

void AppendItem(std::uint32_t type, ByteSpan body, Bytes& out) {
  AppendValue(out, type, static_cast<std::uint32_t>(body.size()));
  Append(out, body);
}

NamedImage ReadImage(std::uint32_t number, ByteCursor& in) {
  NamedImage image{number};
  image.key.device_major = in.Read<std::uint32_t>();
  image.key.device_minor = in.Read<std::uint32_t>();
  const auto id_size = in.Read<std::uint32_t>();
  image.key.inode = in.Read<std::uint64_t>();
  image.key.inode_generation = in.Read<std::uint64_t>();
  image.version = in.Read<std::uint64_t>();
  image.since = {in.Read<std::uint64_t>()};
  image.build_id = MakeBuildId(in.Take(id_size));
  image.key.path = TakeText(in);
  return image;
}

CarriedName ReadName(ByteCursor& in) {
  const auto flags = in.Read<std::uint32_t>();
  CarriedName name{.offset = in.Read<std::uint64_t>(),
                   .size = in.Read<std::uint64_t>(),
                   .since = {in.Read<std::uint64_t>()},
                   .plt = (flags & kPltFlag) != 0,
                   .bounded = (flags & kBoundedFlag) != 0,
                   .cold = (flags & kColdFlag) != 0,
                   .entered = (flags & kEnteredFlag) != 0};
  auto aliases = in.Read<std::uint32_t>();
  name.dso = TakeText(in);
  name.name = TakeText(in);
  for (; aliases > 0 && in.ok(); --aliases) name.aliases.emplace_back(TakeText(in));
  return name;
}

// The latest, and of those the innermost.
bool Outranks(const CarriedName& a, const CarriedName& b) {
  return std::tuple(a.since, a.offset, b.size) > std::tuple(b.since, b.offset, a.size);
}

}  // namespace

ImageKey ImageKey::Of(const MmapRecord& mapping) {
  if (mapping.pid == -1) return {std::string(kKernelName)};
  if (IsAnonymousCode(mapping)) {
    return {.path = "//anon", .inode = static_cast<std::uint32_t>(mapping.pid)};
  }
  if (mapping.path == kVdsoName) return {mapping.start <= UINT32_MAX ? "[vdso32]" : "[vdso]"};
  return {std::string(mapping.path), mapping.device_major, mapping.device_minor, mapping.inode,
          mapping.inode_generation};
}

void AppendNamedImage(const NamedImage& image, Bytes& out) {
  Bytes body;
  AppendValue(body, image.number, image.key.device_major, image.key.device_minor,
              std::uint32_t{image.build_id.size}, image.key.inode, image.key.inode_generation,
              image.version, image.since.ns);
  Append(body, std::as_bytes(std::span(image.build_id.bytes).first(image.build_id.size)));
  AppendText(body, image.key.path);
  AppendItem(kImageType, body, out);
}

void AppendCarriedName(std::uint32_t image, const CarriedName& name, Bytes& out) {
  Bytes body;
  const std::uint32_t flags = (name.plt ? kPltFlag : 0) | (name.entered ? kEnteredFlag : 0) |
                              (name.bounded ? kBoundedFlag : 0) | (name.cold ? kColdFlag : 0);
  AppendValue(body, image, flags, name.offset, name.size, name.since.ns,
              static_cast<std::uint32_t>(name.aliases.size()));
  AppendText(body, name.dso);
  AppendText(body, name.name);
  for (const std::string& alias : name.aliases) AppendText(body, alias);
  AppendItem(kNameType, body, out);
}

void CarriedNames::Add(ByteSpan payload) {
  for (ByteCursor items(payload); !items.rest().empty();) {
    const auto type = items.Read<std::uint32_t>();
    ByteCursor in(items.Take(items.Read<std::uint32_t>()));
    const auto number = in.Read<std::uint32_t>();
    if (type == kImageType) {
      const NamedImage image = ReadImage(number, in);
      if (in.ok()) Add(image);
    } else if (type == kNameType) {
      CarriedName name = ReadName(in);
      const auto table = by_number_.find(number);
      if (in.ok() && table != by_number_.end()) Add(*table->second, std::move(name));
    }
  }
}

void CarriedNames::Add(const NamedImage& image) {
  Table& table = tables_[{image.key.path, image.build_id, image.version}];
  table.build_id = image.build_id;
  newest_ = std::max(newest_, image.since);
  by_number_[image.number] = &table;
  by_key_[image.key][image.since] = &table;
}

void CarriedNames::Add(Table& table, CarriedName name) {
  newest_ = std::max(newest_, name.since);
  const int width = std::min(static_cast<int>(std::bit_width(name.size)), 63);
  CarriedName*& place = table.by_width[width][{name.offset, name.since}];
  if (place != nullptr && place->size == name.size && place->name == name.name) {
    place->entered |= name.entered;
  } else {
    place = &names_.emplace_back(std::move(name));
  }
}

const CarriedNames::Table* CarriedNames::TableOf(const MmapRecord& mapping, PerfTime time) const {
  const ImageKey key = ImageKey::Of(mapping);
  if (mapping.build_id.size != 0 && mapping.pid != -1) {
    const auto table = tables_.find({key.path, mapping.build_id, 0});
    return table == tables_.end() ? nullptr : &table->second;
  }
  const auto meanings = by_key_.find(key);
  if (meanings == by_key_.end()) return nullptr;
  const auto after = meanings->second.upper_bound(time);
  return (after == meanings->second.begin() ? after : std::prev(after))->second;
}

const CarriedName* CarriedNames::Find(const MmapRecord& mapping, std::uint64_t offset,
                                      PerfTime time) const {
  const Table* table = TableOf(mapping, time);
  if (table == nullptr) return nullptr;
  const CarriedName* best = nullptr;
  for (const auto& [width, names] : table->by_width) {
    for (auto end = names.upper_bound({offset, kEndOfTime}); end != names.begin();) {
      const std::uint64_t start = std::prev(end)->first.first;
      if ((offset - start) >> width != 0) break;
      end = names.lower_bound({start, PerfTime{}});
      const auto after = names.upper_bound({start, time});
      if (after == end) continue;
      const CarriedName* name = std::prev(after)->second;
      if (offset - start < name->size && (best == nullptr || Outranks(*name, *best))) best = name;
    }
  }
  return best != nullptr ? best : &unnamed_;
}

BuildId CarriedNames::BuildIdOf(const MmapRecord& mapping) const {
  const Table* first = TableOf(mapping, {});
  return first != nullptr && first == TableOf(mapping, kEndOfTime) ? first->build_id : BuildId{};
}

}  // namespace auxreel
