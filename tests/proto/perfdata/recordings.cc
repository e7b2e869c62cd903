#include "tests/proto/perfdata/recordings.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <queue>
#include <thread>

#include "base/check.h"
#include "base/file.h"
#include "proto/record/sample.h"

namespace auxreel::test {
namespace {

Attr SamplingAttr() {
  Attr attr;
  attr.type = PERF_TYPE_SOFTWARE;
  attr.sample_period = 1000;
  attr.sample_id_all = 1;
  attr.sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                     PERF_SAMPLE_CPU | PERF_SAMPLE_CALLCHAIN;
  return attr;
}

}  // namespace

Session SamplingSession() {
  Session session{.hostname = "host", .os_release = "6.1", .arch = "x86_64"};
  session.cpus_available = session.cpus_online = 2;
  session.events.Add({SamplingAttr(), "cpu-clock", {{.id = kFirstId, .buffer = 0, .cpu = 0}}});
  return session;
}

Session TracingSession() {
  Session session = SamplingSession();
  Attr attr = SamplingAttr();
  attr.type = 8;
  session.events.Add({attr, "intel_pt//u", {{.id = 21, .buffer = 0, .cpu = 0}}});
  session.pt = {8,
                TimeConversion{10, 300, 400},
                SwitchSource::kCpuWide,
                false,
                true,
                50,
                2,
                24,
                "filter 0x1000/0x20 @ /bin/x",
                true};
  return session;
}

void AddSample(std::uint64_t time, Bytes& out, std::size_t frames) {
  static const Attr attr = SamplingAttr();
  static const std::vector<std::uint64_t> chain(1024, 0x401000);
  Sample sample{{.pid = 7, .tid = 7, .time = {time}, .id = kFirstId, .cpu = 0}};
  sample.misc = PERF_RECORD_MISC_USER;
  sample.ip = time * 0x9e3779b9;
  sample.callchain = std::span(chain).first(frames);
  AppendSample(attr, sample, out);
}

Bytes Counting(std::size_t size, std::size_t first) {
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(first++ % 251 + 1);
  return bytes;
}

Replayed Replay(Result<std::unique_ptr<ReplaySource>> source) {
  if (!source) return {.verdict = Failure(source.error())};
  Replayed all;
  using Held = std::pair<PerfTime, std::size_t>;
  std::priority_queue<Held, std::vector<Held>, std::greater<>> held;
  std::size_t held_bytes = 0;
  PerfTime watermark;
  for (bool first = true;; first = false) {
    auto next = (*source)->Next();
    if (!next) all.verdict = Failure(next.error());
    if (!next || !*next) break;
    const Batch& batch = **next;
    if (batch.session) all.session = batch.session;
    for (const Record record : Records(batch.records)) {
      const Attr& attr = all.session->events[all.session->events.FindOwner(record).value()].attr;
      const PerfTime time = ReadSampleId(attr, record).value().time;
      if (record.type() == PERF_RECORD_SAMPLE) all.times.push_back(time.ns);
      if (time.ns != 0 && time < watermark) ++all.late_records;
      held.emplace(time, record.size());
      held_bytes += record.size();
    }
    all.most_held = std::max(all.most_held, held_bytes);
    watermark = batch.records_until;
    for (; !held.empty() && held.top().first <= watermark; held.pop())
      held_bytes -= held.top().second;
    Append(all.records, batch.records);
    all.gaps.insert(all.gaps.end(), batch.gaps.begin(), batch.gaps.end());
    all.trace.insert(all.trace.end(), batch.trace.begin(), batch.trace.end());
    if (!first) all.late_chunks += batch.trace.size();
  }
  all.attachments = (*source)->attachments();
  for (const std::string& notice : (*source)->TakeNotices()) all.notices += notice + "\n";
  return all;
}

Replayed ReplayFile(const std::string& path) { return Replay(ReplaySource::Open(path)); }

Replayed ReplayBytes(ByteSpan bytes) {
  return Replay(ReplaySource::Open(MakeMemoryFile(bytes).value(), "file"));
}

Replayed ReplayPiped(ByteSpan bytes) {
  std::array<int, 2> ends{};
  AUXREEL_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const std::jthread sender([bytes, end = UniqueFd(ends[1])] {
    send(end.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    shutdown(end.get(), SHUT_WR);
  });
  return Replay(ReplaySource::Open(UniqueFd(ends[0]), "pipe"));
}

Bytes Slurp(const std::string& path) {
  const std::string text = ReadFile(path).value();
  return {AsBytes(text).begin(), AsBytes(text).end()};
}

}  // namespace auxreel::test
