#include "recorder/duty_cycle.h"

#include <condition_variable>
#include <mutex>
#include <thread>

namespace auxreel {
namespace {

class DutyCycledSource final : public Source {
 public:
  DutyCycledSource(std::unique_ptr<Source> source, Duty duty)
      : source_(std::move(source)),
        thread_([this, duty](const std::stop_token& stop) { Cycle(duty, stop); }) {}

  Result<std::optional<Batch>> Next() override { return source_->Next(); }
  void Stop() override { source_->Stop(); }
  void Snapshot() override { source_->Snapshot(); }
  [[nodiscard]] SourceStatus Status() const override { return source_->Status(); }
  std::vector<std::string> TakeNotices() override { return source_->TakeNotices(); }

 private:
  void Cycle(Duty duty, const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any never;
    std::unique_lock lock(mutex);
    for (bool on = true; !stop.stop_requested(); on = !on) {
      source_->SetPaused(!on);
      never.wait_for(lock, stop, on ? duty.on : duty.period - duty.on, [] { return false; });
    }
  }

  std::unique_ptr<Source> source_;
  std::jthread thread_;
};

}  // namespace

std::unique_ptr<Source> WithDutyCycle(std::unique_ptr<Source> source, Duty duty) {
  return std::make_unique<DutyCycledSource>(std::move(source), duty);
}

}  // namespace auxreel
