#include "proto/client/batch_stream.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <utility>
#include <variant>
#include <vector>

#include "proto/client/stream_names.h"
#include "proto/event/sample_kind.h"
#include "proto/perfdata/format.h"
#include "proto/perfdata/markers.h"
#include "proto/perfdata/session_records.h"
#include "proto/record/own_record.h"
#include "proto/record/read_values.h"
#include "proto/record/record_type.h"

namespace auxreel {
namespace {

// A batch stays in the cache while its caller goes through it.
constexpr std::size_t kBatchSamples = 512;
constexpr std::size_t kBatchFrames = 1 << 15;
constexpr std::size_t kPrefetchedBranches = 12;
constexpr std::size_t kLargestPayload = 256 << 20;

// Where the fields of a branch are, in words from the record's header, which is word 0. A field
// that the event lacks is there too. The order is that of PERF_RECORD_SAMPLE in perf_event.h.
struct BranchWords {
  static constexpr std::size_t kId = 1;
  static constexpr std::size_t kIp = 2;
  static constexpr std::size_t kThread = 3;

  // Nothing if the event's records have other fields than those of the decoder's branches.
  static std::optional<BranchWords> Of(const Attr& attr) {
    constexpr std::uint64_t kAlways = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID |
                                      PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD | PERF_SAMPLE_RAW;
    constexpr std::uint64_t kIds = PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID;
    constexpr std::uint64_t kOptional = kIds | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU;
    if ((attr.sample_type & ~kOptional) != kAlways) return std::nullopt;
    const std::size_t time = attr.Has(PERF_SAMPLE_TIME) ? kThread + 1 : 0;
    const std::size_t addr = std::max(time, kThread) + 1;
    const auto ids = static_cast<std::size_t>(std::popcount(attr.sample_type & kIds));
    return BranchWords{time, addr, attr.Has(PERF_SAMPLE_CPU) ? addr + ids + 1 : 0};
  }

  std::size_t time = 0;
  std::size_t addr = 0;
  std::size_t cpu = 0;
};

Failure Unreadable(std::string_view what) {
  return Fail(ErrorKind::kDamaged,
              "the stream holds {} that this client cannot read.\n"
              "Build it against the library of the daemon's release.",
              what);
}

}  // namespace

class BatchStream::Parser {
 public:
  explicit Parser(Stream source) : stream(std::move(source)) {
    samples_.reserve(kBatchSamples);
    // Samples point into it, so it has room for one more call chain of any length.
    frames_.reserve(kBatchFrames + kMaxRecordSize / sizeof(std::uint64_t));
  }

  Result<const EventBatch*> Next() {
    samples_.clear();
    frames_.clear();
    batch_ = {};
    if (ended_) return stream.Read().map([](ByteSpan) -> const EventBatch* { return nullptr; });
    while (true) {
      AUXREEL_TRY(FillBatch());
      if (!samples_.empty() || HasMarker()) break;
      AUXREEL_TRY(Receive());
    }
    batch_.samples = samples_;
    return &batch_;
  }

  Stream stream;

 private:
  struct EventStyle {
    const Attr* attr = nullptr;
    std::string_view name;
    bool branch = false;
    bool reads_group = false;
    std::optional<BranchWords> words;
  };

  [[nodiscard]] bool HasMarker() const { return batch_.gap || batch_.trigger || batch_.end; }

  // Records cross the socket's reads, and are parsed only where they are aligned.
  Result<> Receive() {
    AUXREEL_ASSIGN(const ByteSpan bytes, stream.Read());
    if (bytes.empty()) return Unreadable("an end");
    const std::size_t done = std::min(position_, size_);
    if (done != 0) std::memmove(buffer_.data(), buffer_.data() + done, size_ - done);
    position_ -= done;
    size_ -= done;
    if (buffer_.size() < size_ + bytes.size()) buffer_.resize(2 * (size_ + bytes.size()));
    std::memcpy(buffer_.data() + size_, bytes.data(), bytes.size());
    size_ += bytes.size();
    return {};
  }

