#include "tests/oracle/libipt.h"

#include <intel-pt.h>

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "proto/event/events.h"

namespace auxreel::test {
namespace {

namespace flag = branch_flag;
using Maps = std::shared_ptr<std::vector<MappedFile>>;

// For each thread id, the maps of each program that it traced, in order.
Result<std::map<std::int32_t, std::deque<Maps>>> MapsByThread(const Attr& attr, ByteSpan records) {
  std::vector<Sideband> sorted;
  for (const Record record : Records(records)) {
    AUXREEL_ASSIGN(const Sideband sideband, ParseSideband(attr, record));
    sorted.push_back(sideband);
  }
  std::ranges::stable_sort(sorted, {}, [](const Sideband& record) { return record.id.time; });

  std::map<std::int32_t, Maps> by_pid;
  std::map<std::int32_t, std::deque<Maps>> by_tid;
  for (const auto& [body, id, cpu_mode] : sorted) {
    Maps& maps = by_pid[id.pid];
    const auto* comm = std::get_if<CommRecord>(&body);
    if (!maps || (comm != nullptr && comm->exec)) maps = std::make_shared<Maps::element_type>();
    if (const auto* fork = std::get_if<ForkRecord>(&body); fork && fork->pid != fork->parent_pid) {
      if (const Maps& inherited = by_pid[fork->parent_pid]) *maps = *inherited;
    }
    if (const auto* map = std::get_if<MmapRecord>(&body)) {
      maps->push_back({*map, std::string(map->path)});
    }
    if (std::holds_alternative<ItraceStartRecord>(body)) by_tid[id.tid].push_back(maps);
  }
  return by_tid;
}

struct pt_config ConfigFor(const Session& session, const ThreadTrace& thread) {
  struct pt_config config;
  pt_config_init(&config);
  config.begin = reinterpret_cast<std::uint8_t*>(const_cast<std::byte*>(thread.bytes.data()));
  config.end = config.begin + thread.bytes.size();
  config.cpuid_0x15_ebx = session.pt->tsc_ctc_numerator;
  config.cpuid_0x15_eax = session.pt->tsc_ctc_denominator;
  config.nom_freq = static_cast<std::uint8_t>(session.pt->max_non_turbo_ratio);
  config.mtc_freq = (session.events[0].attr.config >> auxreel::pt_config::kMtcPeriodShift) & 0xf;
  return config;
}

// Sections of a cache are mapped once, and have the block cache that makes libipt fast.
class Sections {
 public:
  Sections() { pt_iscache_set_limit(cache_.get(), UINT64_MAX); }

  void AddTo(pt_image* image, const ThreadTrace& thread) {
    for (const auto& [map, path] : *thread.maps) {
      const int section =
          pt_iscache_add_file(cache_.get(), path.c_str(), map.file_offset, map.size, map.start);
      if (section > 0) pt_image_add_cached(image, cache_.get(), section, nullptr);
    }
  }

 private:
  std::unique_ptr<pt_image_section_cache, decltype(&pt_iscache_free)> cache_{
      pt_iscache_alloc(nullptr), pt_iscache_free};
};

Result<> ExpectEnd(int status, const ThreadTrace& thread, std::uint64_t offset) {
  if (status == -pte_eos) return {};
  return Fail("libipt, thread {}, offset {:#x}: {}", thread.tid, offset,
              pt_errstr(pt_errcode(status)));
}

unsigned FlagsOf(const pt_insn& instruction) {
  const bool syscall = instruction.raw[0] == 0x0f;
  switch (instruction.iclass) {
    case ptic_call:
      return flag::kBranch | flag::kCall;
    case ptic_return:
      return flag::kBranch | flag::kReturn;
    case ptic_cond_jump:
      return flag::kBranch | flag::kConditional;
    case ptic_far_call:
      return flag::kBranch | flag::kCall | (syscall ? flag::kSyscall : flag::kInterrupt);
    default:
      return flag::kBranch;
  }
}

// Turns libipt's instructions and events into branches.
class BranchFinder {
 public:
  BranchFinder(std::int32_t tid, std::vector<TrueBranch>& out) : tid_(tid), out_(out) {}

  void OnInstruction(const pt_insn& instruction) {
    ArriveAt(instruction.ip);
    previous_ = instruction;
    ++instructions_;
  }

  void OnEvent(const pt_event& event) {
    if (event.status_update != 0) return;  // From 2.1 on, libipt says at each PSB if it traces.
    if (event.type == ptev_enabled) {
      Add(0, event.variant.enabled.ip, flag::kBranch | flag::kTraceBegin);
    } else if (event.type == ptev_async_disabled) {
      ArriveAt(event.variant.async_disabled.at);
      Add(event.variant.async_disabled.at, 0, flag::kBranch | flag::kAsync | flag::kTraceEnd);
    } else if (event.type == ptev_disabled && previous_) {
      Add(previous_->ip, 0, FlagsOf(*previous_) | flag::kTraceEnd);
    }
  }

