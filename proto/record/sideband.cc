#include "proto/record/sideband.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/byte_cursor.h"
#include "proto/record/build_id.h"
#include "proto/record/record_builder.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

template <typename... Fields>
void Get(ByteCursor& in, Fields&... fields) {
  ((fields = in.Read<Fields>()), ...);
}

// Some recorders fill a name's field to its end, and leave the NUL out.
std::string_view GetText(ByteCursor& in) {
  const std::string_view text = AsText(in.rest());
  return text.substr(0, text.find('\0'));
}

MmapRecord ParseMmap(Record record, ByteCursor& in) {
  MmapRecord map;
  Get(in, map.pid, map.tid, map.start, map.size, map.file_offset);
  if (record.type() == PERF_RECORD_MMAP) {
    map.prot =
        (record.misc() & PERF_RECORD_MISC_MMAP_DATA) != 0 ? PROT_READ : PROT_READ | PROT_EXEC;
    map.flags = MAP_PRIVATE;
  } else if ((record.misc() & PERF_RECORD_MISC_MMAP_BUILD_ID) != 0) {
    const std::size_t size = in.Read<std::uint8_t>();
    in.Skip(3);
    const ByteSpan id = in.Take(map.build_id.bytes.size());
    map.build_id = MakeBuildId(id.first(std::min(size, id.size())));
    Get(in, map.prot, map.flags);
  } else {
    Get(in, map.device_major, map.device_minor, map.inode, map.inode_generation);
    Get(in, map.prot, map.flags);
  }
  map.path = GetText(in);
  return map;
}

TaskChange ParseTaskChange(ByteCursor& in) {
  TaskChange task;
  Get(in, task.pid, task.parent_pid, task.tid, task.parent_tid, task.time.ns);
  return task;
}

SwitchRecord ParseSwitch(Record record, ByteCursor& in) {
  SwitchRecord change{.out = (record.misc() & PERF_RECORD_MISC_SWITCH_OUT) != 0,
                      .preempted = (record.misc() & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) != 0,
                      .cpu_wide = record.type() == PERF_RECORD_SWITCH_CPU_WIDE};
  if (change.cpu_wide) Get(in, change.other_pid, change.other_tid);
  return change;
}

KsymbolRecord ParseKsymbol(ByteCursor& in) {
  KsymbolRecord symbol;
  Get(in, symbol.address, symbol.size, symbol.kind);
  symbol.unregister = (in.Read<std::uint16_t>() & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER) != 0;
  symbol.name = GetText(in);
  return symbol;
}

BpfEventRecord ParseBpfEvent(ByteCursor& in) {
  BpfEventRecord event;
  Get(in, event.kind, event.flags, event.program_id);
  for (std::uint8_t& byte : event.tag) Get(in, byte);
  return event;
}

TextPokeRecord ParseTextPoke(ByteCursor& in) {
  const auto address = in.Read<std::uint64_t>();
  const auto old_size = in.Read<std::uint16_t>();
  const auto new_size = in.Read<std::uint16_t>();
  return {address, in.Take(old_size), in.Take(new_size)};
}

// Braced initializers are evaluated in order, so each reads like the record's layout.
SidebandBody ParseBody(Record record, ByteCursor& in) {
  const auto word = [&] { return in.Read<std::uint64_t>(); };
  const auto task = [&] { return in.Read<std::int32_t>(); };
  switch (record.type()) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
      return ParseMmap(record, in);
    case PERF_RECORD_COMM:
      return CommRecord{task(), task(), GetText(in),
                        (record.misc() & PERF_RECORD_MISC_COMM_EXEC) != 0};
    case PERF_RECORD_FORK:
      return ForkRecord{ParseTaskChange(in), (record.misc() & PERF_RECORD_MISC_FORK_EXEC) != 0};
    case PERF_RECORD_EXIT:
      return ExitRecord{ParseTaskChange(in)};
    case PERF_RECORD_LOST:
      return LostRecord{word(), word()};
    case PERF_RECORD_LOST_SAMPLES:
      return LostSamplesRecord{word()};
    case PERF_RECORD_THROTTLE:
    case PERF_RECORD_UNTHROTTLE:
      return ThrottleRecord{record.type() == PERF_RECORD_THROTTLE, {word()}, word(), word()};
    case PERF_RECORD_AUX:
      return AuxRecord{word(), word(), word()};
    case PERF_RECORD_ITRACE_START:
      return ItraceStartRecord{task(), task()};
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
      return ParseSwitch(record, in);
    case PERF_RECORD_KSYMBOL:
      return ParseKsymbol(in);
    case PERF_RECORD_BPF_EVENT:
      return ParseBpfEvent(in);
    case PERF_RECORD_CGROUP:
      return CgroupRecord{word(), GetText(in)};
    case PERF_RECORD_TEXT_POKE:
      return ParseTextPoke(in);
    case PERF_RECORD_AUX_OUTPUT_HW_ID:
      return AuxOutputHwIdRecord{word()};
    default:
      return OpaqueRecord{record.type(), in.rest()};
  }
}

constexpr std::uint16_t FlagIf(bool condition, std::uint16_t flag) { return condition ? flag : 0; }

