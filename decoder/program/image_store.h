#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "decoder/program/image.h"
#include "proto/event/file_opener.h"
#include "proto/record/time.h"

namespace auxreel {

class KernelFiles;
struct Session;

struct ImageLimits {
  std::size_t page_bytes = std::size_t{64} << 20;  // Of code that is kept once it has been read.
  std::size_t open_files = 256;                    // Others are opened again when they are needed.
  std::uint64_t dwarf_bytes = std::uint64_t{2} << 30;  // For one file's DWARF and its tables.
};

// The images of one recording, shared by all who map the same file. Code is read a page at a time
// when it is first asked for, and never mapped: a file that shrinks must not kill us. Thread-safe.
class ImageStore {
 public:
  // Pages start at multiples of this, and run on into the next so that no instruction is split.
  static constexpr std::size_t kPageAlignment = 4096;

  struct Page {
    std::uint64_t offset = 0;  // In the image.
    Bytes bytes;

    [[nodiscard]] ByteSpan From(std::uint64_t at) const {
      return at - offset < bytes.size() ? ByteSpan(bytes).subspan(at - offset) : ByteSpan();
    }
  };

  explicit ImageStore(FileOpener& opener, const ImageLimits& limits = {});
  ~ImageStore();

  // Takes the build ids that files must have, and the clock of jitdumps.
  void OnSession(const Session& session);

  // Code for a trace without side-band records, seen by every process where nothing else is mapped.
  // `address` is an ELF file's load bias, or where a flat file starts. Add all before decoding.
  Result<> AddBareFile(const std::string& path, std::uint64_t address);
  [[nodiscard]] std::optional<Mapping> BareMappingAt(std::uint64_t address) const;

  // The image that a record maps. With a live opener, code is opened here and now. An anonymous
  // image is new each time.
  std::shared_ptr<const Image> Find(const MmapRecord& record);
  std::shared_ptr<const Image> Find(const KsymbolRecord& record);

  // The page that `offset` lies in. It is empty if there is no code.
  std::shared_ptr<const Page> ReadPage(const Image& image, std::uint64_t offset);

  // The image's file, if it is to be had and is the one that was recorded.
  Result<SharedFd> Open(const Image& image);
  Result<SharedFd> OpenQuietly(const Image& image);  // With no notice if it is not.

  // For unwinding: the same, or else what the recording carries of the file's frame information.
  Result<SharedFd> OpenFrames(const Image& image);

  // The ELF file that holds the code at an offset: nearly always the image itself, or else one that
  // lies inside it. That has the same name, lives as long, and is only good for Open().
  struct Program {
    const Image* image = nullptr;
    std::uint64_t start = 0;
  };
  Program ProgramAt(const Image& image, std::uint64_t offset);

  // In a live recording, closes the files that nobody maps. One that is deleted would keep its room
  // on the disk, and any would keep its file system mounted.
  void CloseUnmapped();

  // As recorded, or else as found in the file.
  BuildId BuildIdOf(const Image& image);

  // Why code or names that were asked for were not to be had, with the remedy. Each is given once.
  std::vector<std::string> TakeNotices();
  void AddNotice(const std::string& text);

  struct Usage {
    std::size_t images = 0;
    std::size_t open_files = 0;
    std::size_t page_bytes = 0;
  };
  [[nodiscard]] Usage usage() const;  // For tests.

  struct Clock {
    std::optional<TimeConversion> tsc;
    bool monotonic = false;  // Whether records are stamped with CLOCK_MONOTONIC.
    bool emulated = false;
    bool readable = false;  // Whether this host's clocks are the records': live, and not emulated.
  };
  [[nodiscard]] Clock clock() const;

  [[nodiscard]] const ImageLimits& limits() const;
  [[nodiscard]] FileOpener& opener() const;
  [[nodiscard]] KernelFiles& kernel() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace auxreel
