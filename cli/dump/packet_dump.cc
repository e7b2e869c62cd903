#include "cli/dump/packet_dump.h"

#include <algorithm>
#include <utility>

#include "decoder/pt/config.h"

namespace auxreel {

PacketDump::PacketDump(std::string_view cpu_id, DumpText* text, PacketCounts& counts)
    : text_(text), counts_(counts) {
  const pt::Errata errata = pt::Errata::Of(cpu_id);
  parser_ = {.cyc_may_be_cut = errata.skd007, .tma_may_be_junk = errata.skz84};
}

void PacketDump::SkipToPsb() {
  Finish();
  wants_psb_ = true;
}

Result<> PacketDump::Add(const TraceBytes& bytes, std::uint64_t offset) {
  constexpr std::size_t kStep = 16 << 10;
  for (std::uint64_t done = 0; done < bytes.size(); done += kStep) {
    AUXREEL_ASSIGN(const Bytes piece,
                   bytes.Slice(done, std::min(kStep, bytes.size() - done)).ReadAll());
    Add(piece, offset + done);
    if (text_ != nullptr) AUXREEL_TRY(text_->FlushIfFull());
  }
  return {};
}

void PacketDump::Add(ByteSpan bytes, std::uint64_t offset) {
  Bytes joined = std::exchange(open_, {});
  const std::size_t carried = joined.size();
  Append(joined, bytes);
  ByteSpan rest = wants_psb_ ? PassUpToPsb(joined) : joined;
  const auto here = [&] { return OffsetOf(joined.size() - rest.size(), carried, offset); };

  while (!wants_psb_ && !rest.empty()) {
    const pt::Packet packet = parser_.Peek(rest);
    if (packet.type == pt::PacketType::kIncomplete) break;
    parser_.Pass(packet);
    std::size_t count = 1;
    if (packet.type == pt::PacketType::kPad) {
      while (count < rest.size() && rest[count] == std::byte{}) ++count;
    }
    counts_[packet.type] += count;
    if (text_ != nullptr) {
      std::string hex;
      for (const std::byte byte : rest.first(packet.size)) {
        hex += fmt::format("{:02x}", std::to_integer<unsigned>(byte));
      }
      text_->Line("{:#010x}    {:<22} {}{}", here(), hex, pt::Describe(packet),
                  count > 1 ? fmt::format(" x{}", count) : "");
    }
    rest = rest.subspan(count * packet.size);
  }
  open_offset_ = here();
  open_.assign(rest.begin(), rest.end());
}

std::uint64_t PacketDump::OffsetOf(std::size_t index, std::size_t carried,
                                   std::uint64_t offset) const {
  return index < carried ? open_offset_ + index : offset + (index - carried);
}

ByteSpan PacketDump::PassUpToPsb(ByteSpan bytes) {
  const auto psb = pt::FindPsb(bytes);
  const std::size_t passed = psb.value_or(bytes.size() - std::min(bytes.size(), pt::kPsbSize - 1));
  skipped_ += passed;
  if (psb) {
    if (text_ != nullptr && skipped_ > 0) text_->Line("{:14}({} bytes before a PSB)", "", skipped_);
    skipped_ = 0;
    wants_psb_ = false;
  }
  return bytes.subspan(passed);
}

void PacketDump::Finish() {
  if (wants_psb_) {
    if (text_ != nullptr && !open_.empty()) {
      text_->Line("{:14}({} bytes without a PSB)", "", skipped_ + open_.size());
    }
  } else if (!open_.empty()) {
    ++counts_[pt::PacketType::kIncomplete];
    if (text_ != nullptr) {
      text_->Line("{:#010x}    the trace ends {} bytes into a packet", open_offset_, open_.size());
    }
  }
  open_.clear();
  skipped_ = 0;
  wants_psb_ = false;
  parser_.item_size = 0;
}

}  // namespace auxreel
