#include "decoder/archive/code_embedder.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <set>

#include "base/file.h"
#include "decoder/archive/copy_queue.h"
#include "decoder/archive/inline_tables.h"
#include "decoder/archive/name_carrier.h"
#include "decoder/pipeline/pipeline.h"
#include "decoder/program/clock_reading.h"
#include "decoder/program/debug_file.h"
#include "decoder/program/image_store.h"
#include "decoder/program/jit_dump.h"
#include "decoder/program/kernel_copy.h"
#include "proto/perfdata/writer.h"

namespace auxreel {
namespace {

using embedded::Role;

constexpr std::uint64_t kBytesPerBatch = 4 << 20;
constexpr std::uint64_t kTracedBytesPerBatch = 128 << 10;
constexpr std::uint64_t kMaxBacklog = 4 << 20;
constexpr std::size_t kMaxGrowingFiles = 1024;
constexpr auto kGrowthInterval = std::chrono::milliseconds(100);
constexpr auto kTimeForInlineTables = std::chrono::milliseconds(5);  // In one batch.
constexpr std::size_t kMaxEmbedderNotices = 16;

SharedFd Share(UniqueFd file) { return std::make_shared<UniqueFd>(std::move(file)); }

AttachmentSink SinkOf(PerfDataWriter& writer) {
  return
      [&writer](OwnKind kind, ByteSpan payload) { return writer.WriteAttachment(kind, payload); };
}

bool HasSymbolTable(const ElfFile& elf) {
  return std::ranges::any_of(
      elf.Sections(), [](const auto& section) { return section.header.sh_type == SHT_SYMTAB; });
}

const EventInfo* TraceEventOf(const Session& session) {
  const auto found = std::ranges::find_if(session.events, [&](const EventInfo& event) {
    return session.pt && event.attr.type == session.pt->pmu_type;
  });
  return found == session.events.end() ? nullptr : &*found;
}

bool TakesSamples(const Session& session) {
  const EventInfo* trace = TraceEventOf(session);
  return std::ranges::any_of(session.events, [&](const EventInfo& event) {
    return &event != trace &&
           (event.attr.type != PERF_TYPE_SOFTWARE || event.attr.config != PERF_COUNT_SW_DUMMY);
  });
}

// A jitdump tells how to unwind its code.
bool CopiesStacks(const Session& session) {
  return std::ranges::any_of(session.events, [](const EventInfo& event) {
    return event.attr.Has(PERF_SAMPLE_STACK_USER);
  });
}

}  // namespace

// Whole files, from the records that map them. For live recordings only.
class CodeEmbedder::Code {
 public:
  Code(ImageStore& images, PerfDataWriter& writer, InlineTables& inline_tables,
       const Session& session, bool wanted)
      : images_(images),
        writer_(writer),
        inline_tables_(inline_tables),
        wanted_(wanted),
        copies_stacks_(CopiesStacks(session)) {
    const EventInfo* trace = TraceEventOf(session);
    embeds_ = wanted && trace != nullptr;
    if (!embeds_) return;
    traces_us_ =
        !session.emulated && std::ranges::count(trace->instances, -1, &EventInstance::tid) > 0;
    if (!trace->attr.exclude_kernel) kernel_ = images.opener().kernel_copy();
    if (kernel_) AddKernel(*kernel_);
    if (kernel_ && kernel_->texts.empty()) {
      notices_.emplace_back(
          "the recording lacks the kernel's code, so its kernel trace cannot be decoded.\nRecord "
          "with the right to read /proc/kcore and the addresses in /proc/kallsyms, or add :u.");
    }
  }

  [[nodiscard]] bool has_programs() const { return embeds_; }
  [[nodiscard]] bool has_kernel() const { return kernel_ != nullptr; }

  Result<> OnBatch(const Batch& batch, std::uint64_t backlog) {
    if (batch.session) session_ = batch.session;
    for (const Record record : Records(batch.records)) {
      const std::uint32_t type = record.type();
      if (type != PERF_RECORD_MMAP && type != PERF_RECORD_MMAP2 && type != PERF_RECORD_KSYMBOL &&
          type != PERF_RECORD_EXIT) {
        continue;
      }
      const auto sideband = session_->events.SidebandOf(record);
      if (!sideband || IsGuestMode(sideband->cpu_mode)) continue;
      std::visit([&](const auto& body) { On(body); }, sideband->body);
    }
    if (const auto now = std::chrono::steady_clock::now(); now >= next_look_) {
      next_look_ = now + kGrowthInterval;
      for (auto& [key, file] : growing_) CopyGrowth(file);
    }
    if (std::exchange(clocks_due_, false)) AUXREEL_TRY(WriteClocks());
    if (backlog > kMaxBacklog) return queue_.Work(SinkOf(writer_), 0, embedded::Packing::kStored);
    if (!traces_us_) AddQuickInlineTables();
    return traces_us_
               ? queue_.Work(SinkOf(writer_), kTracedBytesPerBatch, embedded::Packing::kStored)
               : queue_.Work(SinkOf(writer_), kBytesPerBatch);
  }

