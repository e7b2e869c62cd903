#pragma once

#include <array>
#include <cstdint>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "decoder/archive/stored_files.h"
#include "decoder/pipeline/pipeline.h"
#include "decoder/program/image_store.h"
#include "decoder/trace/task_table.h"
#include "tests/traces/recording.h"

namespace auxreel::test {

// Anything that a sink is told of, but for side-band records.
struct Event {
  std::string name;  // The event's, or the gap's cause.
  Branch at;         // A sample's ip is `from`, and its addr `to`.
  std::int32_t tid = -1;
  std::int32_t cpu = -1;
  std::uint64_t period = 0;  // Or a gap's count or bytes.
  Bytes raw;
  std::vector<std::uint64_t> callchain;
  std::vector<std::uint64_t> branch_stack;  // From and to of each.
  std::array<std::uint64_t, 2> ipc{};       // Instructions and cycles.

  bool operator==(const Event&) const = default;
};

// "call 1000 1007": the event or the kind of branch, and its addresses.
std::string Brief(const Event& event);
std::vector<std::string> Brief(const std::vector<Event>& events);
std::ostream& operator<<(std::ostream& out, const Event& event);

// A Pipeline with all that it needs, and what it has delivered.
class Decoding final : private EventSink {
 public:
  explicit Decoding(std::string_view letters, DecodeOptions options = {},
                    StoredFilesOptions files = {});

  Decoding& Feed(Batch batch, TracePolicy policy = TracePolicy::kDecode);
  const std::vector<Event>& Finish();
  [[nodiscard]] const std::vector<Event>& events() const { return events_; }
  [[nodiscard]] const LossLedger& summary() const { return ledger_; }
  [[nodiscard]] std::uint64_t CountTurns() const { return pipeline_.CountTurns(); }

 private:
  using EventSink::Finish;
  void OnSession(const Session& session) override { session_ = &session; }
  void OnSample(const SampleEvent& event) override;
  void OnBranches(const BranchRun& run) override;
  void OnGap(const Gap& gap) override;

  const Session* session_ = nullptr;
  std::vector<Event> events_;
  std::unique_ptr<FileOpener> files_;
  ImageStore images_;
  TaskTable tasks_;
  LossLedger ledger_;
  Pipeline pipeline_;
};

std::vector<Event> Decode(const Recording& recording, std::string_view letters,
                          const DecodeOptions& options = {});

// For one thread and one program, in brief.
std::vector<std::string> Decode(const Program& code, const Trace& trace, std::string_view letters,
                                const Recording::Options& options = {});

// As Brief() gives them.
std::string Begin(std::uint64_t to);
std::string End(std::uint64_t from, std::uint64_t to = 0);
std::string Call(std::uint64_t from, std::uint64_t to);
std::string Return(std::uint64_t from, std::uint64_t to);
std::string Jump(std::uint64_t from, std::uint64_t to);
std::string At(std::string_view name, std::uint64_t ip, std::uint64_t to = 0);

}  // namespace auxreel::test
