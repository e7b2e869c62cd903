#include "decoder/pipeline/workers.h"

#include <pthread.h>

#include <algorithm>

namespace auxreel {

void Job::Run(pt::Decoder& decoder) {
  const auto decode = [&](const pt::Limits& within) {
    const ByteSpan rest = ByteSpan(input.bytes).subspan(state.offset - input_offset);
    stop = decoder.Decode(context, {rest, input.ends_here}, within, state, out);
  };
  if (join_offset && !at_join) {
    pt::Limits lead_in = limits;
    lead_in.stop_offset = *join_offset;
    decode(lead_in);
    out.Clear();
    if (stop != pt::Decoder::Stop::kAfterPsb) return;
    at_join = state;
  }
  decode(limits);
}

Workers::Workers(unsigned count, const pt::Config& config, const TaskTable& tasks,
                 std::size_t cache_bytes) {
  for (unsigned i = 0; i < count; ++i) {
    decoders_.push_back(std::make_unique<pt::Decoder>(config, tasks, cache_bytes / count));
    if (i > 0) threads_.emplace_back(&Workers::Serve, this, std::ref(*decoders_.back()));
  }
}

Workers::~Workers() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  queued_.notify_all();
}

void Workers::Start(Job& job) {
  if (threads_.empty()) return;
  {
    const std::lock_guard lock(mutex_);
    job.status_ = Job::Status::kQueued;
    queue_.push_back(&job);
  }
  queued_.notify_one();
}

void Workers::Finish(Job& job) {
  std::unique_lock lock(mutex_);
  if (job.status_ == Job::Status::kIdle) {
    job.status_ = Job::Status::kQueued;
    queue_.push_front(&job);
  }
  while (job.status_ != Job::Status::kDone) {
    if (queue_.empty()) {
      done_.wait(lock);
    } else {
      const bool unclaimed = job.status_ == Job::Status::kQueued;
      Run(unclaimed ? std::ranges::find(queue_, &job) : queue_.begin(), *decoders_[0], lock);
    }
  }
  job.status_ = Job::Status::kIdle;
  if (job.exception_) std::rethrow_exception(job.exception_);
}

void Workers::Withdraw(Job& job) {
  std::unique_lock lock(mutex_);
  std::erase(queue_, &job);
  done_.wait(lock, [&] { return job.status_ != Job::Status::kRunning; });
  job.status_ = Job::Status::kIdle;
}

void Workers::Quiesce() {
  std::unique_lock lock(mutex_);
  while (!queue_.empty()) Run(queue_.begin(), *decoders_[0], lock);
  done_.wait(lock, [&] { return running_ == 0; });
}

void Workers::Serve(pt::Decoder& decoder) {
  pthread_setname_np(pthread_self(), "decode");
  std::unique_lock lock(mutex_);
  for (;;) {
    queued_.wait(lock, [&] { return closing_ || !queue_.empty(); });
    if (closing_) return;
    Run(queue_.begin(), decoder, lock);
  }
}

void Workers::Run(const std::deque<Job*>::iterator& queued, pt::Decoder& decoder,
                  std::unique_lock<std::mutex>& lock) {
  Job& job = **queued;
  queue_.erase(queued);
  job.status_ = Job::Status::kRunning;
  ++running_;
  lock.unlock();
  try {
    job.Run(decoder);
  } catch (const std::bad_alloc&) {
    job.exception_ = std::current_exception();  // For the owner, who can report it.
  }
  lock.lock();
  job.status_ = Job::Status::kDone;
  --running_;
  done_.notify_one();
}

}  // namespace auxreel
