#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "proto/names/mapped_path.h"
#include "proto/record/sideband.h"

namespace auxreel {

// Something that is mapped into address spaces. This is its identity; its bytes come from the
// ImageStore that made it, and that must outlive it. Immutable.
class Image : public std::enable_shared_from_this<Image> {
 public:
  enum class Kind {
    kFile,       // Or the vdso.
    kAnonymous,  // All the executable memory of a process that has no file. Its file is a perf map.
    kData,       // Other memory without a file.
    kJitDump,
    kKernel,      // The kernel or a module. Offsets are addresses.
    kBpf,         // A function that a KSYMBOL record announced.
    kTrampoline,  // The same, with bytes that come from TEXT_POKE records.
  };

  Image(Kind kind, std::uint64_t id, const MmapRecord& record, std::string name)
      : kind_(kind), id_(id), path_(record.path), name_(std::move(name)), record_(record) {
    record_.path = path_;
  }
  Image(const Image&) = delete;
  Image& operator=(const Image&) = delete;

  [[nodiscard]] Kind kind() const { return kind_; }

  // Never 0, and never used again.
  [[nodiscard]] std::uint64_t id() const { return id_; }

  // What perf calls the dso.
  [[nodiscard]] const std::string& name() const { return name_; }

  // The record that first mapped it.
  [[nodiscard]] const MmapRecord& record() const { return record_; }

 private:
  Kind kind_;
  std::uint64_t id_;
  std::string path_;
  std::string name_;
  MmapRecord record_;
};

// A range of addresses that shows a part of an image. It may be a piece of what one record mapped.
struct Mapping {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t file_offset = 0;
  bool executable = false;
  const Image* image = nullptr;  // Valid until the table's next Apply() or Forget().

  [[nodiscard]] std::uint64_t OffsetOf(std::uint64_t address) const {
    return address - start + file_offset;
  }
};

Image::Kind KindOf(const MmapRecord& record);

}  // namespace auxreel
