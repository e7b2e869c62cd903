#include "decoder/code/copy_queue.h"

#include <algorithm>

#include "base/regular_file.h"
#include "proto/perfdata/writer.h"

namespace auxreel {
namespace {

constexpr std::size_t kMaxWaitingFiles = 128;
constexpr int kZstdLevel = 1;

}  // namespace

CopyQueue::CopyQueue(PerfDataWriter& writer)
    : writer_(writer), compressor_(ZSTD_createCCtx(), &ZSTD_freeCCtx) {
  ZSTD_CCtx_setParameter(compressor_.get(), ZSTD_c_compressionLevel, kZstdLevel);
  ZSTD_CCtx_setParameter(compressor_.get(), ZSTD_c_checksumFlag, 1);
}

std::uint32_t CopyQueue::Introduce(embedded::EmbeddedHeader header) {
  headers_.push_back({++last_number_, std::move(header)});
  return last_number_;
}

void CopyQueue::Add(std::uint32_t number, SharedFd file, std::vector<Extent> extents,
                    std::uint64_t limit) {
  Job job{.number = number, .file_size = std::min(FileSize(file->get()), limit)};
  job.file = std::move(file);
  std::ranges::sort(extents, {}, &Extent::offset);
  std::uint64_t covered = 0;
  std::uint64_t total = 0;
  for (const Extent& extent : extents) {
    if (extent.offset >= job.file_size) break;
    const std::uint64_t start = std::max(extent.offset, covered);
    const std::uint64_t end = extent.offset + std::min(extent.size, job.file_size - extent.offset);
    if (start >= end) continue;
    if (job.extents.empty() || start > covered) job.extents.push_back({start, 0});
    job.extents.back().size += end - start;
    total += end - start;
    covered = end;
  }
  if (total <= embedded::kMaxFileBytes) jobs_.push_back(std::move(job));
}

Result<> CopyQueue::Work(std::uint64_t budget) {
  for (const embedded::Item& header : std::exchange(headers_, {})) {
    AUXREEL_TRY(writer_.WriteAttachment(OwnKind::kCode, embedded::WriteItem(header)));
  }
  std::uint64_t done = 0;
  while (!jobs_.empty()) {
    Job& job = jobs_.front();
    if (job.extents.empty()) {
      const Bytes seal = embedded::WriteItem({job.number, embedded::Seal{job.file_size}});
      // A file that has been cut meanwhile has left holes, which must not pass for code.
      if (FileSize(job.file->get()) >= job.file_size) {
        AUXREEL_TRY(writer_.WriteAttachment(OwnKind::kCode, seal));
      }
      jobs_.pop_front();
      continue;
    }
    if (done >= budget && jobs_.size() <= kMaxWaitingFiles) break;
    Extent& rest = job.extents.front();
    const Extent piece{rest.offset, std::min(rest.size, embedded::kMaxPieceSize)};
    AUXREEL_TRY(CopyPiece(job, piece));
    done += piece.size;
    rest = {rest.offset + piece.size, rest.size - piece.size};
    if (rest.size == 0) job.extents.pop_front();
  }
  return {};
}

Result<> CopyQueue::CopyPiece(const Job& job, const Extent& piece) {
  const Bytes bytes = ReadRange(job.file->get(), piece.offset, piece.size);
  Bytes payload = embedded::WriteItem(
      {job.number, embedded::Piece{piece.offset, static_cast<std::uint32_t>(bytes.size())}});
  const std::size_t header_size = payload.size();
  payload.resize(header_size + ZSTD_compressBound(bytes.size()));
  const std::size_t size = ZSTD_compress2(compressor_.get(), payload.data() + header_size,
                                          payload.size() - header_size, bytes.data(), bytes.size());
  if (ZSTD_isError(size) != 0) return Fail("cannot compress code: {}", ZSTD_getErrorName(size));
  payload.resize(header_size + size);
  return writer_.WriteAttachment(OwnKind::kCode, payload);
}

}  // namespace auxreel
