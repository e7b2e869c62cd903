#pragma once

#include <memory>

#include "base/result.h"
#include "proto/event/source.h"

namespace auxreel {

class ImageStore;
class PerfDataWriter;

// Makes a capture stand alone. It lists the build id of every file that is mapped. Where there is
// trace, and `with_code`, it also copies the code and the names into the capture as they turn up,
// so that one that is killed has them too. Owned by the thread that owns the writer.
class CodeEmbedder {
 public:
  CodeEmbedder(ImageStore& images, PerfDataWriter& writer, bool with_code);
  ~CodeEmbedder();

  // Opens what the batch maps at once, but copies only a few megabytes, so as not to hold up the
  // trace. The writer must know the session already.
  Result<> OnBatch(const Batch& batch);

  // Copies the rest. Comes before the writer's Finish().
  Result<> Finish();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace auxreel
