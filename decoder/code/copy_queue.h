#pragma once

#include <zstd.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "decoder/code/embedded_format.h"

namespace auxreel {

class PerfDataWriter;

// Parts of files that wait to be compressed into a capture.
class CopyQueue {
 public:
  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  explicit CopyQueue(PerfDataWriter& writer);

  // Returns the new file's number.
  std::uint32_t Introduce(embedded::EmbeddedHeader header);

  // The extents may overlap, and reach past the end. A seal follows them, for the file as it is
  // now, or for its first `limit` bytes.
  void Add(std::uint32_t number, SharedFd file, std::vector<Extent> extents,
           std::uint64_t limit = UINT64_MAX);

  // Copies about `budget` bytes; more if too many files are held open.
  Result<> Work(std::uint64_t budget);

 private:
  struct Job {
    std::uint32_t number = 0;
    SharedFd file;
    std::deque<Extent> extents;
    std::uint64_t file_size = 0;
  };

  Result<> CopyPiece(const Job& job, const Extent& piece);

  PerfDataWriter& writer_;
  std::unique_ptr<ZSTD_CCtx, std::size_t (*)(ZSTD_CCtx*)> compressor_;
  std::vector<embedded::Item> headers_;
  std::deque<Job> jobs_;
  std::uint32_t last_number_ = 0;
};

}  // namespace auxreel