 private:
  void ArriveAt(std::uint64_t ip) {
    if (!previous_ || previous_->iclass == ptic_other) return;
    if (previous_->iclass == ptic_cond_jump && ip == previous_->ip + previous_->size) return;
    Add(previous_->ip, ip, FlagsOf(*previous_));
  }

  void Add(std::uint64_t from, std::uint64_t to, unsigned flags) {
    out_.push_back({from, to, std::exchange(instructions_, 0), tid_, flags});
    previous_.reset();
  }

  std::int32_t tid_;
  std::vector<TrueBranch>& out_;
  std::optional<pt_insn> previous_;
  std::uint64_t instructions_ = 0;
};

}  // namespace

Result<ThreadTraces> ReadThreadTraces(Source& source) {
  ThreadTraces traces;
  Bytes records;
  std::map<std::uint32_t, ThreadTrace> streams;
  for (;;) {
    AUXREEL_ASSIGN(const auto batch, source.Next());
    if (!batch) break;
    if (batch->session) traces.session = batch->session;
    Append(records, batch->records);
    for (const AuxChunk& chunk : batch->trace) {
      ThreadTrace& thread = streams[chunk.stream];
      thread.tid = chunk.tid;
      thread.bytes.resize(thread.bytes.size() + chunk.bytes.size());
      AUXREEL_TRY(chunk.bytes.Read(0, std::span(thread.bytes).last(chunk.bytes.size())));
    }
  }
  if (!traces.session || !traces.session->pt) return Fail("the recording has no trace");
  AUXREEL_ASSIGN(auto maps, MapsByThread(traces.session->events[0].attr, records));
  for (auto& [stream, thread] : streams) {
    std::deque<Maps>& programs = maps[thread.tid];
    if (programs.empty()) return Fail("thread {} has no ITRACE_START record", thread.tid);
    thread.maps = programs.front();
    programs.pop_front();
    traces.threads.push_back(std::move(thread));
  }
  return traces;
}

Result<std::vector<TrueBranch>> LibiptBranches(const ThreadTraces& traces) {
  std::vector<TrueBranch> branches;
  Sections sections;
  for (const ThreadTrace& thread : traces.threads) {
    const auto config = ConfigFor(*traces.session, thread);
    const std::unique_ptr<pt_insn_decoder, decltype(&pt_insn_free_decoder)> decoder(
        pt_insn_alloc_decoder(&config), pt_insn_free_decoder);
    sections.AddTo(pt_insn_get_image(decoder.get()), thread);
    BranchFinder finder(thread.tid, branches);
    int status = pt_insn_sync_forward(decoder.get());
    while (status >= 0) {
      if ((status & pts_event_pending) != 0) {
        pt_event event{};
        status = pt_insn_event(decoder.get(), &event, sizeof event);
        if (status >= 0) finder.OnEvent(event);
      } else {
        pt_insn instruction{};
        status = pt_insn_next(decoder.get(), &instruction, sizeof instruction);
        if (instruction.iclass != ptic_error) finder.OnInstruction(instruction);
      }
    }
    std::uint64_t offset = 0;
    pt_insn_get_offset(decoder.get(), &offset);
    AUXREEL_TRY(ExpectEnd(status, thread, offset));
  }
  return branches;
}

Result<std::uint64_t> LibiptInstructionCount(const ThreadTraces& traces) {
  std::uint64_t count = 0;
  Sections sections;
  for (const ThreadTrace& thread : traces.threads) {
    const auto config = ConfigFor(*traces.session, thread);
    const std::unique_ptr<pt_block_decoder, decltype(&pt_blk_free_decoder)> decoder(
        pt_blk_alloc_decoder(&config), pt_blk_free_decoder);
    sections.AddTo(pt_blk_get_image(decoder.get()), thread);
    int status = pt_blk_sync_forward(decoder.get());
    while (status >= 0) {
      if ((status & pts_event_pending) != 0) {
        pt_event event;
        status = pt_blk_event(decoder.get(), &event, sizeof event);
      } else {
        pt_block block{};
        status = pt_blk_next(decoder.get(), &block, sizeof block);
        count += block.ninsn;
      }
    }
    std::uint64_t offset = 0;
    pt_blk_get_offset(decoder.get(), &offset);
    AUXREEL_TRY(ExpectEnd(status, thread, offset));
  }
  return count;
}

}  // namespace auxreel::test