  std::vector<std::string> TakeNotices() {
    std::ranges::move(queue_.TakeNotices(), std::back_inserter(notices_));
    return std::exchange(notices_, {});
  }

  Result<> Finish() {
    for (auto& [key, file] : growing_) CopyGrowth(file);
    // No record tells of a module that is loaded meanwhile.
    if (kernel_) AddKernel(KernelCopy::Make(images_.opener(), &kernel_->modules));
    AUXREEL_TRY(WriteClocks());
    AUXREEL_TRY(queue_.Work(SinkOf(writer_)));
    std::ranges::move(without_inlines_, std::back_inserter(with_much_dwarf_));
    for (const auto& image : with_much_dwarf_) {
      AddInlineTable(*image, inline_tables_.Of(*image));
      AUXREEL_TRY(queue_.Work(SinkOf(writer_)));
    }
    return {};
  }

 private:
  // A perf map or a jitdump.
  struct Growing {
    std::shared_ptr<const Image> image;
    std::uint32_t number = 0;
    std::uint64_t copied = 0;
  };

  Result<> WriteClocks() {
    return writer_.WriteAttachment(OwnKind::kClocks, ClockReading::Take(images_.clock()).Encode());
  }

  void On(const auto& /*other*/) {}

  void On(const MmapRecord& record) {
    const Image::Kind kind = KindOf(record);
    if (kind == Image::Kind::kKernel && record.path.starts_with(kKernelName)) {
      const BuildId id = images_.BuildIdOf(*images_.Find(record));
      if (id.size != 0) {
        writer_.AddBuildId({std::string(kKernelName), id, -1, PERF_RECORD_MISC_KERNEL});
      }
    } else if ((record.prot & PROT_EXEC) == 0) {
      return;
    } else if (kind == Image::Kind::kFile) {
      OnFile(record);
    } else if (kind == Image::Kind::kAnonymous ||
               (kind == Image::Kind::kJitDump && (embeds_ || copies_stacks_))) {
      // A runtime may write its perf map long after the samples that it names.
      Follow(record);
    }
  }

  void On(const KsymbolRecord& record) {
    if (!kernel_ || record.unregister) return;
    auto code = record.kind == PERF_RECORD_KSYMBOL_TYPE_BPF
                    ? images_.opener().ReadBpfCode(record.address).and_then(MakeMemoryFile)
                    : Fail("it is no BPF program");
    if (!code) return CopyTrampoline(record.address, record.size);
    const std::string name = fmt::format("{:#x} {}", record.address, record.name);
    const std::uint64_t size = FileSize(code->get());
    queue_.AddParts(queue_.Introduce({.role = Role::kBpf, .address = record.address, .path = name}),
                    Share(*std::move(code)), {kWholeFile}, size);
  }

  void On(const ExitRecord& record) {
    if (record.pid != record.tid) return;
    auto file = growing_.lower_bound({record.pid, ""});
    while (file != growing_.end() && file->first.first == record.pid) {
      CopyGrowth(file->second);
      file = growing_.erase(file);
    }
  }

  void OnFile(const MmapRecord& record) {
    // The writer lists these itself, so the file is not needed.
    if (!embeds_ && record.build_id.size != 0) return;
    const auto image = images_.Find(record);
    const auto [program, start] =
        embeds_ ? images_.ProgramAt(*image, record.file_offset) : ImageStore::Program{image.get()};
    if (seen_images_.contains(program->id())) return;
    const auto file = embeds_ ? images_.Open(*image) : images_.OpenQuietly(*image);
    if (!file) {
      if (IsMemoryFile(record.path))
        Follow({.pid = record.pid, .prot = PROT_EXEC, .path = "//anon"});
      return;
    }
    seen_images_.insert(program->id());
    clocks_due_ = true;
    const BuildId id = images_.BuildIdOf(*image);
    // perf looks for a vdso that is listed in its cache alone, and would lose the names.
    if (id.size != 0 && record.path != kVdsoName) writer_.AddBuildId({image->name(), id});
    if (!embeds_) return;

    const SharedFd content = images_.OpenQuietly(*program).value_or(*file);
    const auto elf = ElfFile::Open(content->get());
    std::vector extents = elf ? PartsForDecoding(*elf) : std::vector{kWholeFile};
    for (Extent& extent : extents) extent.offset += start;
    // The outer file's build id is what a reader checks.
    if (const auto outer = start != 0 ? ElfFile::Open((*file)->get()) : Fail("it is the same")) {
      std::ranges::copy(PartsForNames(*outer), std::back_inserter(extents));
    }
    extents.push_back(record.path == kVdsoName ? kWholeFile
                                               : Extent{record.file_offset, record.size});
    const bool added =
        queue_.AddFile(HeaderOf(Role::kMapped, record, id), *file, std::move(extents), start);
    if (added && elf && !HasSymbolTable(*elf)) CopyDebugSymbols(record.pid, *image, *elf);
    if (elf && start == 0) without_inlines_.push_back(image);
  }

