// reencode_trace IN OUT: the same path in long TNTs and deferred TIPs, which the SDM allows every
// CPU to write. IN is an emulated recording of a single thread, without CYC.

#include <intel-pt.h>

#include <cstdio>
#include <memory>
#include <unordered_set>

#include "decoder/archive/stored_files.h"
#include "decoder/reader.h"
#include "kernel-iface/emulator/packet_encoder.h"
#include "proto/perfdata/replay.h"
#include "proto/perfdata/writer.h"

namespace auxreel::test {
namespace {

constexpr int kShortTntBits = 6;
constexpr int kLongTntBits = 47;
constexpr std::size_t kMostDeferredTips = 8;

// A return's TIP is never deferred, and only the code tells which those are.
struct ReturnSites final : EventSink {
  void OnBranches(const BranchRun& run) override {
    for (const Branch& branch : run.branches) addresses.insert(branch.to);
  }
  std::unordered_set<std::uint64_t> addresses;
};

class Reencoder {
 public:
  explicit Reencoder(const ReturnSites& returns) : returns_(returns) {}

  void Take(const pt_packet& packet) {
    switch (packet.type) {
      case ppt_pad:
        return;
      case ppt_tnt_8:
        for (int bit = packet.payload.tnt.bit_size; bit-- > 0;) {
          outcomes_ = outcomes_ << 1 | (packet.payload.tnt.payload >> bit & 1);
          if (++count_ == kLongTntBits) Flush();
        }
        return;
      case ppt_mtc:
        return Append(bytes_, encoder_.Encode(packet));
      case ppt_tip:
        deferred_.push_back(packet);
        if (returns_.addresses.contains(Expand(packet.payload.ip)) || count_ == 0 ||
            deferred_.size() == kMostDeferredTips) {
          Flush();
        }
        return;
      case ppt_fup:
      case ppt_tip_pge:
      case ppt_tip_pgd:
        Expand(packet.payload.ip);
        break;
      case ppt_psb:
        last_ip_ = 0;
        break;
      default:
        break;
    }
    Flush();
    Append(bytes_, encoder_.Encode(packet));
  }

  Bytes Finish() {
    Flush();
    return std::move(bytes_);
  }

 private:
  std::uint64_t Expand(const pt_packet_ip& ip) {
    const std::uint64_t kept = ip.ipc == pt_ipc_suppressed  ? UINT64_MAX
                               : ip.ipc == pt_ipc_update_16 ? UINT64_MAX << 16
                               : ip.ipc == pt_ipc_update_32 ? UINT64_MAX << 32
                                                            : 0;
    return last_ip_ = (last_ip_ & kept) | (ip.ip & ~kept);
  }

  void Flush() {
    if (count_ > 0) {
      Append(bytes_, encoder_.Encode({.type = count_ > kShortTntBits ? ppt_tnt_64 : ppt_tnt_8,
                                      .payload{.tnt{count_, outcomes_}}}));
    }
    outcomes_ = count_ = 0;
    for (const pt_packet& tip : deferred_) Append(bytes_, encoder_.Encode(tip));
    deferred_.clear();
  }

  const ReturnSites& returns_;
  emulator::PacketEncoder encoder_;
  Bytes bytes_;
  std::uint64_t outcomes_ = 0;
  std::uint8_t count_ = 0;
  std::vector<pt_packet> deferred_;
  std::uint64_t last_ip_ = 0;
};

Bytes Reencode(Bytes& trace, const ReturnSites& returns) {
  struct pt_config config;
  pt_config_init(&config);
  config.begin = reinterpret_cast<std::uint8_t*>(trace.data());
  config.end = config.begin + trace.size();
  const std::unique_ptr<pt_packet_decoder, decltype(&pt_pkt_free_decoder)> decoder(
      pt_pkt_alloc_decoder(&config), pt_pkt_free_decoder);
  pt_pkt_sync_forward(decoder.get());
  Reencoder reencoder(returns);
  for (pt_packet packet; pt_pkt_next(decoder.get(), &packet, sizeof packet) > 0;) {
    reencoder.Take(packet);
  }
  return reencoder.Finish();
}

Result<> Convert(const char* in, const char* out) {
  AUXREEL_ASSIGN(const auto file, ReplaySource::Open(in));
  Reader reader(MakeStoredFiles({}));
  ReturnSites returns;
  reader.Attach(returns, {.itrace = ParseItrace("r").value()});
  Batch all;
  Bytes trace;
  for (;;) {
    AUXREEL_ASSIGN(auto batch, file->Next());
    if (!batch) break;
    if (batch->session) all.session = batch->session;
    Append(all.records, batch->records);
    for (const AuxChunk& chunk : batch->trace) {
      AUXREEL_ASSIGN(const Bytes bytes, chunk.bytes.ReadAll());
      Append(trace, bytes);
      if (all.trace.empty()) all.trace.push_back(chunk);
    }
    AUXREEL_TRY(reader.Feed(*std::move(batch), TracePolicy::kDecode));
  }
  AUXREEL_TRY(reader.Finish({}, {}));
  all.trace.at(0).bytes = TraceBytes(Reencode(trace, returns));
  AUXREEL_ASSIGN(const auto writer, PerfDataWriter::Create(out));
  AUXREEL_TRY(writer->WriteBatch(all));
  return writer->Finish({});
}

}  // namespace
}  // namespace auxreel::test

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const auto done = auxreel::test::Convert(argv[1], argv[2]);
  if (!done) fmt::print(stderr, "{}\n", done.error().message);
  return done ? 0 : 1;
}
