#include "cli/dump/file_dump.h"

#include <map>
#include <memory>

#include <fmt/format.h>

#include "base/escape.h"
#include "cli/dump/describe.h"
#include "cli/dump/packet_dump.h"
#include "proto/perfdata/auxtrace.h"
#include "proto/perfdata/reader.h"
#include "proto/record/build_id.h"
#include "proto/record/record_type.h"
#include "recorder/input.h"

namespace auxreel {
namespace {

void PrintCount(DumpText& text, std::string_view name, std::uint64_t count) {
  text.Line("  {:<24} {:>12}", TerminalText(name), count);
}

void PrintPacketCounts(DumpText& text, const PacketCounts& counts) {
  if (counts.empty()) return;
  text.Line("PT packets");
  for (const auto& [type, count] : counts) PrintCount(text, pt::NameOf(type), count);
}

class FileDump {
 public:
  FileDump(PerfDataReader& reader, bool counts_only, ByteSink& sink)
      : reader_(reader), text_(sink), listing_(counts_only ? nullptr : &text_) {}

  Result<> Run() {
    if (listing_ != nullptr) PrintLayout();
    // A pipe describes itself as it goes, so there the description comes last.
    const bool described = !reader_.layout().features.empty();
    if (listing_ != nullptr && described) PrintSession(*reader_.session());
    if (listing_ != nullptr) text_.Line("records");
    while (true) {
      AUXREEL_TRY(reader_.stream().MayWait() ? text_.Flush() : text_.FlushIfFull());
      AUXREEL_ASSIGN(const FileEntry* entry, reader_.Next());
      if (entry == nullptr) break;
      AUXREEL_TRY(Take(*entry));
    }
    for (auto& [stream, packets] : streams_) packets.Finish();
    if (listing_ == nullptr) {
      PrintCounts();
    } else if (!described) {
      PrintSession(*reader_.session());
    }
    AUXREEL_TRY(text_.Flush());
    return reader_.Verdict();
  }

 private:
  void PrintSection(std::string_view name, const FileSection& section) {
    text_.Line("{:#010x}  {} size={}", section.offset, name, section.size);
  }

  void PrintLayout() {
    const FileLayout& layout = reader_.layout();
    text_.Line("header: {} format, {}-endian{}",
               layout.header.is_pipe() ? "pipe"
               : reader_.has_parts()   ? "directory"
                                       : "file",
               layout.swapped ? "big" : "little",
               reader_.stream().input().was_compressed() ? ", compressed whole with zstd" : "");
    if (layout.header.is_pipe()) return;
    PrintSection("attrs", layout.header.attrs);
    PrintSection("data", layout.header.data);
    for (const auto& [bit, section] : layout.features) {
      const std::string_view name = feature::NameOf(bit);
      PrintSection(fmt::format("feature {} {}", bit, name.empty() ? "UNKNOWN" : name), section);
    }
  }

  void PrintSession(const Session& session) {
    const auto print = [&](std::string_view name, std::string_view value) {
      if (!value.empty()) text_.Line("{}: {}", name, TerminalText(value));
    };
    print("hostname", session.hostname);
    print("kernel", session.os_release);
    print("arch", session.arch);
    print("cpuid", session.cpu_id);
    if (session.cpus_available != 0) {
      text_.Line("cpus: {} online of {}", session.cpus_online, session.cpus_available);
    }
    print("command", fmt::to_string(fmt::join(session.command_line, " ")));
    for (std::size_t index = 0; index < session.events.size(); ++index) {
      const EventInfo& event = session.events[index];
      std::string ids;
      for (const EventInstance& instance : event.instances) ids += fmt::format(" {}", instance.id);
      text_.Line("event {}: {}{} ids={{{} }}", index, TerminalText(event.name),
                 DescribeAttr(event.attr), ids);
    }
    for (const FileBuildId& file : session.build_ids)
      print("build id", ToHex(file.id) + " " + file.path);
  }

  Result<> Take(const FileEntry& entry) {
    const std::uint32_t type = entry.stored.header.type;
    const bool sound =
        entry.kind == FileEntry::Kind::kKernel || entry.kind == FileEntry::Kind::kTool;
    if (entry.kind == FileEntry::Kind::kKernel) session_ = reader_.session();
    Count(entry);
    if (listing_ != nullptr) Print(entry);
    if (!sound) return {};
    if (type == record_type::kAuxtraceInfo) {
      session_ = reader_.session();
      if (listing_ != nullptr && session_->pt)
        text_.Line("{:14}Intel PT{}", "", DescribePt(*session_->pt));
    }
    if (!session_->pt) return {};
    if (type == PERF_RECORD_SAMPLE) TakeSampledTrace(entry);
    return type == record_type::kAuxtrace ? TakeChunk(entry.stored) : Result<>();
  }

