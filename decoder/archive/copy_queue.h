// Turns parts of files into the items that a recording carries. Owned by one thread.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "decoder/program/elf_file.h"
#include "decoder/program/embedded_format.h"
#include "proto/record/own_record.h"

namespace auxreel {

// Takes what a recording is to carry: a file's writer, or a stream.
using AttachmentSink = std::function<Result<>(OwnKind kind, ByteSpan payload)>;

class CopyQueue {
 public:
  // Two queues that write to one recording must keep their numbers apart.
  explicit CopyQueue(std::uint32_t numbers_after = 0) : last_number_(numbers_after) {}

  // Returns the new file's number.
  std::uint32_t Introduce(embedded::EmbeddedHeader header);

  // A file that is not to change. If it is here already under another header, as when /proc and the
  // kernel both describe it, the result is false and only the header is added. `extents` are then
  // added too if they are for a new `part`: the start of a program that lies inside the file.
  bool AddFile(embedded::EmbeddedHeader header, SharedFd file, std::vector<Extent> extents,
               std::uint64_t part = 0);

  // More of a file that has been introduced. A seal follows, for its first `size` bytes. Extents
  // may overlap, and reach past the end.
  void AddParts(std::uint32_t number, SharedFd file, std::vector<Extent> extents,
                std::uint64_t size);

  // The same for what has been packed beforehand.
  void AddPacked(std::uint32_t number, const embedded::PackedPiece& piece);
  void Seal(std::uint32_t number, std::uint64_t size);

  // Copies about `budget` bytes; more if too many files are held open.
  Result<> Work(const AttachmentSink& sink, std::uint64_t budget = UINT64_MAX,
                embedded::Packing packing = embedded::Packing::kCompressed);

  // Of files that could not be copied, each given once.
  std::vector<std::string> TakeNotices() { return std::exchange(notices_, {}); }

  // From here on, AddFile() knows none of the earlier files.
  void Forget() {
    copied_.clear();
    parts_.clear();
  }

 private:
  struct Job {
    std::uint32_t number = 0;
    SharedFd file;
    std::deque<Extent> extents;
    std::uint64_t file_size = 0;
    std::optional<std::string> stamp;  // Which it must still have at the end.
    std::string path;
  };

  void Enqueue(Job job, std::vector<Extent> extents);
  void LeaveOut(const Job& job, std::string_view why);

  std::vector<Bytes> ready_;
  std::deque<Job> jobs_;
  std::vector<std::string> notices_;
  std::map<std::string, std::uint32_t> copied_;              // By what identifies the content.
  std::set<std::pair<std::uint32_t, std::uint64_t>> parts_;  // Of each file's number.
  std::uint32_t last_number_;
};

}  // namespace auxreel
