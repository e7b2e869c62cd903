#include "proto/perfdata/truncations.h"

#include <utility>

#include "proto/record/sideband.h"

namespace auxreel {

void Truncations::Note(const EventTable& events, ByteSpan aux_record) {
  const Bytes aligned(aux_record.begin(), aux_record.end());
  const auto sideband = events.SidebandOf(Record(aligned.data()));
  const auto* aux = sideband ? std::get_if<AuxRecord>(&sideband->body) : nullptr;
  if (aux == nullptr || (aux->flags & PERF_AUX_FLAG_TRUNCATED) == 0) return;
  // Each chunk of a snapshot is a whole ring, in which an offset means nothing.
  if ((aux->flags & PERF_AUX_FLAG_OVERWRITE) != 0) return;
  by_cpu_[sideband->id.cpu].insert(aux->offset + aux->size);
  by_thread_[sideband->id.tid].insert(aux->offset + aux->size);
}

std::vector<AuxChunk> Truncations::Split(std::vector<AuxChunk> chunks) const {
  std::vector<AuxChunk> pieces;
  for (AuxChunk& rest : chunks) {
    const Offsets& all = rest.cpu != -1 ? by_cpu_ : by_thread_;
    if (const auto own = all.find(rest.cpu != -1 ? rest.cpu : rest.tid); own != all.end()) {
      for (auto stop = own->second.lower_bound(rest.offset);
           stop != own->second.end() && *stop - rest.offset < rest.bytes.size(); ++stop) {
        const std::uint64_t before = *stop - rest.offset;
        if (before > 0) pieces.emplace_back(rest).bytes = rest.bytes.Slice(0, before);
        rest.bytes = rest.bytes.Slice(before, rest.bytes.size() - before);
        rest.offset = *stop;
        rest.after_loss = true;
      }
    }
    pieces.push_back(std::move(rest));
  }
  return pieces;
}

}  // namespace auxreel
