#include "daemon/recording/snapshot_reply.h"

#include <utility>

#include "base/file.h"
#include "base/units.h"

namespace auxreel {
namespace {

Result<> SendSnapshot(const std::string& recording, UniqueFd file, Outbox& outbox, Budget& budget,
                      Account account) {
  const std::uint64_t size = FileSize(file.get());
  if (const Result<> room = budget.CheckRoom(account, size); !room) {
    return WithContext(room.error(), "there is no room to send a snapshot of " + FormatSize(size));
  }
  AUXREEL_ASSIGN(Quota::Lease descriptor, TakeFrom(budget.DescriptorsOf(account), 1));
  struct Charge {
    Charge(Quota::Lease lease, Budget& budget, const Account& account)
        : descriptor(std::move(lease)), memory(budget, account) {}

    Quota::Lease descriptor;
    Budget::Holding memory;
  };
  const auto charge = std::make_shared<Charge>(std::move(descriptor), budget, account);
  std::ignore = charge->memory.SetMemory({.shared = size, .queued = size});

  outbox.Reply(
      Value::Object().Set("recording", Value::Text(recording)).Set("bytes", Value::Number(size)));
  outbox.SendFile(std::move(file), size, charge);
  outbox.SendMessage(FrameHeader::Kind::kEnd, R"({"outcome":"done"})");
  outbox.Close();
  return {};
}

}  // namespace

SnapshotTaker SnapshotReply(std::string recording, std::shared_ptr<Outbox> outbox, Budget& budget,
                            Account account) {
  return [recording = std::move(recording), outbox = std::move(outbox), &budget,
          account](Result<UniqueFd> file) {
    const Result<> sent = file ? SendSnapshot(recording, *std::move(file), *outbox, budget, account)
                               : Failure(file.error());
    if (!sent) outbox->ReplyAndClose(Failure(sent.error()));
  };
}

}  // namespace auxreel