  void Count(const FileEntry& entry) {
    constexpr std::size_t kMaxTypes = 256;  // Damage can make up any number of them.
    std::pair key(entry.stored.header.type, entry.own.has_value());
    if (records_.size() >= kMaxTypes && !records_.contains(key)) key = {UINT32_MAX, false};
    auto& [name, count] = records_[key];
    if (count++ == 0) name = key.first == UINT32_MAX ? "UNKNOWN" : TypeName(entry);
    if (entry.kind == FileEntry::Kind::kKernel && key.first == PERF_RECORD_SAMPLE) {
      ++samples_[entry.event];
    }
  }

  void Print(const FileEntry& entry) {
    if (reader_.part_name() != part_name_) {
      part_name_ = reader_.part_name();
      text_.Line("records of {}", part_name_);
    }
    text_.Line("{:#010x}  {}{}{}", entry.stored.offset, entry.stored.inflated ? "> " : "",
               TypeName(entry),
               DescribeEntry(entry, *session_, reader_.layout().swapped, reader_.ours()));
  }

  void TakeSampledTrace(const FileEntry& entry) {
    const ByteSpan trace = ParseSample(session_->events[entry.event].attr, entry.record)->aux;
    if (trace.empty()) return;
    const auto within = static_cast<std::uint64_t>(trace.data() - entry.record.bytes().data());
    PacketDump packets(session_->cpu_id, listing_, packets_);
    packets.SkipToPsb();
    packets.Add(trace, entry.stored.inflated ? within : entry.stored.offset + within);
    packets.Finish();
  }

  Result<> TakeChunk(const StoredRecord& record) {
    const auto header = ReadAuxtraceHeader(record.body(), reader_.layout().swapped, reader_.ours());
    const ByteInput& input = reader_.stream().input();
    const std::uint64_t size = std::min(header->size, input.size() - record.payload_offset());
    PacketDump& packets =
        streams_.try_emplace(header->chunk.stream, session_->cpu_id, listing_, packets_)
            .first->second;
    if (header->chunk.after_loss || session_->pt->snapshot) packets.SkipToPsb();
    return packets.Add(TraceBytes(input.file(), record.payload_offset(), size),
                       record.payload_offset());
  }

  void PrintCounts() {
    text_.Line("records");
    std::uint64_t total = 0;
    for (const auto& [key, row] : records_) {
      PrintCount(text_, row.first, row.second);
      total += row.second;
    }
    PrintCount(text_, "TOTAL", total);
    if (!samples_.empty()) text_.Line("sample records by event");
    const auto session = reader_.session();
    for (const auto& [event, count] : samples_)
      PrintCount(text_, session->events[event].name, count);
    PrintPacketCounts(text_, packets_);
  }

  PerfDataReader& reader_;
  DumpText text_;
  DumpText* listing_;  // Null when only counting.
  std::shared_ptr<const Session> session_ = reader_.session();
  std::string part_name_;
  std::map<std::uint32_t, PacketDump> streams_;

  // By type, and whether it is ours.
  std::map<std::pair<std::uint32_t, bool>, std::pair<std::string, std::uint64_t>> records_;
  std::map<std::size_t, std::uint64_t> samples_;
  PacketCounts packets_;
};

}  // namespace

Result<> DumpPerfData(const std::string& path, bool counts_only, ByteSink& sink) {
  AUXREEL_ASSIGN(const auto reader, PerfDataReader::Open(path));
  return FileDump(*reader, counts_only, sink).Run();
}

Result<> DumpBareTrace(const std::string& path, std::optional<CpuModel> cpu, bool counts_only,
                       ByteSink& sink) {
  AUXREEL_ASSIGN(const auto source, OpenBareSource(path, cpu, ""));
  AUXREEL_ASSIGN(const auto batch, source->Next());
  DumpText text(sink);
  PacketCounts counts;
  PacketDump packets(batch.value().session->cpu_id, counts_only ? nullptr : &text, counts);
  AUXREEL_TRY(packets.Add(batch.value().trace.front().bytes, 0));
  packets.Finish();
  if (counts_only) PrintPacketCounts(text, counts);
  return text.Flush();
}

}  // namespace auxreel