  // Reading much DWARF takes longer than the rings last, so that waits for the end.
  void AddQuickInlineTables() {
    const auto until = std::chrono::steady_clock::now() + kTimeForInlineTables;
    for (; !without_inlines_.empty() && std::chrono::steady_clock::now() < until;
         without_inlines_.pop_front()) {
      const std::shared_ptr<const Image>& image = without_inlines_.front();
      if (const InlineTables::Table* table = inline_tables_.IfQuick(*image)) {
        AddInlineTable(*image, *table);
      } else {
        with_much_dwarf_.push_back(image);
      }
    }
  }

  void AddInlineTable(const Image& image, const InlineTables::Table& table) {
    if (!table.lack.empty() && notices_.size() < kMaxEmbedderNotices) {
      notices_.push_back(
          fmt::format("the recording lacks inlined calls of {}, so --inline will need "
                      "its files: {}",
                      image.name(), table.lack));
    }
    if (table.pieces.empty()) return;
    const std::uint32_t number =
        queue_.Introduce(HeaderOf(Role::kInlineTable, image.record(), images_.BuildIdOf(image)));
    for (const embedded::PackedPiece& piece : table.pieces) queue_.AddPacked(number, piece);
    queue_.Seal(number, table.size);
  }

  void CopyDebugSymbols(std::int32_t pid, const Image& image, const ElfFile& elf) {
    auto debug_file = FindDebugFile(images_.opener(), pid, image.name(), elf);
    if (!debug_file) return;
    const SharedFd file = Share(std::move(debug_file->fd));
    const auto debug = ElfFile::Open(file->get());
    if (!debug) return;
    // Without a build id, it is recognised by the checksum of all of it.
    const BuildId id = debug->ReadBuildId();
    queue_.AddFile({.role = Role::kByPath, .build_id = id, .path = debug_file->path}, file,
                   id.size != 0 ? PartsForNames(*debug) : std::vector{kWholeFile});
  }

  void Follow(const MmapRecord& record) {
    const std::pair key(record.pid,
                        std::string(KindOf(record) == Image::Kind::kJitDump ? record.path : ""));
    if (!wanted_ || growing_.contains(key)) return;
    if (growing_.size() < kMaxGrowingFiles) {
      growing_[key] = {images_.Find(record)};
    } else if (!std::exchange(told_of_jits_, true)) {
      notices_.push_back(fmt::format(
          "the recording lacks the perf maps and jitdumps of all but {} processes.\nRecord fewer.",
          kMaxGrowingFiles));
    }
  }

  void CopyGrowth(Growing& growing) {
    const Image& image = *growing.image;
    const auto file = images_.Open(image);
    if (!file) return;
    const std::uint64_t size = std::min(FileSize((*file)->get()), JitDump::kMaxFileSize);
    if (size == growing.copied) return;
    const bool dump = image.kind() == Image::Kind::kJitDump;
    if (growing.number == 0 || size < growing.copied) {
      growing.copied = 0;
      growing.number = queue_.Introduce(
          dump ? HeaderOf(Role::kMapped, image.record(), {})
               : embedded::EmbeddedHeader{.role = Role::kByPath, .path = image.name()});
    }
    queue_.AddParts(growing.number, *file, {{growing.copied, size - growing.copied}}, size);
    growing.copied = size;
    clocks_due_ |=
        dump;  // The clocks drift apart, so each of its entries needs a reading close by.
  }

  void AddKernel(const KernelCopy& copy) {
    if (copy.kallsyms.empty()) return;
    const std::uint32_t symbols = queue_.Introduce({.role = Role::kKernel, .path = "kallsyms"});
    for (const auto& piece : copy.kallsyms) queue_.AddPacked(symbols, piece);
    queue_.Seal(symbols, copy.kallsyms_size);
    if (copy.texts.empty()) return;
    if (core_number_ == 0)
      core_number_ = queue_.Introduce({.role = Role::kKernel, .path = "kcore"});
    for (const auto& piece : copy.core_headers) queue_.AddPacked(core_number_, piece);
    for (const auto& text : copy.texts) queue_.AddPacked(core_number_, text.packed);
    queue_.Seal(core_number_, copy.core_size);
  }

