#include "kernel-iface/emulator/process_tracer.h"

#include <linux/limits.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace auxreel::emulator {
namespace {

constexpr std::size_t kMaxLogSize = 1024;

std::string_view NameIn(const char (&field)[kNameSize]) {
  return {field, strnlen(field, kNameSize - 1)};
}

}  // namespace

ProcessTracer::ProcessTracer(Cpu& cpu, const StartMessage& start, const ProcessTracer* parent)
    : cpu_(cpu), pid_(start.pid), parent_pid_(start.parent_pid), current_number_(start.thread) {
  current_ = &threads_.try_emplace(start.thread, cpu, pid_, pid_).first->second;
  if (parent == nullptr) {
    current_->Record(CommRecord{pid_, pid_, NameIn(start.name), true});
  } else {
    code_ = parent->code_;
    const std::int32_t parent_tid = parent->current_ ? parent->current_->tid() : parent->pid_;
    current_->Record(
        ForkRecord{{pid_, parent->pid_, pid_, parent_tid, current_->next_record_time()}});
  }
  current_->Record(ItraceStartRecord{pid_, pid_});
}

std::size_t ProcessTracer::RunBlocks(std::span<const std::uint32_t> words) {
  if (current_ == nullptr) return 0;
  if (const std::size_t count = current_->Follow(words, code_.blocks())) return count;
  return RunHeldBlock(__atomic_load_n(words.data(), __ATOMIC_RELAXED)) ? 1 : 0;
}

// A decoder goes over to other code at a time, so the trace must stop for the two to be in order.
// On hardware too, rewriting code takes a fault or a system call, as a rule.
bool ProcessTracer::RunHeldBlock(std::uint32_t number) {
  const auto admitted = code_.Admit(number);
  if (!admitted) return false;
  const auto& [block, news, code] = *admitted;
  if (news == CodeTable::News::kRewrite) current_->Interrupt(block.start, kBySwitch);
  if (news != CodeTable::News::kNone) {
    current_->RecordWhileRunning(TextPokeRecord{.address = block.start, .new_bytes = code});
  }
  current_->Enter(block);
  return true;
}

bool ProcessTracer::Apply(const ToolMessage& message) {
  switch (message.kind) {
    case kBlock:
      return code_.Define(message.As<BlockMessage>(), message.After<BlockMessage>());
    case kSwitch: {
      current_number_ = message.As<ThreadMessage>().number;
      const auto thread = threads_.find(current_number_);
      current_ = thread != threads_.end() ? &thread->second : nullptr;
      return current_ != nullptr;
    }
    case kExec:
      execing_thread_ = current_number_;
      why_untraced_ =
          message.As<ExecMessage>().obstacle != kNoObstacle ? ExplainObstacle(message).message : "";
      return true;
    case kMishap:
      NoteMishap(message.As<MishapMessage>());
      return true;
    case kLog:
      log_ += AsText(message.bytes).substr(0, kMaxLogSize - log_.size());
      return true;
    case kEnd:
      log_.clear();
      return true;
    case kProgress:
      return true;
    default:
      return current_ != nullptr && ApplyToThread(message);
  }
}

bool ProcessTracer::ApplyToThread(const ToolMessage& message) {
  switch (message.kind) {
    case kEnterKernel:
      log_.clear();
      current_->EnterKernel();
      return true;
    case kLeaveKernel:
      log_.clear();
      if (execing_thread_ == current_number_) execing_thread_.reset();
      current_->LeaveKernel();
      return true;
    case kInterrupt: {
      const auto [ip, cause] = message.As<InterruptMessage>();
      if (cause > kByFault) return false;
      current_->Interrupt(ip, static_cast<InterruptCause>(cause));
      return true;
    }
    case kMap:
      RecordMap(message);
      return true;
    case kName: {
      const auto thread = message.As<ThreadMessage>();
      current_->Record(CommRecord{pid_, thread.tid, NameIn(thread.name)});
      return true;
    }
    case kThread:
      return StartThread(message.As<ThreadMessage>());
    case kThreadEnd:
      EndThread(*std::exchange(current_, nullptr), true);
      threads_.erase(current_number_);
      return true;
    default:
      return false;
  }
}

bool ProcessTracer::StartThread(const ThreadMessage& message) {
  if (message.number >= kThreadNumbers || message.tid <= 0) return false;
  const auto [entry, added] = threads_.try_emplace(message.number, cpu_, pid_, message.tid);
  if (!added) return false;
  ThreadTracer& thread = entry->second;
  thread.Record(ForkRecord{{pid_, pid_, message.tid, current_->tid(), thread.next_record_time()}});
  thread.Record(ItraceStartRecord{pid_, message.tid});
  return true;
}

void ProcessTracer::EndThread(ThreadTracer& thread, bool exits) {
  if (exits) {
    thread.Record(
        ExitRecord{{pid_, parent_pid_, thread.tid(), parent_pid_, thread.next_record_time()}});
  }
  thread.End();
}

void ProcessTracer::RecordMap(const ToolMessage& message) {
  const auto map = message.As<MapMessage>();
  const std::string_view path = AsText(message.After<MapMessage>()).substr(0, PATH_MAX);
  MmapRecord record{.pid = pid_,
                    .tid = current_->tid(),
                    .start = map.start,
                    .size = map.size,
                    .file_offset = map.start,
                    .prot = static_cast<std::uint32_t>(map.prot),
                    .flags = MAP_PRIVATE,
                    .path = "//anon"};
  if (!path.empty()) {
    record.file_offset = map.file_offset;
    record.device_major = major(map.device);
    record.device_minor = minor(map.device);
    record.inode = map.inode;
    record.path = path;
  }
  current_->Record(record);
  cpu_.now += kRecordTicks;  // A reader leaves a record alone until the watermark is past it.
}

void ProcessTracer::NoteMishap(const MishapMessage& message) {
  if (message.mishap >= kMishapCount || told_[message.mishap]) return;
  const std::string text = ExplainMishap(message);
  if (text.empty()) return;
  told_.set(message.mishap);
  Notice(text);
}

void ProcessTracer::Notice(std::string_view text) {
  cpu_.swept.notices.push_back(fmt::format("process {} {}", pid_, text));
}

void ProcessTracer::Flush() {
  for (auto& [number, thread] : threads_) thread.Flush();
}

void ProcessTracer::End() {
  // Whichever thread calls exec, the new program has the leader's id.
  for (auto& [number, thread] : threads_) EndThread(thread, !execing() || thread.tid() != pid_);
  if (execing() && !why_untraced_.empty()) Notice("goes on untraced: " + why_untraced_);
  if (const std::string summary = SummariseLog(log_); !summary.empty()) {
    Notice("was ended by the emulator, whose core says: " + summary);
  }
}

void ProcessTracer::Abandon() {
  for (auto& [number, thread] : threads_) EndThread(thread, false);
}

}  // namespace auxreel::emulator
