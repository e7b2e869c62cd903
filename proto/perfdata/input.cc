#include "proto/perfdata/input.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/check.h"
#include "base/file.h"
#include "base/temporary_file.h"
#include "base/units.h"

namespace auxreel {
namespace {

// What we unpack onto the disk. Recordings shrink some ten times, and zeros 30,000 times.
constexpr std::uint64_t kMaxRatio = 1000;
constexpr std::uint64_t kAnyRatioUpTo = 64 << 20;

Failure TemporaryFileFailure(int errnum) {
  Failure failure =
      SystemFailure(errnum, "cannot keep a temporary copy of the input in " + TemporaryFolder());
  failure.value().message += ".\nSet TMPDIR to a folder with room for it.";
  return failure;
}

}  // namespace

Result<SharedFd> MakeTemporaryFile() {
  auto file = TemporaryFile::In(TemporaryFolder());
  if (!file) return TemporaryFileFailure(file.error().errnum);
  return std::make_shared<const UniqueFd>(std::move(*file).Release());
}

Result<> WriteTemporary(const UniqueFd& file, std::uint64_t offset, ByteSpan bytes) {
  if (lseek(file.get(), static_cast<off_t>(offset), SEEK_SET) < 0)
    return TemporaryFileFailure(errno);
  const Result<> written = WriteAll(file.get(), bytes);
  if (!written) return TemporaryFileFailure(written.error().errnum);
  return {};
}

Result<ByteInput> ByteInput::Open(UniqueFd fd, SharedFd stop) {
  struct stat status{};
  if (fstat(fd.get(), &status) != 0) return FailErrno("cannot read");
  ByteInput input;
  if (S_ISREG(status.st_mode) && lseek(fd.get(), 0, SEEK_CUR) == 0) {
    input.size_ = static_cast<std::uint64_t>(status.st_size);
  }
  input.fd_ = std::make_shared<const UniqueFd>(std::move(fd));
  input.stop_ = std::move(stop);

  AUXREEL_ASSIGN(const ByteSpan start, input.Peek(sizeof(std::uint32_t)));
  if (StartsAsZstd(start)) {
    // A file was only read at offsets, so as a stream it begins again.
    if (!input.seekable()) Append(input.compressed_, start);
    input.size_.reset();
    input.end_ = 0;
    input.zstd_.emplace();
    input.was_compressed_ = true;
  }
  return input;
}

ByteInput ByteInput::At(std::uint64_t offset) const {
  AUXREEL_CHECK(seekable());
  ByteInput input;
  input.fd_ = fd_;
  input.size_ = size_;
  input.offset_ = offset;
  input.was_compressed_ = was_compressed_;
  input.stopped_ = stopped_;
  input.damage_ = damage_;
  return input;
}

Result<> ByteInput::Fill(std::size_t count) {
  AUXREEL_CHECK(count <= kMaxPeek);
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  while (end_ < count) {
    std::span<std::byte> room = std::span(buffer_).subspan(end_);
    Result<std::size_t> read;
    if (size_) {
      // A file that is still being written is read as far as it went when it was opened.
      const std::uint64_t from = std::min(offset_ + end_, *size_);
      const std::size_t size = std::min({room.size(), std::max(count, read_size_), *size_ - from});
      read = ReadAt(fd_->get(), from, room.first(size));
      read_size_ = std::min(4 * read_size_, buffer_.size());
    } else {
      read = zstd_ ? ReadCompressed(room) : ReadStream(room);
    }
    AUXREEL_TRY(read);
    if (*read == 0) break;
    end_ += *read;
  }
  return {};
}

Result<std::size_t> ByteInput::ReadStream(std::span<std::byte> out) {
  while (!stopped_) {
    std::array<pollfd, 2> waits{{{fd_->get(), POLLIN}, {stop_ ? stop_->get() : -1, POLLIN}}};
    if (TEMP_FAILURE_RETRY(poll(waits.data(), waits.size(), -1)) < 0)
      return FailErrno("cannot wait");
    stopped_ = waits[1].revents != 0;
    if (stopped_) break;
    const ssize_t count = read(fd_->get(), out.data(), out.size());
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno == ECONNRESET) break;  // The sender died: the format will tell that it was cut.
    if (errno != EINTR && errno != EAGAIN) return FailErrno("cannot read");
  }
  return 0;
}

Result<std::size_t> ByteInput::ReadCompressed(std::span<std::byte> out) {
  while (damage_.empty()) {
    ByteSpan rest = ByteSpan(compressed_).subspan(compressed_used_);
    const Result<std::size_t> count = zstd_->Decompress(rest, out);
    compressed_total_ += compressed_.size() - rest.size() - compressed_used_;
    compressed_used_ = compressed_.size() - rest.size();
    if (!count) {
      damage_ = count.error().message;
      break;
    }
    if (*count > 0) return *count;

    compressed_.resize(kMaxPeek);
    AUXREEL_ASSIGN(const std::size_t read, ReadStream(compressed_));
    compressed_.resize(read);
    compressed_used_ = 0;
    if (read > 0) continue;
    if (!zstd_->between_frames()) damage_ = "the zstd stream has no end";
    break;
  }
  return 0;
}

Result<std::uint64_t> ByteInput::Skip(std::uint64_t count, Bytes* copy) {
  constexpr std::size_t kWorthACall = 2048;
  if (copy == nullptr && count >= kWorthACall) read_size_ = kWorthACall / 4;
  if (size_ && copy == nullptr && count > buffered().size()) {
    count = std::min(count, *size_ - std::min(offset_, *size_));
    offset_ += count;
    begin_ = end_ = 0;
    return count;
  }
  std::uint64_t done = 0;
  while (done < count) {
    AUXREEL_ASSIGN(ByteSpan bytes, Peek(1));
    if (bytes.empty()) break;
    bytes = bytes.first(std::min(bytes.size(), count - done));
    if (copy != nullptr) Append(*copy, bytes);
    Consume(bytes.size());
    done += bytes.size();
  }
  return done;
}

Result<> ByteInput::Spool(std::uint64_t max_bytes) {
  if (seekable()) return {};
  AUXREEL_ASSIGN(SharedFd copy, MakeTemporaryFile());
  const std::uint64_t start = offset_;
  while (true) {
    AUXREEL_ASSIGN(const ByteSpan bytes, Peek(1));
    if (bytes.empty()) break;
    if (offset_ + bytes.size() > max_bytes) {
      return Fail(
          "it is over the limit of {} for a stream.\nSave it uncompressed in a file, and name "
          "that.",
          FormatSize(max_bytes));
    }
    if (zstd_ && offset_ > std::max(kAnyRatioUpTo, kMaxRatio * compressed_total_)) {
      return Fail(
          "it unpacks to over {} times its size, and a temporary copy could fill the disk.\n"
          "If you trust it, unpack it first with `zstd -d`.",
          kMaxRatio);
    }
    // At its true offset, behind a hole, so that offsets keep their meaning.
    AUXREEL_TRY(WriteTemporary(*copy, offset_, bytes));
    Consume(bytes.size());
  }
  fd_ = std::move(copy);
  size_ = std::exchange(offset_, start);
  zstd_.reset();
  return {};
}

}  // namespace auxreel
