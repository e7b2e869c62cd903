#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string_view>
#include <variant>

#include "base/bytes.h"
#include "base/result.h"
#include "proto/record/attr.h"
#include "proto/record/record.h"
#include "proto/record/sample.h"

// The kernel's records other than samples. Text and bytes point into the parsed record.
namespace auxreel {

struct BuildId {
  std::array<std::uint8_t, 20> bytes{};
  std::uint8_t size = 0;  // Zero: unknown.
  friend auto operator<=>(const BuildId&, const BuildId&) = default;
};

// MMAP and MMAP2. A file is identified by its build id or by its device and inode, or not at all.
struct MmapRecord {
  std::int32_t pid = -1;  // -1 for the kernel and its modules.
  std::int32_t tid = -1;
  std::uint64_t start = 0;
  std::uint64_t size = 0;
  std::uint64_t file_offset = 0;
  BuildId build_id;
  std::uint32_t device_major = 0;
  std::uint32_t device_minor = 0;
  std::uint64_t inode = 0;
  std::uint64_t inode_generation = 0;
  std::uint32_t prot = 0;  // For MMAP: executable unless it is marked as a data mapping.
  std::uint32_t flags = 0;
  std::string_view path;
};

struct CommRecord {
  std::int32_t pid = -1;
  std::int32_t tid = -1;
  std::string_view name;
  bool exec = false;
};

struct TaskChange {
  std::int32_t pid = -1;
  std::int32_t parent_pid = -1;
  std::int32_t tid = -1;
  std::int32_t parent_tid = -1;
  PerfTime time;
};
struct ForkRecord : TaskChange {
  bool existed = false;  // Made up for a task that was there already: it inherits no maps.
};
struct ExitRecord : TaskChange {};

struct LostRecord {
  std::uint64_t id = 0;
  std::uint64_t count = 0;
};

struct LostSamplesRecord {
  std::uint64_t count = 0;
};

struct ThrottleRecord {
  bool throttled = true;  // False for UNTHROTTLE.
  PerfTime time;
  std::uint64_t id = 0;
  std::uint64_t stream_id = 0;
};

struct AuxRecord {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t flags = 0;  // PERF_AUX_FLAG_*
};

struct ItraceStartRecord {
  std::int32_t pid = -1;
  std::int32_t tid = -1;
};

// SWITCH and SWITCH_CPU_WIDE. The task that goes out or comes in is the trailer's.
struct SwitchRecord {
  bool out = false;
  bool preempted = false;
  bool cpu_wide = false;
  std::int32_t other_pid = -1;  // If CPU-wide: the next task when `out`, else the previous one.
  std::int32_t other_tid = -1;
};

struct KsymbolRecord {
  std::uint64_t address = 0;
  std::uint32_t size = 0;
  std::uint16_t kind = 0;  // PERF_RECORD_KSYMBOL_TYPE_*
  bool unregister = false;
  std::string_view name;
};

struct BpfEventRecord {
  std::uint16_t kind = 0;  // PERF_BPF_EVENT_*
  std::uint16_t flags = 0;
  std::uint32_t program_id = 0;
  std::array<std::uint8_t, 8> tag{};
};

struct CgroupRecord {
  std::uint64_t id = 0;
  std::string_view path;
};

struct TextPokeRecord {
  std::uint64_t address = 0;
  ByteSpan old_bytes;
  ByteSpan new_bytes;
};

struct AuxOutputHwIdRecord {
  std::uint64_t hw_id = 0;
};

// A type that is forwarded and never looked into, such as NAMESPACES.
struct OpaqueRecord {
  std::uint32_t type = 0;
  ByteSpan body;
};

using SidebandBody =
    std::variant<OpaqueRecord, MmapRecord, CommRecord, ForkRecord, ExitRecord, LostRecord,
                 LostSamplesRecord, ThrottleRecord, AuxRecord, ItraceStartRecord, SwitchRecord,
                 KsymbolRecord, BpfEventRecord, CgroupRecord, TextPokeRecord, AuxOutputHwIdRecord>;

struct Sideband {
  SidebandBody body;
  SampleId id;  // The trailer.
  std::uint16_t cpu_mode = PERF_RECORD_MISC_USER;
};

Result<Sideband> ParseSideband(const Attr& attr, Record record);

// Appends the record as the kernel would write it for `attr`. An MmapRecord becomes MMAP2.
void AppendSideband(const Attr& attr, const Sideband& sideband, Bytes& out);

}  // namespace auxreel