  Result<> FillBatch() {
    while (position_ + sizeof(perf_event_header) <= size_) {
      const auxreel::Record record(buffer_.data() + position_);
      if (record.size() == 0 || record.size() % 8 != 0) return Unreadable("a record");
      if (record.size() > size_ - position_) break;
      if (record.type() == PERF_RECORD_SAMPLE) [[likely]] {
        if (!AddSample(record)) return Unreadable("a sample");
        position_ += record.size();
        if (branch_words_) AddBranchesLike(record);
        if (samples_.size() >= kBatchSamples || frames_.size() >= kBatchFrames) break;
        continue;
      }
      // The samples so far point to names that this record may replace.
      if (!samples_.empty() && !IsSwitch(record)) break;
      const StoredRecord stored =
          *FrontRecord(ByteSpan(buffer_).first(size_).subspan(position_), /*swapped=*/false);
      if (stored.payload_size > kLargestPayload || stored.payload_size % 8 != 0) {
        return Unreadable("a payload");
      }
      position_ += record.size() + stored.payload_size;  // Nothing needs tracepoints' formats.
      AUXREEL_TRY(TakeOther(stored));
      if (HasMarker()) break;
    }
    return {};
  }

  Result<> TakeOther(const StoredRecord& stored) {
    const auxreel::Record record(stored.bytes.data());
    const std::uint32_t type = record.type();
    const bool echo = std::exchange(echo_follows_, false);
    if (type == record_type::kOwn) {
      const auto piece = ParseOwnRecord(record);
      return piece ? TakeOwn(*piece) : Result<>();
    }
    if (type == record_type::kAttr || type == record_type::kEventUpdate) {
      styles_.clear();
      if (!session_.AddRecord(stored)) return Unreadable("an event");
    } else if (type == record_type::kAuxtraceError) {
      if (!echo) batch_.gap = ReadAuxtraceError(record.body(), /*swapped=*/false);
    } else if (type < record_type::kFirstUser && !echo && !IsSwitch(record)) {
      if (const auto sideband = events().SidebandOf(record)) TakeSideband(*sideband);
    }
    return {};
  }

  void TakeSideband(const Sideband& sideband) {
    batch_.gap = LossIn(sideband);
    names_.Apply(sideband);
    if (const auto* exit = std::get_if<ExitRecord>(&sideband.body)) {
      counts_.erase(counts_.lower_bound({exit->tid, 0}),
                    counts_.upper_bound({exit->tid, UINT64_MAX}));
    }
  }

  Result<> TakeOwn(const OwnPiece& piece) {
    if (piece.offset == 0) payload_.clear();
    if (piece.offset != payload_.size()) return Unreadable("a payload");
    // Frame information, which may be large, is for those who unwind.
    if (piece.kind == OwnKind::kCode) {
      if (!piece.last()) position_ += OwnRecordsSize(piece.total_size - kOwnPieceSize);
      return {};
    }
    if (piece.total_size > kLargestPayload) return Unreadable("a payload");
    Append(payload_, piece.bytes);
    if (!piece.last()) return {};

    if (piece.kind == OwnKind::kEventIndex) {
      if (!session_.ExpectEvent(payload_)) return Unreadable("an event");
    } else if (piece.kind == OwnKind::kNames) {
      names_.AddNames(payload_);
    } else if (piece.kind == OwnKind::kTrigger) {
      batch_.trigger = ParseTrigger(payload_);
    } else if (piece.kind == OwnKind::kGap) {
      batch_.gap = ReadGap(payload_);
      echo_follows_ = batch_.gap.has_value();
      // Execs and exits may have been among what was dropped. The present tasks come next.
      if (batch_.gap && batch_.gap->cause == GapCause::kSlowClient) names_.ForgetTasks();
    } else if (piece.kind == OwnKind::kEnd) {
      // The last frame has the reason. If that is an error, Read() gives it again.
      static_cast<void>(stream.Read());
      batch_.end = EndMarker{ReadEndMarker(payload_), stream.end()["reason"].text};
      ended_ = true;
    }
    return {};
  }

