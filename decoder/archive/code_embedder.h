// Makes a file of raw batches stand alone, as it is written, so that one that is killed does too.
// It lists the build id of every file that is mapped. `with_code`, it also carries the code and the
// symbols that decoding a trace needs, and the names that samples mention. Owned by the thread that
// owns the writer.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "proto/event/source.h"

namespace auxreel {

class ImageStore;
class PerfDataWriter;

class CodeEmbedder {
 public:
  CodeEmbedder(ImageStore& images, PerfDataWriter& writer, bool with_code);
  ~CodeEmbedder();

  // Opens what the batch maps at once, but copies only a little, and nothing while `backlog` bytes
  // of the source's are a risk to the trace. The writer must know the session already. For a pipe,
  // this comes before the batch is written, so that a reader has the names in time.
  Result<> OnBatch(const Batch& batch, std::uint64_t backlog = 0);

  // Copies the rest. Comes before the writer's Finish().
  Result<> Finish();

  // What the file should carry and does not, each given once.
  std::vector<std::string> TakeNotices();

  // Naming samples unwinds their stacks, as a reader will. Nothing if they are not named here.
  [[nodiscard]] std::optional<std::uint64_t> CutStacks() const;

 private:
  class Code;
  class Names;

  ImageStore& images_;
  PerfDataWriter& writer_;
  const bool with_code_;
  std::unique_ptr<Code> code_;
  std::unique_ptr<Names> names_;
};

}  // namespace auxreel
