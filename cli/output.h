#pragma once

#include <string>

#include "base/file.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace auxreel {

// Where -o points: standard output for "" or "-", else a file of mode 0600. A name that ends in
// ".zst" is compressed. What the file held is lost at the first Write(), and no sooner.
class Output final : public ByteSink {
 public:
  static Result<Output> Open(const std::string& path);

  Result<> Write(ByteSpan bytes) override;

  // Empties the file if nothing was written.
  Result<> Finish() { return Write({}); }

 private:
  std::string path_;
  UniqueFd file_;
  bool written_ = false;
};

inline bool IsStandardOutput(const std::string& path) { return path.empty() || path == "-"; }

// Fails as writing would, so that no command is run for a recording that cannot be kept.
Result<> CheckWritable(const std::string& output);

// Refuses to write over the file that is being read.
Result<> CheckNotInput(const std::string& output, const std::string& input);

// Refuses to write bytes that are not text to a terminal.
Result<> CheckNotTerminal(const std::string& output);

}  // namespace auxreel
