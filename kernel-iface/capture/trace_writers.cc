#include "kernel-iface/capture/trace_writers.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "proto/record/read_values.h"

namespace auxreel {
namespace {

std::int64_t TimeRunning(int fd, const Attr& attr) {
  std::array<std::uint64_t, 8> words{};
  if (read(fd, words.data(), sizeof words) <= 0) return 0;
  return static_cast<std::int64_t>(ReadValues(attr.read_format, words).time_running());
}

}  // namespace

void TraceWriters::Add(std::int32_t subject, int fd, const Attr& attr) {
  writers_[subject].trace = {fd, &attr};
}

void TraceWriters::AddReference(std::int32_t subject, int fd, const Attr& attr) {
  const auto writer = writers_.find(subject);
  if (writer != writers_.end() && writer->second.trace.attr->inherit == attr.inherit) {
    writer->second.reference = {fd, &attr};
  }
}

Subjects TraceWriters::All() const {
  Subjects all;
  for (const auto& [subject, writer] : writers_) all.insert(all.end(), subject);
  return all;
}

void TraceWriters::Stop(const Subjects& subjects) {
  for (const std::int32_t subject : subjects) {
    const auto found = writers_.find(subject);
    if (found == writers_.end()) continue;
    ioctl(found->second.trace.fd, PERF_EVENT_IOC_DISABLE, 0);
    found->second.untraced_at_most.reset();
  }
}

void TraceWriters::Start(const Subjects& subjects) {
  // Stop() has forgotten their times, so this finds nothing, and takes them anew.
  Reenable(subjects);
}

bool TraceWriters::Reenable(const Subjects& subjects) {
  bool untraced = false;
  for (const std::int32_t subject : subjects) {
    const auto found = writers_.find(subject);
    if (found == writers_.end()) continue;
    ioctl(found->second.trace.fd, PERF_EVENT_IOC_ENABLE, 0);
    untraced |= HasRunUntraced(found->second);
  }
  return untraced;
}

void TraceWriters::MarkAtRisk(const Subjects& subjects) {
  for (const std::int32_t subject : subjects) {
    if (writers_.contains(subject)) at_risk_.insert(subject);
  }
}

void TraceWriters::EnableAtRisk() const {
  for (const std::int32_t subject : at_risk_) {
    ioctl(writers_.at(subject).trace.fd, PERF_EVENT_IOC_ENABLE, 0);
  }
}

void TraceWriters::ForgetTimes() {
  for (auto& [subject, writer] : writers_) writer.untraced_at_most.reset();
}

// Both times go on while a thread runs, so the reference is read between two readings of the trace.
bool TraceWriters::HasRunUntraced(Writer& writer) {
  constexpr std::int64_t kShorterThanASliceNs = 1000;
  if (writer.reference.fd < 0) return false;
  const std::int64_t before = TimeRunning(writer.trace.fd, *writer.trace.attr);
  const std::int64_t ran = TimeRunning(writer.reference.fd, *writer.reference.attr);
  const std::int64_t at_least = ran - TimeRunning(writer.trace.fd, *writer.trace.attr);
  const std::int64_t at_most = ran - before;

  const std::int64_t known = writer.untraced_at_most.value_or(at_most);
  const bool more = at_least > known + kShorterThanASliceNs;
  writer.untraced_at_most = more ? at_most : std::min(known, at_most);
  return more;
}

}  // namespace auxreel
