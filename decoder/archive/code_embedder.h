// Makes a file of raw batches stand alone, as it is written, so that one that is killed does too.
// It lists the build id of every file that is mapped. `with_code`, it also carries the code, the
// symbols and the inlined calls that a trace needs, and the names that samples mention. Owned by
// the thread that owns the writer.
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
class InlineTables;
class PerfDataWriter;

class CodeEmbedder {
 public:
  // Whoever writes many files passes the same `inline_tables` for each.
  CodeEmbedder(ImageStore& images, PerfDataWriter& writer, bool with_code,
               std::shared_ptr<InlineTables> inline_tables = nullptr);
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
  const std::shared_ptr<InlineTables> inline_tables_;
  std::unique_ptr<Code> code_;
  std::unique_ptr<Names> names_;
};

}  // namespace auxreel
