#include "decoder/trace/kernel_map.h"

#include <algorithm>

#include "decoder/program/kernel_files.h"
#include "proto/event/events.h"

namespace auxreel {
namespace {

constexpr std::size_t kPatchedSize = 256;  // Of a copy of code with pokes in it.

SidebandBody KernelRecordOf(const Mapping& mapping) {
  const Image& image = *mapping.image;
  MmapRecord record = image.record();
  record.start = mapping.start;
  record.size = mapping.end - mapping.start;
  if (image.kind() == Image::Kind::kKernel) return record;
  const std::uint16_t kind = image.kind() == Image::Kind::kBpf ? PERF_RECORD_KSYMBOL_TYPE_BPF
                                                               : PERF_RECORD_KSYMBOL_TYPE_OOL;
  return KsymbolRecord{record.start, static_cast<std::uint32_t>(record.size), kind, false,
                       record.path};
}

}  // namespace

bool KernelMap::Map(MmapRecord record, PerfTime time) {
  if (record.path.starts_with(kKernelName)) {
    // Old versions of perf let the kernel start at address 0.
    if (record.start == 0 && record.file_offset < record.size) {
      record.start = record.file_offset;
      record.size -= record.file_offset;
    }
    image_ = images_.Find(record);
  }
  return map_.Map(images_, record, time);
}

void KernelMap::Apply(const KsymbolRecord& record, PerfTime time) {
  map_.Replace(record.address, record.size, record.unregister ? nullptr : images_.Find(record),
               time);
  if (record.unregister) freed_.push_back({time, record.address, record.address + record.size});
}

void KernelMap::Apply(const TextPokeRecord& record, PerfTime time) {
  if (const auto mapping = MappingAt(record.address, kEndOfTime)) {
    pokes_.Add(record, mapping->image->id(), time);
    map_.NoteCodeChange(time);
  }
}

void KernelMap::Forget(PerfTime before) {
  map_.Forget(before);
  pokes_.Forget(before);
  for (; !freed_.empty() && freed_.front().time <= before; freed_.pop_front()) {
    pokes_.Remove(freed_.front().start, freed_.front().end, freed_.front().time);
  }
}

std::optional<Mapping> KernelMap::MappingAt(std::uint64_t address, PerfTime time) const {
  if (auto mapping = map_.MappingAt(address, time)) return mapping;
  // No record tells of a module that is loaded later, but kcore and kallsyms may have it.
  if (!image_ || !IsKernelAddress(address)) return std::nullopt;
  const std::uint64_t start = address & ~(ImageStore::kPageAlignment - 1);
  return Mapping{start, start + std::min(ImageStore::kPageAlignment, UINT64_MAX - start), start,
                 true, image_.get()};
}

ByteSpan KernelMap::WithPokes(ByteSpan bytes, const Mapping& mapping, std::uint64_t address,
                              PerfTime time, PinnedPages& pinned) const {
  const std::uint64_t size = std::min(kPatchedSize, mapping.end - address);
  const auto pokes = pokes_.Touching(address, address + size, mapping.image->id());
  // All that is handed out must have been searched for pokes.
  if (pokes_.size() > 0) bytes = bytes.first(std::min(bytes.size(), size));
  if (pokes.empty()) return bytes;

  // A trampoline has no bytes but those that were poked.
  Bytes copy(bytes.begin(), bytes.end());
  for (const TextPokes::Poke* poke : pokes) {
    const std::uint64_t skipped = address - poke->address;
    if (poke->time <= time && skipped < poke->new_bytes.size()) {
      copy.resize(std::max(copy.size(), std::min(size, poke->new_bytes.size() - skipped)));
    }
  }
  TextPokes::Patch(pokes, time, address, copy);
  return pinned.Keep(copy);
}

std::vector<Sideband> KernelMap::Preamble(PerfTime time) const {
  std::vector<Sideband> records;
  for (const Mapping& mapping : map_.Mappings(time))
    records.push_back({KernelRecordOf(mapping), {}, PERF_RECORD_MISC_KERNEL});
  for (const TextPokes::Poke* poke : pokes_.Touching(0, UINT64_MAX, 0)) {
    if (poke->time > time) continue;
    records.push_back({TextPokeRecord{poke->address, poke->old_bytes, poke->new_bytes},
                       {},
                       PERF_RECORD_MISC_KERNEL});
  }
  return records;
}

}  // namespace auxreel
