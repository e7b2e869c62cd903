// All that the server's RecordingTable and a SourceThread say to each other. Messages are values;
// the one handle in them is a client's Outbox, the queue that leads to its socket.
//
//   server   Start  Open           Subscribe, Snapshot ...   Stop
//   thread                Begun    Counts, Notice ...              SourceEnded  Ended  SourceClosed
//
// A recording can end by itself, so any message to it may come too late. The thread ignores such a
// one, and the server answers for it when it gets Ended or SourceClosed.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "daemon/budget.h"
#include "daemon/config/config.h"
#include "daemon/subscribers/subscriber.h"
#include "proto/event/loss_ledger.h"
#include "proto/event/source.h"

namespace auxreel::message {

// Of one run of a recording, and never used again. A source has the id of its first recording.
using Id = std::uint64_t;

// From the server.

// Feed this recording too. `first` misses none of its events.
struct Start {
  RecordingConfig config;
  std::optional<Subscription> first;
  Account account;
};

// Those that held its PT or its folder are gone, so it may begin. The first opens the source too.
struct Open {};

struct Subscribe {
  Subscription subscription;
};

// The manual trigger. The file goes to `outbox`.
struct Snapshot {
  std::shared_ptr<Outbox> outbox;
};

// End after the tail. The first reason counts.
struct Stop {
  Ending ending;
};

struct ToThread {
  Id id = 0;
  std::variant<Start, Open, Subscribe, Snapshot, Stop> body;
};

// From a source's thread.

struct Begun {
  std::vector<std::string> notices;  // From opening the source.
};

// For the log. Subscribers get their notices in their streams.
struct Notice {
  std::string text;
  bool error = false;
};

// Sent at every batch and during every wait for the worker, so it also shows that the thread is at
// work.
struct Counts {
  bool stopping = false;  // It was asked to, or its duration is over.
  bool emulated = false;
  pid_t worker = 0;  // While it has one.
  std::uint64_t memory = 0;
  StageCounts drain;     // Bytes.
  StageCounts deliver;   // Samples, summed over the subscribers.
  StageCounts files;     // Samples.
  StageCounts profiles;  // Intervals.
  LossLedger losses;
  std::optional<TriggerStatus> triggers;
  std::vector<SubscriberCounts> subscribers;
  std::string problem;  // Something that is wrong and has not ended it.
};

// Every client that the recording took on has its end marker or its error, and its folder is free.
struct Ended {
  Ending ending;
};

// Of a source: it has no more batches, so it can no longer be shared.
struct SourceEnded {};

// Of a source, and its thread's last word: PT is free.
struct SourceClosed {};

// Of a recording whose Start came too late.
inline Failure SharedSourceEnded() {
  return Fail("the source that it was to share has ended. Try again.");
}

struct ToServer {
  Id id = 0;
  std::variant<Begun, Notice, Counts, Ended, SourceEnded, SourceClosed> body;
};

}  // namespace auxreel::message
