#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/file.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "proto/perfdata/zstd_stream.h"

namespace auxreel {

// What -o names. A regular file is written under a temporary name, with mode 0600, and takes the
// place of an existing one only at Commit(). A name that ends in ".zst" is compressed.
class OutputFile final : public ByteSink {
 public:
  // "-" is standard output. Fails now if the file could not be made later.
  static Result<std::unique_ptr<OutputFile>> Open(const std::string& path, bool keep_old = false);

  // An empty regular file that is open already, and that its caller will name.
  static std::unique_ptr<OutputFile> Adopt(UniqueFd file, const std::string& name);

  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile() override;

  // False for standard output, a FIFO or a device.
  [[nodiscard]] bool regular() const { return !target_.empty(); }

  Result<> Write(ByteSpan bytes) override;

  // The first bytes of a regular file, at most 255. A later call overwrites them with as many.
  Result<> WriteHead(ByteSpan bytes);

  // Makes all that was written readable. Only compression holds anything back.
  Result<> Flush();

  // Gives the file its name. Writing may go on.
  Result<> Commit();

  // Ends the compression, and commits. Only WriteHead() may follow.
  Result<> Close();

 private:
  OutputFile() = default;

  Result<> Compress(ByteSpan bytes, ZstdCompressor::Then then);
  Result<> Put(ByteSpan bytes);

  std::string name_;       // For messages.
  std::string target_;     // With links followed.
  std::string temporary_;  // Empty before the first write, and after Commit().
  bool keep_old_ = false;
  UniqueFd fd_;
  std::optional<ZstdCompressor> zstd_;
  Bytes compressed_;
};

}  // namespace auxreel
