// The one writer behind -o, for text, exports and perf.data alike. Owned by one thread.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/file.h"
#include "base/result.h"
#include "base/temporary_file.h"
#include "base/unique_fd.h"
#include "base/zstd_stream.h"

namespace auxreel {

struct OutputFileOptions {
  // It cannot be made again, so all that was written must outlast a kill or a full disk. It has a
  // name from its first byte on: its own, or NAME.partial for as long as another file has that.
  bool live = false;

  // A recording holds addresses and code, and so never takes on the mode of the file it replaces.
  bool recording = false;
};

// A file that is in the way stays as it is until Commit(). Links are followed. A new file has mode
// 0600. Standard output, a FIFO and a device are simply written to. A name that ends in ".zst" is
// compressed.
class OutputFile final : public ByteSink {
 public:
  // Fails as Open() would, and touches nothing.
  static Result<> Check(const std::string& path, const OutputFileOptions& options = {});

  // "-" is standard output. Fails now if the file could not be made later.
  static Result<std::unique_ptr<OutputFile>> Open(const std::string& path,
                                                  const OutputFileOptions& options = {});

  // An empty regular file that is open already, and that its caller will name.
  static std::unique_ptr<OutputFile> Adopt(UniqueFd file, const std::string& name);

  // False for standard output, a FIFO or a device.
  [[nodiscard]] bool regular() const { return !target_.empty(); }

  [[nodiscard]] bool written() const { return written_; }

  // Where a live file is until Commit(), if that is not under its own name.
  [[nodiscard]] const std::string& partial() const { return partial_; }

  Result<> Write(ByteSpan bytes) override;

  // The first bytes of a regular file, at most 255. A later call overwrites them with as many.
  Result<> WriteHead(ByteSpan bytes);

  // Ends the compression. Only WriteHead() and Commit() may follow.
  Result<> End();

  // What becomes of a file that is in the way.
  enum class Old {
    kReplaced,
    kRotated,  // It is NAME.old, in place of the one before.
    kKept,     // It is the first of NAME.old, NAME.old.2 and so on that is free.
  };

  // Ends the file, and gives it its name.
  Result<> Commit(Old old = Old::kReplaced);

 private:
  OutputFile() = default;

  [[nodiscard]] int fd() const { return draft_ ? draft_->fd() : fd_.get(); }
  Result<> Create();
  Result<> CreateLive();
  Result<> Compress(ByteSpan bytes, ZstdCompressor::Then then);
  Result<> Put(ByteSpan bytes);
  Result<> TakePlace(Old old);
  [[nodiscard]] Failure CannotWrite(int errnum) const;

  OutputFileOptions options_;
  std::string name_;    // For messages.
  std::string target_;  // With links followed.
  std::string partial_;
  std::optional<TemporaryFile> draft_;
  UniqueFd fd_;  // Of a file that is no draft.
  bool written_ = false;
  bool ended_ = false;
  std::optional<ZstdCompressor> zstd_;
  Bytes compressed_;
};

}  // namespace auxreel