void Put(const OpaqueRecord& opaque, RecordBuilder& out) {
  out.SetKind(opaque.type);
  out.PutBytes(opaque.body);
}

void Put(const MmapRecord& map, RecordBuilder& out) {
  const bool by_build_id = map.build_id.size != 0;
  out.SetKind(PERF_RECORD_MMAP2,
              FlagIf(by_build_id, PERF_RECORD_MISC_MMAP_BUILD_ID) |
                  FlagIf((map.prot & PROT_EXEC) == 0, PERF_RECORD_MISC_MMAP_DATA));
  out.Put(map.pid, map.tid, map.start, map.size, map.file_offset);
  if (by_build_id) {
    out.Put(map.build_id.size, std::array<std::uint8_t, 3>{}, map.build_id.bytes);
  } else {
    out.Put(map.device_major, map.device_minor, map.inode, map.inode_generation);
  }
  out.Put(map.prot, map.flags);
  out.PutText(map.path);
}

void Put(const CommRecord& comm, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_COMM, FlagIf(comm.exec, PERF_RECORD_MISC_COMM_EXEC));
  out.Put(comm.pid, comm.tid);
  out.PutText(comm.name);
}

void Put(const ForkRecord& task, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_FORK, FlagIf(task.existed, PERF_RECORD_MISC_FORK_EXEC));
  out.Put(task.pid, task.parent_pid, task.tid, task.parent_tid, task.time);
}

void Put(const ExitRecord& task, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_EXIT);
  out.Put(task.pid, task.parent_pid, task.tid, task.parent_tid, task.time);
}

void Put(const LostRecord& lost, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_LOST);
  out.Put(lost.id, lost.count);
}

void Put(const LostSamplesRecord& lost, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_LOST_SAMPLES);
  out.Put(lost.count);
}

void Put(const ThrottleRecord& throttle, RecordBuilder& out) {
  out.SetKind(throttle.throttled ? PERF_RECORD_THROTTLE : PERF_RECORD_UNTHROTTLE);
  out.Put(throttle.time, throttle.id, throttle.stream_id);
}

void Put(const AuxRecord& aux, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_AUX);
  out.Put(aux.offset, aux.size, aux.flags);
}

void Put(const ItraceStartRecord& start, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_ITRACE_START);
  out.Put(start.pid, start.tid);
}

void Put(const SwitchRecord& change, RecordBuilder& out) {
  out.SetKind(change.cpu_wide ? PERF_RECORD_SWITCH_CPU_WIDE : PERF_RECORD_SWITCH,
              FlagIf(change.out, PERF_RECORD_MISC_SWITCH_OUT) |
                  FlagIf(change.preempted, PERF_RECORD_MISC_SWITCH_OUT_PREEMPT));
  if (change.cpu_wide) out.Put(change.other_pid, change.other_tid);
}

void Put(const KsymbolRecord& symbol, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_KSYMBOL);
  out.Put(symbol.address, symbol.size, symbol.kind,
          FlagIf(symbol.unregister, PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER));
  out.PutText(symbol.name);
}

void Put(const BpfEventRecord& event, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_BPF_EVENT);
  out.Put(event.kind, event.flags, event.program_id, event.tag);
}

void Put(const CgroupRecord& cgroup, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_CGROUP);
  out.Put(cgroup.id);
  out.PutText(cgroup.path);
}

void Put(const TextPokeRecord& poke, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_TEXT_POKE);
  out.Put(poke.address, static_cast<std::uint16_t>(poke.old_bytes.size()),
          static_cast<std::uint16_t>(poke.new_bytes.size()));
  out.PutBytes(poke.old_bytes);
  out.PutBytes(poke.new_bytes);
}

void Put(const AuxOutputHwIdRecord& id, RecordBuilder& out) {
  out.SetKind(PERF_RECORD_AUX_OUTPUT_HW_ID);
  out.Put(id.hw_id);
}

}  // namespace

Result<Sideband> ParseSideband(const Attr& attr, Record record) {
  if (const auto id = ReadSampleId(attr, record)) {
    const bool has_trailer =
        record.type() != PERF_RECORD_SAMPLE && record.type() < record_type::kFirstUser;
    const ByteSpan body = record.body();
    ByteCursor in(body.first(body.size() - (has_trailer ? TrailerSize(attr) : 0)));
    const auto cpu_mode = static_cast<std::uint16_t>(record.misc() & PERF_RECORD_MISC_CPUMODE_MASK);
    Sideband sideband{ParseBody(record, in), *id, cpu_mode};
    if (in.ok()) return sideband;
  }
  return Fail(ErrorKind::kDamaged, "the fields of a {} record overrun its {} bytes",
              record_type::NameOf(record.type()), record.size());
}

void AppendSideband(const Attr& attr, const Sideband& sideband, Bytes& out) {
  RecordBuilder record(out, 0, sideband.cpu_mode);
  std::visit([&](const auto& body) { Put(body, record); }, sideband.body);
  record.Align();
  AppendTrailer(attr, sideband.id, out);
}

}  // namespace auxreel
