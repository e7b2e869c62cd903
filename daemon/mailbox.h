// The only way for one of the daemon's threads to tell another something: a queue of plain values.
// Any thread may post, and one takes. Posting never waits, and runs none of the receiver's code.
#pragma once

#include <sys/eventfd.h>

#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

namespace auxreel {

template <typename Message>
class Mailbox {
 public:
  // `doorbell` is an eventfd that Post() signals, for a receiver that sleeps in an event loop.
  explicit Mailbox(int doorbell = -1) : doorbell_(doorbell) {}

  void Post(Message&& message) {
    const std::lock_guard lock(mutex_);
    messages_.push_back(std::move(message));
    posted_.notify_one();
    if (doorbell_ >= 0 && !std::exchange(rung_, true)) eventfd_write(doorbell_, 1);
  }

  // For frequent news of which only the latest matters: drops the unread messages that `outdated`
  // picks, and wakes nobody.
  template <typename Predicate>
  void Update(Message&& message, Predicate outdated) {
    const std::lock_guard lock(mutex_);
    std::erase_if(messages_, outdated);
    messages_.push_back(std::move(message));
  }

  // All that has come, oldest first.
  std::vector<Message> Take() {
    const std::lock_guard lock(mutex_);
    rung_ = false;
    return std::exchange(messages_, {});
  }

  // Until there is something to take.
  void Wait() {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [&] { return !messages_.empty(); });
  }

 private:
  const int doorbell_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::vector<Message> messages_;
  bool rung_ = false;  // Since the last Take().
};

}  // namespace auxreel