  [[nodiscard]] const EventTable& events() const { return session_.current().events; }

  void MakeStyles() {
    named_session_ = session_.Snapshot();
    for (const EventInfo& event : named_session_->events) {
      const Attr& attr = event.attr;
      styles_.push_back({&attr, event.name, KindOf(attr) == SampleKind::kBranch,
                         attr.Has(PERF_SAMPLE_READ) && (attr.read_format & PERF_FORMAT_ID) != 0,
                         BranchWords::Of(attr)});
    }
  }

  bool AddSample(auxreel::Record record) {
    if (styles_.empty()) MakeStyles();
    const auto owner = events().FindOwner(record);
    if (!owner) return false;
    const EventStyle& style = styles_[*owner];
    const Result<Sample> sample = ParseSample(*style.attr, record);
    if (!sample) return false;

    const NamedAddress from = NameOf(*sample, sample->ip);
    const NamedAddress to = NameOf(*sample, sample->addr);
    const bool has_flags = style.branch && sample->raw.size() == sizeof(std::uint32_t);
    samples_.push_back(
        {.time = sample->time.ns,
         .cpu = sample->cpu,
         .pid = sample->pid,
         .tid = sample->tid,
         .flags = has_flags ? Load<std::uint16_t>(sample->raw.data()) : std::uint16_t{0},
         .period = sample->period,
         .event = style.name,
         .comm = names_.CommOf(sample->tid),
         .ip = from.ip,
         .sym = from.sym,
         .dso = from.dso,
         .addr = to.ip,
         .addr_sym = to.sym,
         .addr_dso = to.dso,
         .callchain = sample->callchain.empty() ? std::span<NamedAddress>() : NameChain(*sample),
         .raw = has_flags ? ByteSpan() : sample->raw});
    if (style.reads_group) SplitGroupRead(*style.attr, *sample);
    branch_words_ = has_flags && !IsGuestMode(sample->misc) ? style.words : std::nullopt;
    return true;
  }

  // Nearly all of a trace is branches of one thread in a row, whose records differ in four words.
  // `model` is the one that the latest sample was parsed from.
  void AddBranchesLike(auxreel::Record model) {
    const auto word = [](const std::byte* record, std::size_t index) {
      return Load<std::uint64_t>(record + index * sizeof(std::uint64_t));
    };
    const BranchWords words = *branch_words_;
    const std::byte* const first = model.bytes().data();
    const std::size_t size = model.size();
    const NamedSample like = samples_.back();
    for (; size_ - position_ >= size && samples_.size() < kBatchSamples; position_ += size) {
      const std::byte* record = buffer_.data() + position_;
      const auto differs = [&](std::size_t index) {
        return word(record, index) ^ word(first, index);
      };
      if ((differs(0) | differs(BranchWords::kId) | differs(BranchWords::kThread) |
           differs(words.cpu)) != 0) {
        return;
      }
      if (const std::size_t ahead = kPrefetchedBranches * size; size_ - position_ >= ahead + size) {
        names_.Prefetch(like.pid, word(record + ahead, BranchWords::kIp));
        names_.Prefetch(like.pid, word(record + ahead, words.addr));
      }
      const PerfTime time{words.time != 0 ? word(record, words.time) : 0};
      const NamedAddress from = names_.At(like.pid, word(record, BranchWords::kIp), time);
      const NamedAddress to = names_.At(like.pid, word(record, words.addr), time);
      NamedSample& sample = samples_.emplace_back(like);
      sample.time = time.ns;
      sample.flags = Load<std::uint16_t>(record + size - sizeof(std::uint32_t));
      sample.ip = from.ip;
      sample.sym = from.sym;
      sample.dso = from.dso;
      sample.addr = to.ip;
      sample.addr_sym = to.sym;
      sample.addr_dso = to.dso;
    }
  }

