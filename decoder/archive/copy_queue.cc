#include "decoder/archive/copy_queue.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

// Tells one file from another, and from itself once it has been written to.
std::string StampOf(int fd) {
  struct stat status{};
  fstat(fd, &status);
  return fmt::format("{} {} {} {}.{}", status.st_dev, status.st_ino, status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

}  // namespace

std::uint32_t CopyQueue::Introduce(embedded::EmbeddedHeader header) {
  ready_.push_back(embedded::WriteItem({++last_number_, std::move(header)}));
  return last_number_;
}

bool CopyQueue::AddFile(embedded::EmbeddedHeader header, SharedFd file, std::vector<Extent> extents,
                        std::uint64_t part) {
  const std::uint64_t size = FileSize(file->get());
  std::string stamp = StampOf(file->get());
  // A stripped file has the build id of the whole one. Without an id the inode's generation counts
  // too, but /proc does not give it, so the time of the last write stands in.
  const std::string content =
      fmt::format("{} {} {}", static_cast<int>(header.role), size,
                  header.build_id.size != 0 ? ToHex(header.build_id) : stamp + header.path);
  std::string path = header.path;
  const std::uint32_t number = Introduce(std::move(header));
  const auto [first, added] = copied_.try_emplace(content, number);
  if (!added) ready_.push_back(embedded::WriteItem({number, embedded::SameAs{first->second}}));
  if (!parts_.emplace(first->second, part).second) return false;
  Enqueue({first->second, std::move(file), {}, size, std::move(stamp), std::move(path)},
          std::move(extents));
  return true;
}

void CopyQueue::AddParts(std::uint32_t number, SharedFd file, std::vector<Extent> extents,
                         std::uint64_t size) {
  Enqueue({number, std::move(file), {}, size}, std::move(extents));
}

void CopyQueue::AddPacked(std::uint32_t number, const embedded::PackedPiece& piece) {
  ready_.push_back(embedded::WritePiece(number, piece));
}

void CopyQueue::Seal(std::uint32_t number, std::uint64_t size) {
  ready_.push_back(embedded::WriteItem({number, embedded::Seal{size}}));
}

void CopyQueue::Enqueue(Job job, std::vector<Extent> extents) {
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
  if (total > embedded::kMaxFileBytes) return LeaveOut(job, "it is too large");
  jobs_.push_back(std::move(job));
}

void CopyQueue::LeaveOut(const Job& job, std::string_view why) {
  constexpr std::size_t kMaxNotices = 16;
  if (job.path.empty() || notices_.size() == kMaxNotices) return;
  notices_.push_back(
      fmt::format("the recording lacks the code of {}: {}.\nKeep the file that ran, for --symfs.",
                  job.path, why));
}

Result<> CopyQueue::Work(const AttachmentSink& sink, std::uint64_t budget,
                         embedded::Packing packing) {
  for (const Bytes& item : std::exchange(ready_, {})) AUXREEL_TRY(sink(OwnKind::kCode, item));
  if (jobs_.empty()) return {};
  const auto max_open = static_cast<std::size_t>(sysconf(_SC_OPEN_MAX) / 8);
  for (std::uint64_t done = 0; !jobs_.empty();) {
    Job& job = jobs_.front();
    const int fd = job.file->get();
    if (job.extents.empty()) {
      // What has been cut or written over meanwhile must not pass for the code that ran.
      if (job.stamp ? StampOf(fd) == job.stamp : FileSize(fd) >= job.file_size) {
        AUXREEL_TRY(
            sink(OwnKind::kCode, embedded::WriteItem({job.number, embedded::Seal{job.file_size}})));
      } else {
        LeaveOut(job, "it changed before it was copied");
      }
      jobs_.pop_front();
      continue;
    }
    if (done >= budget && jobs_.size() <= max_open) break;
    Extent& rest = job.extents.front();
    const std::uint64_t size =
        std::min({rest.size, embedded::kMaxPieceSize, done < budget ? budget - done : UINT64_MAX});
    const auto piece = embedded::Pack(rest.offset, ReadRange(fd, rest.offset, size), packing);
    AUXREEL_TRY(sink(OwnKind::kCode, embedded::WritePiece(job.number, piece)));
    done += size;
    rest = {rest.offset + size, rest.size - size};
    if (rest.size == 0) job.extents.pop_front();
  }
  return {};
}

}  // namespace auxreel
