#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "base/zstd_stream.h"

namespace auxreel {

// A file without a name, in $TMPDIR or else /var/tmp, which unlike /tmp is seldom held in memory.
Result<SharedFd> MakeTemporaryFile();
Result<> WriteTemporary(const UniqueFd& file, std::uint64_t offset, ByteSpan bytes);

// Buffered bytes from a file, a pipe or a socket, decompressed if they are one zstd stream. Offsets
// count decompressed bytes. Owned by one thread.
class ByteInput {
 public:
  static constexpr std::size_t kMaxPeek = 128 << 10;

  // Waiting ends, as if the input did, when `stop` becomes readable.
  static Result<ByteInput> Open(UniqueFd fd, SharedFd stop = {});

  // A second position in the same file.
  [[nodiscard]] ByteInput At(std::uint64_t offset) const;

  // Waits for `count` bytes and gives all that are buffered: fewer only at the end. They are valid
  // until the next Peek() or Skip().
  Result<ByteSpan> Peek(std::size_t count) {
    if (end_ - begin_ < count) AUXREEL_TRY(Fill(count));
    return buffered();
  }

  [[nodiscard]] ByteSpan buffered() const { return {buffer_.data() + begin_, end_ - begin_}; }

  void Consume(std::size_t count) {
    begin_ += count;
    offset_ += count;
  }

  // Passes over bytes, adding them to `copy` if there is one. Returns how many there were.
  Result<std::uint64_t> Skip(std::uint64_t count, Bytes* copy = nullptr);

  // Makes a stream seekable from here on, by copying the rest to a temporary file.
  Result<> Spool(std::uint64_t max_bytes = UINT64_MAX);

  [[nodiscard]] std::uint64_t offset() const { return offset_; }
  [[nodiscard]] bool seekable() const { return size_.has_value(); }
  [[nodiscard]] std::uint64_t size() const { return size_.value_or(0); }
  [[nodiscard]] const SharedFd& file() const { return fd_; }
  [[nodiscard]] bool was_compressed() const { return was_compressed_; }
  [[nodiscard]] bool stopped() const { return stopped_; }

  // Why the bytes ended early, if the zstd stream was at fault.
  [[nodiscard]] const std::string& damage() const { return damage_; }

 private:
  ByteInput() = default;

  Result<> Fill(std::size_t count);
  Result<std::size_t> ReadStream(std::span<std::byte> out);
  Result<std::size_t> ReadCompressed(std::span<std::byte> out);

  SharedFd fd_;
  SharedFd stop_;
  std::optional<std::uint64_t> size_;
  Bytes buffer_ = Bytes(2 * kMaxPeek);
  std::size_t read_size_ = 2 * kMaxPeek;  // Small after a long skip, since more will follow.
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::uint64_t offset_ = 0;  // Of `begin_`.

  std::optional<ZstdDecompressor> zstd_;
  Bytes compressed_;
  std::size_t compressed_used_ = 0;
  std::uint64_t compressed_total_ = 0;  // That have been used.
  bool was_compressed_ = false;
  bool stopped_ = false;
  std::string damage_;
};

}  // namespace auxreel