  NamedAddress NameOf(const Sample& sample, std::uint64_t address) {
    if (IsGuestMode(sample.misc)) return {address};
    return names_.At(sample.pid, address, sample.time);
  }

  std::span<NamedAddress> NameChain(const Sample& sample) {
    const std::size_t first = frames_.size();
    ForEachFrame(sample, [&](const ChainFrame& frame) {
      frames_.push_back(frame.foreign ? NamedAddress{frame.address}
                        : frame.interrupted
                            ? names_.At(sample.pid, frame.address, sample.time)
                            : names_.Caller(sample.pid, frame.address, sample.time));
    });
    return std::span(frames_).subspan(first);
  }

  // One record stands for a sample of each member that has moved.
  void SplitGroupRead(const Attr& attr, const Sample& sample) {
    NamedSample named = samples_.back();
    samples_.pop_back();
    const ReadValues values(attr.read_format, sample.read);
    for (std::size_t member = 0; member < values.size(); ++member) {
      const CounterValue counter = values[member];
      const auto event = events().FindId(counter.id);
      if (!event) continue;
      std::uint64_t& last = counts_[{attr.inherit ? sample.tid : -1, counter.id}];
      named.event = styles_[*event].name;
      named.period = counter.value - std::exchange(last, counter.value);
      if (named.period != 0) samples_.push_back(named);
    }
  }

  Bytes buffer_;
  std::size_t size_ = 0;
  std::size_t position_ = kPipeHeaderSize;  // Past `size_` while bytes are to be passed over.
  Bytes payload_;
  bool echo_follows_ = false;  // The next record tells perf of the same gap.
  bool ended_ = false;

  SessionBuilder session_{/*swapped=*/false};
  std::shared_ptr<const Session> named_session_;
  std::vector<EventStyle> styles_;           // Of `named_session_`. Empty when that is out of date.
  std::optional<BranchWords> branch_words_;  // Of the latest sample.
  StreamNames names_;
  std::map<std::pair<std::int32_t, std::uint64_t>, std::uint64_t> counts_;  // By thread and id.

  std::vector<NamedSample> samples_;
  std::vector<NamedAddress> frames_;
  EventBatch batch_;
};

BatchStream::BatchStream(Stream stream) : parser_(std::make_unique<Parser>(std::move(stream))) {}
BatchStream::BatchStream(BatchStream&&) noexcept = default;
BatchStream& BatchStream::operator=(BatchStream&&) noexcept = default;
BatchStream::~BatchStream() = default;

Result<BatchStream> BatchStream::Open(const Client& client, Request request) {
  for (const auto& [key, only] : {std::pair{"format", "perf"}, {"compression", "none"}}) {
    if (const Value& given = request.parameters[key]; !given.null() && given.text != only) {
      return Refuse(Refusal::kInvalidParameter,
                    "batches come from a stream whose {} is '{}'.\nLeave that parameter out.", key,
                    only);
    }
  }
  request.parameters.Set("format", Value::Text("perf"));
  AUXREEL_ASSIGN(Stream stream, client.Open(std::move(request)));
  return BatchStream(std::move(stream));
}

Result<BatchStream> BatchStream::Subscribe(const Client& client, std::string_view recording,
                                           Value parameters) {
  return Open(client, {"subscribe", parameters.Set("recording", Value::Text(recording))});
}

Result<BatchStream> BatchStream::Record(const Client& client, Value parameters) {
  return Open(client, {"record", std::move(parameters)});
}

Result<const EventBatch*> BatchStream::Next() { return parser_->Next(); }

Stream& BatchStream::stream() { return parser_->stream; }

}  // namespace auxreel
