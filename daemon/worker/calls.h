// All that the daemon and a worker say to each other. The daemon gives a command, and waits for its
// answer. Until then, the worker may make requests, each of which gets a reply:
//
//   daemon   Feed ──→        reply ──→        reply ──→
//   worker        OpenMapped ──→     Report ──→        Done, and the answer
//
//   Setup, then Begin, then Feed for each batch or one Play, and End.
//
// Commands are trusted. Requests and answers are not: the worker parses what any member can write.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "daemon/config/config.h"
#include "daemon/ipc/codec.h"
#include "daemon/subscribers/subscriber.h"
#include "daemon/worker/sandbox.h"
#include "decoder/program/kernel_copy.h"
#include "kernel-iface/pmu/address_filter.h"
#include "proto/event/source.h"
#include "recorder/flight/program_reader.h"
#include "recorder/flight/trigger_feed.h"

namespace auxreel {

// The name under which auxreeld runs as a worker. Its one argument is its SharedSegment's id.
inline constexpr const char* kWorkerName = "auxreel-worker";
inline constexpr int kWorkerSocket = 3;
inline constexpr int kWorkerOutOfMemory = 3;  // Its exit status.

namespace call {

// What the budget and the source's queue allow just now.
struct Load {
  bool strained = false;  // Soon it would have to shed.
  bool shed_trace = false;
  bool shed_samples = false;
  bool rest = false;  // A replay sheds nothing, and waits instead.
  Backpressure backpressure = Backpressure::kNone;
};

// What has happened in the daemon since the worker last heard.
struct News {
  std::vector<Joiner> joiners;
  std::vector<std::string> notices;
  Load load;
  bool stopping = false;
};

struct Tally {
  bool emulated = false;
  bool decoding = false;  // The last batch's trace was neither shed nor ignored.
  StageCounts drain;      // Of a source that is in the worker.
  StageCounts deliver;
  StageCounts files;
  StageCounts profiles;
  LossLedger losses;
  std::vector<SubscriberCounts> subscribers;
  std::uint64_t queued_bytes = 0;
  std::string problem;
};

struct Outcome {
  Result<> result;
  Tally tally;
};

// Commands. Each has the type of its answer.

// Comes with the eventfd that wakes the server. The worker has no rights once it has answered.
struct Setup {
  using Answer = Result<>;
  RecordingConfig config;
  std::size_t share = 0;  // Budget::RecordingShare().
  std::uint64_t memory_limit = 0;
  Confinement confinement;
};

// For an emulated command, it comes with EmulatedCommand::memory().
struct Begin {
  using Answer = Outcome;
  std::shared_ptr<const KernelCopy> kernel_copy;
  News news;
  std::int32_t emulated_pid = 0;
};

struct Feed {
  using Answer = Outcome;
  Batch batch;
  std::vector<FiredTrigger> fired;
  News news;
};

// Reads the recording's own source, to its end or until it is stopped.
struct Play {
  using Answer = Outcome;
};

// Delivers the tail and the end markers.
struct End {
  using Answer = Outcome;
  Ending ending;
  News news;
};

// Records that bring another recording of this source to the present.
struct DescribeTasks {
  using Answer = Bytes;
};

struct LocateSymbol {
  using Answer = Result<FileRange>;
  std::string file;
  std::string symbol;
};

// These three are ProgramReader's. The first two come with the file.
struct FindProbes {
  using Answer = std::vector<Result<FoundProbes>>;
  std::int32_t pid = 0;
  std::string path;
  std::vector<ProbeQuery> queries;
};

struct FindReturnSite {
  using Answer = std::optional<ProbeSites>;
  std::int32_t pid = 0;
  std::string path;
  std::uint64_t offset = 0;
};

struct FindCode {
  using Answer = std::optional<OwnedMapping>;
  std::int32_t pid = 0;
  std::uint64_t address = 0;
};

using Command = std::variant<Setup, Begin, Feed, Play, End, DescribeTasks, LocateSymbol, FindProbes,
                             FindReturnSite, FindCode>;

// Requests. Each has the type of its reply.

using File = Result<UniqueFd>;

// The command's answer follows, in the same message.
struct Done {};

struct Alive {
  using Reply = Result<>;
};

struct Report {
  using Reply = News;
  Tally tally;
};

// For the log.
struct Notice {
  using Reply = Result<>;
  std::string text;
  bool error = false;
};

// The daemon is to send this client what the worker queues at `offset`.
struct FollowQueue {
  using Reply = Result<>;
  ClientId client = 0;
  std::uint64_t offset = 0;
};

// EmulatorHost::Check().
struct CheckCommand {
  using Reply = std::optional<int>;
};

// These four are FileOpener's, in a live recording.
struct OpenMapped {
  using Reply = File;
  OwnedMapping mapping;
};

struct OpenAs {
  using Reply = File;
  std::int32_t pid = 0;
  std::string path;
};

struct OpenKernelFile {
  using Reply = File;
  std::string name;
};

struct ReadBpfCode {
  using Reply = Result<Bytes>;
  std::uint64_t address = 0;
};

// These two are FileBroker's.
struct OpenPath {
  using Reply = File;
  std::string path;
  int flags = 0;
};

struct NewScratchFile {
  using Reply = File;
  bool in_memory = false;
};

// RotatingFolder's.
struct AppendFrame {
  using Reply = Result<>;
  Bytes frame;
  bool first = false;
};

// ProfileFolder's. The times count from 1970.
struct KeepProfile {
  using Reply = Result<>;
  std::chrono::nanoseconds start{};
  std::chrono::nanoseconds end{};
  Bytes pprof;
};

// These two are TriggerFeed's.
struct NewSnapshot {
  using Reply = File;
};

struct KeepSnapshot {
  using Reply = Result<std::string>;
  Result<> written;
  bool incomplete = false;
};

using FileRequest =
    std::variant<OpenMapped, OpenAs, OpenKernelFile, ReadBpfCode, OpenPath, NewScratchFile,
                 AppendFrame, KeepProfile, NewSnapshot, KeepSnapshot>;
using Request = std::variant<Done, Alive, Report, Notice, FollowQueue, CheckCommand, FileRequest>;

}  // namespace call

template <>
struct Codec<Attr> : BitwiseCodec<Attr> {};

// Only that of an OwnedMapping, which is empty.
template <>
struct Codec<std::string_view> {
  static void Write(Packer& /*out*/, std::string_view /*text*/) {}
  static void Read(Unpacker& /*in*/, std::string_view& /*text*/) {}
};

template <>
struct Codec<EventTable> {
  static void Write(Packer& out, const EventTable& events);
  static void Read(Unpacker& in, EventTable& events);
};

template <>
struct Codec<TraceBytes> {
  static void Write(Packer& out, const TraceBytes& trace);
  static void Read(Unpacker& in, TraceBytes& trace);
};

}  // namespace auxreel
