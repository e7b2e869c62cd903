#include "daemon/recording/snapshot_reply.h"

#include <utility>

#include "base/regular_file.h"
#include "base/units.h"

namespace auxreel {

SnapshotTaker SnapshotReply(std::string recording, std::shared_ptr<Outbox> outbox, Budget& budget) {
  return [recording = std::move(recording), outbox = std::move(outbox),
          &budget](const Result<UniqueFd>& file) {
    constexpr std::size_t kPieceSize = 1 << 20;
    if (!file) return outbox->ReplyAndClose(Failure(file.error()));
    const std::uint64_t size = FileSize(file->get());
    if (budget.queued_bytes() + size > budget.limits().max_memory / 2) {
      return outbox->ReplyAndClose(Refuse(
          Refusal::kLimitReached,
          "the daemon has no room to send a snapshot of {}.\nTry again, or raise max_memory.",
          FormatSize(size)));
    }
    outbox->Reply(
        Value::Object().Set("recording", Value::Text(recording)).Set("bytes", Value::Number(size)));
    for (std::uint64_t offset = 0; offset < size; offset += kPieceSize) {
      outbox->Send(budget.Share(ReadRange(file->get(), offset, kPieceSize)));
    }
    outbox->SendMessage(FrameHeader::Kind::kEnd, R"({"outcome":"done"})");
    outbox->Close();
  };
}

}  // namespace auxreel
