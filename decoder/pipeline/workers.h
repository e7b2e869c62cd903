// The threads that decode trace. The pipeline's thread owns them, and hands them jobs.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "decoder/pipeline/trace_buffer.h"
#include "decoder/pt/decoder.h"

namespace auxreel {

// A part of one stream to decode. A job that stopped for room or for records can run again.
struct Job {
  TraceBuffer::Window input;
  std::uint64_t input_offset = 0;
  pt::StreamContext context;
  pt::Limits limits;
  pt::State state;

  // A job may start before the one ahead of it has ended, knowing nothing. It then guesses that the
  // PSB+ at `join_offset` tells it all, and keeps its state from there for the guess to be checked.
  std::optional<std::uint64_t> join_offset;
  std::optional<pt::State> at_join;

  pt::Decoded out;
  pt::Decoder::Stop stop = pt::Decoder::Stop::kFull;

  void Run(pt::Decoder& decoder);

 private:
  friend class Workers;
  enum class Status { kIdle, kQueued, kRunning, kDone };
  Status status_ = Status::kIdle;  // Under the workers' mutex.
  std::exception_ptr exception_;
};

// Runs jobs on `count` threads, of which the owner is one: it works whenever it waits.
class Workers {
 public:
  Workers(unsigned count, const pt::Config& config, const TaskTable& tasks,
          std::size_t cache_bytes);
  ~Workers();

  [[nodiscard]] unsigned count() const { return static_cast<unsigned>(decoders_.size()); }

  // Offers it to the other threads. It is not to be touched until Finish() or Withdraw().
  void Start(Job& job);

  // Returns when the job has run once, which it first starts if need be.
  void Finish(Job& job);
  void Withdraw(Job& job);

  // Returns when no job runs or is queued, so that the task table can be changed.
  void Quiesce();

 private:
  void Serve(pt::Decoder& decoder);
  void Run(const std::deque<Job*>::iterator& queued, pt::Decoder& decoder,
           std::unique_lock<std::mutex>& lock);

  std::vector<std::unique_ptr<pt::Decoder>> decoders_;
  std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable done_;
  std::deque<Job*> queue_;
  unsigned running_ = 0;
  bool closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace auxreel
