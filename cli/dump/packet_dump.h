#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "base/result.h"
#include "cli/dump/dump_text.h"
#include "decoder/pt/packet.h"
#include "proto/event/source.h"

namespace auxreel {

using PacketCounts = std::map<pt::PacketType, std::uint64_t>;

// Lists and counts the packets of one PT stream, which comes in pieces that may end anywhere.
class PacketDump {
 public:
  // Without `text` it only counts. The errata of some CPUs change where a packet ends.
  PacketDump(std::string_view cpu_id, DumpText* text, PacketCounts& counts);

  // For bytes that may begin inside a packet.
  void SkipToPsb();

  // `offset` is what to print for the first byte.
  Result<> Add(const TraceBytes& bytes, std::uint64_t offset);
  void Add(ByteSpan bytes, std::uint64_t offset);

  // Tells of a packet that is left open.
  void Finish();

 private:
  [[nodiscard]] std::uint64_t OffsetOf(std::size_t index, std::size_t carried,
                                       std::uint64_t offset) const;
  ByteSpan PassUpToPsb(ByteSpan bytes);

  DumpText* text_;
  PacketCounts& counts_;
  pt::PacketParser parser_;
  Bytes open_;  // The start of a packet, or of a PSB that is being looked for.
  std::uint64_t open_offset_ = 0;
  bool wants_psb_ = false;
  std::uint64_t skipped_ = 0;
};

}  // namespace auxreel
