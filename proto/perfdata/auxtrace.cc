#include "proto/perfdata/auxtrace.h"

#include <array>
#include <utility>

#include "base/byte_cursor.h"
#include "proto/record/record_builder.h"
#include "proto/record/record_type.h"
#include "proto/record/sideband.h"

namespace auxreel {
namespace {

constexpr std::uint32_t kIntelPt = 1;

// We use the word at the end of an AUXTRACE record, which perf leaves zero and does not read.
constexpr std::uint32_t kPaddingMask = 7;
constexpr std::uint32_t kAfterLoss = 1 << 8;

// The words that every version of perf has written. Those that an old file lacks read as zero.
constexpr std::size_t kOldestPtWords = 10;

std::optional<PtInfo> ReadPtInfo(ByteCursor in) {
  if (in.rest().size() < kOldestPtWords * 8) return std::nullopt;
  const auto word = [&] { return in.Read<std::uint64_t>(); };
  const auto number = [&] { return static_cast<std::uint32_t>(word()); };
  PtInfo pt{.pmu_type = number()};
  const TimeConversion time{static_cast<std::uint16_t>(word()), number(), word()};
  if (word() != 0) pt.time = time;
  in.Skip(16);  // Where the tsc and noretcomp bits are in a config, which has never changed.
  const std::uint64_t switches = word();
  if (switches > static_cast<std::uint64_t>(SwitchSource::kCpuWide)) return std::nullopt;
  pt.switches = static_cast<SwitchSource>(switches);
  pt.snapshot = word() != 0;
  pt.per_cpu = word() != 0;
  in.Skip(16);  // The same for mtc and mtc_period.
  pt.tsc_ctc_numerator = number();
  pt.tsc_ctc_denominator = number();
  in.Skip(8);  // And for cyc.
  pt.max_non_turbo_ratio = number();
  if (const std::uint64_t length = word(); length > 0) {
    pt.filter = AsText(in.Take(length));
    in.Skip(8 - length % 8);
    if (!in.ok()) return std::nullopt;
  }
  pt.has_event_trace = word() != 0;
  return pt;
}

void AppendPtInfo(const PtInfo& pt, Bytes& out) {
  const TimeConversion time = pt.time.value_or(TimeConversion{});
  RecordBuilder record(out, record_type::kAuxtraceInfo);
  const auto words = [&](auto... values) { record.Put(static_cast<std::uint64_t>(values)...); };
  record.Put(kIntelPt, std::uint32_t{0});
  words(pt.pmu_type, time.shift, time.mult, time.zero, pt.time.has_value());
  words(pt_config::kTsc, pt_config::kNoReturnCompression, pt.switches, pt.snapshot, pt.per_cpu);
  words(pt_config::kMtc, pt_config::kMtcPeriod, pt.tsc_ctc_numerator, pt.tsc_ctc_denominator);
  words(pt_config::kCyc, pt.max_non_turbo_ratio);
  const std::string_view filter = std::string_view(pt.filter).substr(0, RecordBuilder::kMaxText);
  words(filter.size());
  if (!filter.empty()) record.PutText(filter);
  words(pt.has_event_trace);
}

void AppendTimeConversion(const TimeConversion& time, Bytes& out) {
  constexpr std::uint64_t kNoWrap = 0;  // The cycles and mask of a counter that is short.
  constexpr std::uint8_t kZeroIsValid = 1;
  RecordBuilder(out, record_type::kTimeConv)
      .Put(std::uint64_t{time.shift}, std::uint64_t{time.mult}, time.zero, kNoWrap, kNoWrap,
           kZeroIsValid);
}

}  // namespace

bool ReadAuxtraceInfo(ByteSpan body, bool swapped, Session& session) {
  ByteCursor in(body, swapped);
  const auto kind = in.Read<std::uint32_t>();
  in.Skip(4);
  if (!in.ok()) return false;
  if (kind == kIntelPt) {
    session.pt = ReadPtInfo(in);
    return session.pt.has_value();
  }
  session.other_auxtrace_info.clear();
  RecordBuilder record(session.other_auxtrace_info, record_type::kAuxtraceInfo);
  record.Put(kind, std::uint32_t{0});
  while (in.rest().size() >= 8) record.Put(in.Read<std::uint64_t>());
  return true;
}

void AppendAuxtraceInfo(const Session& session, Bytes& out) {
  if (!session.pt) return Append(out, session.other_auxtrace_info);
  if (session.pt->time) AppendTimeConversion(*session.pt->time, out);
  AppendPtInfo(*session.pt, out);
}

std::string_view OtherTracerName(const Session& session) {
  if (session.other_auxtrace_info.empty()) return {};
  constexpr auto kNames = std::to_array<std::string_view>(
      {"unknown", "Intel PT", "Intel BTS", "CoreSight", "Arm SPE", "s390 CPUMSF", "HiSilicon PTT"});
  const auto kind =
      ByteCursor(Record(session.other_auxtrace_info.data()).body()).Read<std::uint32_t>();
  return kNames[kind < kNames.size() ? kind : 0];
}

std::optional<AuxtraceHeader> ReadAuxtraceHeader(ByteSpan body, bool swapped, bool ours) {
  ByteCursor in(body, swapped);
  AuxtraceHeader header{.size = in.Read<std::uint64_t>()};
  header.chunk.offset = in.Read<std::uint64_t>();
  header.chunk.reference.ticks = in.Read<std::uint64_t>();
  header.chunk.stream = in.Read<std::uint32_t>();
  header.chunk.tid = in.Read<std::int32_t>();
  header.chunk.cpu = in.Read<std::int32_t>();
  const auto flags = in.Read<std::uint32_t>();
  if (!in.ok()) return std::nullopt;
  if (ours) {
    header.size -= std::min<std::uint64_t>(header.size, flags & kPaddingMask);
    header.chunk.after_loss = (flags & kAfterLoss) != 0;
  }
  return header;
}

void AppendAuxtraceHeader(const AuxtraceHeader& header, Bytes& out) {
  const AuxChunk& chunk = header.chunk;
  const std::uint64_t padded = AlignUp(header.size, 8);
  const auto flags =
      static_cast<std::uint32_t>(padded - header.size) | (chunk.after_loss ? kAfterLoss : 0);
  RecordBuilder(out, record_type::kAuxtrace)
      .Put(padded, chunk.offset, chunk.reference, chunk.stream, chunk.tid, chunk.cpu, flags);
}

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