  void CopyTrampoline(std::uint64_t address, std::uint64_t size) {
    if (core_number_ == 0) return;
    const UniqueFd core = images_.opener().OpenKernelFile("kcore").value_or(UniqueFd());
    const auto elf = ElfFile::Open(core.get());
    const auto offset = elf ? elf->Loads().OffsetOf(address) : std::nullopt;
    if (!offset) return;
    const Bytes code = ReadRange(core.get(), *offset, std::min(size, embedded::kMaxPieceSize));
    queue_.AddPacked(core_number_, embedded::Pack(*offset, code));
    queue_.Seal(core_number_, kernel_->core_size);
  }

  ImageStore& images_;
  PerfDataWriter& writer_;
  InlineTables& inline_tables_;
  CopyQueue queue_;
  const bool wanted_;
  const bool copies_stacks_;
  bool embeds_ = false;
  bool traces_us_ = false;  // Whole CPUs are traced, and so is all that we do here.
  bool clocks_due_ = true;
  bool told_of_jits_ = false;
  std::vector<std::string> notices_;
  std::shared_ptr<const Session> session_;

  std::set<std::uint64_t> seen_images_;
  std::deque<std::shared_ptr<const Image>> without_inlines_;
  std::vector<std::shared_ptr<const Image>> with_much_dwarf_;
  std::map<std::pair<std::int32_t, std::string>, Growing> growing_;
  std::chrono::steady_clock::time_point next_look_;

  std::shared_ptr<const KernelCopy> kernel_;
  std::uint32_t core_number_ = 0;
};

// The names that samples mention. It reads the records as a reader will, without the trace.
class CodeEmbedder::Names final : private EventSink {
 public:
  Names(ImageStore& images, PerfDataWriter& writer, NameCarrier::Scope scope)
      : writer_(writer),
        tasks_(images),
        symbols_(tasks_),
        carrier_(tasks_, symbols_, scope),
        pipeline_({}, images, tasks_, *this, ledger_) {}

  Result<> OnBatch(const Batch& batch) {
    Batch records{.session = batch.session,
                  .records = batch.records,
                  .records_until = batch.records_until,
                  .trace_until = kEndOfTime};
    if (batch.session && batch.session->pt) {
      // No event has this type, so nothing is decoded, and the store still learns the clock.
      auto session = std::make_shared<Session>(*batch.session);
      session->pt->pmu_type = UINT32_MAX;
      records.session = std::move(session);
    }
    return pipeline_.Feed(std::move(records));
  }

  Result<> End() { return pipeline_.Finish(); }
  [[nodiscard]] std::uint64_t cut_stacks() const { return ledger_.cut_stacks; }

 private:
  void OnSample(const SampleEvent& event) override { carrier_.Note(event.sample); }
  Result<> Flush() override { return carrier_.Drain(SinkOf(writer_)); }

  PerfDataWriter& writer_;
  TaskTable tasks_;
  Symbolizer symbols_;
  NameCarrier carrier_;
  LossLedger ledger_;
  Pipeline pipeline_;
};

CodeEmbedder::CodeEmbedder(ImageStore& images, PerfDataWriter& writer, bool with_code,
                           std::shared_ptr<InlineTables> inline_tables)
    : images_(images),
      writer_(writer),
      with_code_(with_code),
      inline_tables_(inline_tables ? std::move(inline_tables)
                                   : std::make_shared<InlineTables>(images)) {}

CodeEmbedder::~CodeEmbedder() = default;

Result<> CodeEmbedder::OnBatch(const Batch& batch, std::uint64_t backlog) {
  if (batch.session) images_.OnSession(*batch.session);
  if (batch.session && !code_ && !names_) {
    if (images_.opener().live()) {
      code_ = std::make_unique<Code>(images_, writer_, *inline_tables_, *batch.session, with_code_);
    }
    if (with_code_ && TakesSamples(*batch.session) && !(code_ && code_->has_kernel())) {
      using enum NameCarrier::Scope;
      names_ = std::make_unique<Names>(images_, writer_,
                                       code_ && code_->has_programs() ? kKernel : kAll);
    }
  }
  if (code_) AUXREEL_TRY(code_->OnBatch(batch, backlog));
  if (names_) AUXREEL_TRY(names_->OnBatch(batch));
  return writer_.Flush();
}

std::vector<std::string> CodeEmbedder::TakeNotices() {
  return code_ ? code_->TakeNotices() : std::vector<std::string>();
}

std::optional<std::uint64_t> CodeEmbedder::CutStacks() const {
  return names_ ? std::optional(names_->cut_stacks()) : std::nullopt;
}

Result<> CodeEmbedder::Finish() {
  if (names_) AUXREEL_TRY(names_->End());
  return code_ ? code_->Finish() : Result<>();
}

}  // namespace auxreel
