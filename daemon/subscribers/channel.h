// One view of a recording: encoded once, and queued for each of its subscribers. One who has no
// room loses whole chunks, then gets a gap that counts them and the task state again. Owned by the
// recording's thread.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "daemon/budget.h"
#include "daemon/subscribers/subscriber.h"
#include "decoder/output/encoder.h"
#include "decoder/reader.h"

namespace auxreel {

class Channel final : private ByteSink {
 public:
  // What a channel needs of the recording.
  class Host {
   public:
    virtual ~Host() = default;

    // Called for a subscriber whose queue is full. True if it has since shrunk to `bytes`.
    virtual bool WaitForRoom(Subscriber& subscriber, std::size_t bytes) = 0;

    virtual void Count(std::uint64_t queued, std::uint64_t lost) = 0;

    // Of the event that is being delivered.
    [[nodiscard]] virtual PerfTime now() const = 0;
  };

  Channel(StreamView view, const Session& session, Reader& reader, Budget& budget, Host& host);

  [[nodiscard]] const StreamView& view() const { return view_; }
  [[nodiscard]] const std::vector<std::shared_ptr<Subscriber>>& members() const { return members_; }

  // Where the recording's events go.
  [[nodiscard]] EventSink& sink() const { return filter_ ? *filter_ : *encoder_; }

  // Call these three between events, after sink().Flush().

  void Add(std::shared_ptr<Subscriber> subscriber);

  // Lets those who have caught up go on, also when no further chunk is coming.
  void Resume();

  // Sends the end marker to those that `leaves` picks, and forgets them. `totals` are the
  // recording's.
  void Remove(const std::function<bool(const Subscriber&)>& leaves, const Ending& ending,
              const LossLedger& totals);

 private:
  Result<> Write(ByteSpan bytes) override;

  [[nodiscard]] SharedBytes Pack(Bytes bytes) const;
  bool HasRoom(Subscriber& subscriber, std::size_t room);
  void ReportLoss(Subscriber& subscriber);

  const StreamView view_;
  Budget& budget_;
  Host& host_;
  std::vector<std::shared_ptr<Subscriber>> members_;
  std::unique_ptr<Encoder> encoder_;
  std::unique_ptr<EventSink> filter_;
};

}  // namespace auxreel
