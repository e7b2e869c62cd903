#include "decoder/pt/scan_ahead.h"

#include <span>

namespace auxreel::pt {
namespace {

// More would keep the lanes no busier, and leave the second-level cache.
constexpr std::size_t kMostSegments = 16;
constexpr std::size_t kMostPaths = 256;

}  // namespace

// Reads the packets between two paths.
class ScanAhead::Reader {
 public:
  Reader(const Config& config, const State& state, ByteSpan bytes)
      : config_(config),
        parser_(state.position.parser),
        range_{.bytes = bytes, .ip = state.position.ip, .last_ip = state.position.last_ip} {}

  [[nodiscard]] const PacketScanner::Range& range() const { return range_; }

  void Pass(const PacketScan& scan) {
    range_.bytes = range_.bytes.subspan(scan.size);
    range_.last_ip = scan.last_ip;
  }

  // Goes to the next packet that a path can start with. False if there is no telling.
  bool ReadLead(Lead& lead, Path& path) {
    using enum PacketType;
    lead.hops.clear();
    path.continues = true;
    for (;;) {
      const Packet packet = parser_.Peek(range_.bytes);
      if (packet.type == kIncomplete || packet.type == kBad || packet.type == kOverflow)
        return false;
      const bool stays = packet.type == kTip && !interrupted_ && !changes_mode_ &&
                         config_.KeepsContext(range_.ip, AddressOf(packet));
      if (packet.type == kTnt || stays) return true;
      parser_.Pass(packet);
      range_.bytes = range_.bytes.subspan(packet.size);
      if (packet.type == kPsb) {
        lead.hops.clear();
        path.continues = false;
        path.start.returns.addresses.clear();
        range_.last_ip = 0;
      }
      Take(packet, lead, path);
    }
  }

 private:
  [[nodiscard]] std::uint64_t AddressOf(const Packet& packet) const {
    return ExpandIp(packet.detail, packet.payload, range_.last_ip);
  }

  void Take(const Packet& packet, Lead& lead, Path& path) {
    using enum PacketType;
    if (packet.type == kPsb || packet.type == kPsbEnd) {
      in_psb_ = packet.type == kPsb;
      interrupted_ = changes_mode_ = only_locates_ = false;
    }
    changes_mode_ |= packet.type == kModeExec;
    only_locates_ |= packet.announces_fup || packet.type == kModeTsx;
    if (packet.type < kTip || packet.type > kFup) return;

    const std::uint64_t address = range_.last_ip = AddressOf(packet);
    if (packet.detail != 0) range_.ip = address;
    if (in_psb_ || (packet.type == kTipEnable && lead.hops.empty())) {
      path.start.ip = address;
    } else if (packet.type == kFup) {
      lead.hops.push_back({address, address});
    } else if (interrupted_ || packet.type == kTipEnable) {
      if (!lead.hops.empty()) lead.hops.back().to = address;
    } else {
      lead.hops.push_back({std::nullopt, address});
    }
    interrupted_ = packet.type == kFup && !only_locates_ && !changes_mode_;
    changes_mode_ = only_locates_ = false;
  }

  const Config& config_;
  PacketParser parser_;
  PacketScanner::Range range_;
  bool in_psb_ = false;
  bool interrupted_ = false;
  bool changes_mode_ = false;
  bool only_locates_ = false;
};

void ScanAhead::Make(const State& state, ByteSpan bytes, std::size_t most_bytes,
                     const Spaces& spaces, PacketScanner& scanner, RunFollower& follower) {
  Reader reader(config_, state, bytes);
  const auto offset = [&] { return state.offset + (bytes.size() - reader.range().bytes.size()); };
  Clear();
  for (std::size_t segments = 0; count_ < kMostPaths; ++count_) {
    if (count_ == paths_.size()) {
      paths_.emplace_back();
      leads_.emplace_back();
    }
    Path& path = paths_[count_];
    Lead& lead = leads_[count_];
    lead.from = offset();
    if (count_ == 0) path.start = {state.position.ip, state.returns};
    if (!reader.ReadLead(lead, path)) break;
    lead.to = offset();
    path.continues &= count_ > 0;
    if (lead.to - state.offset >= most_bytes || (!path.continues && ++segments > kMostSegments)) {
      break;
    }
    scanner.Scan(reader.range(), path.scan);
    if (path.scan.decisions() == 0) break;
    reader.Pass(path.scan);
    size_ += path.scan.size;
    path.status = Path::Status::kNotFollowed;
    if (!path.continues) Replay(lead, spaces, path);
  }
  follower.Follow(std::span(paths_).first(count_), [&](const Path& before, Path& next) {
    next.start = before.end;
    Replay(leads_[static_cast<std::size_t>(&next - paths_.data())], spaces, next);
  });
}

ScanAhead::Found ScanAhead::At(std::uint64_t offset) {
  while (next_ < count_ && leads_[next_].to < offset) ++next_;
  if (exhausted() || offset < leads_[next_].from) return {};
  if (offset < leads_[next_].to) return {.to_walk = leads_[next_].to - offset};
  return {.path = &paths_[next_++]};
}

// Moves the path's start on through its lead.
void ScanAhead::Replay(const Lead& lead, const Spaces& spaces, Path& path) {
  const auto space = [&] { return IsKernelAddress(path.start.ip) ? spaces.kernel : spaces.user; };
  for (const Hop& hop : lead.hops) {
    RunOn(space(), hop.until, path.start);
    path.start.ip = hop.to;
  }
  path.space = space();
}

void ScanAhead::RunOn(const CodeSpace& space, std::optional<std::uint64_t> until,
                      CodePoint& point) {
  constexpr unsigned kMostBlocks = 64;
  BlockId id = graph_.At(space.id, point.ip);
  for (unsigned blocks = 0; blocks < kMostBlocks && graph_.AddressOf(id) != until; ++blocks) {
    const Block block = graph_.Disassembled(space, id);
    const BlockEnd ending = block.shape.ending;
    if (until && *until - block.address <= block.shape.last_offset) return;
    if (block.pushes_return() && config_.return_compression) {
      point.returns.Push(block.next_address());
    }
    if (ending == BlockEnd::kReturn) point.returns.Pop();
    if (ending == BlockEnd::kUnknown || ending >= BlockEnd::kConditional) return;
    id = graph_.Successor(
        id, ending >= BlockEnd::kJump ? block.target_address() : block.next_address());
  }
}

}  // namespace auxreel::pt
