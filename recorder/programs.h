#pragma once

#include <memory>
#include <utility>

#include "decoder/program/image_store.h"
#include "decoder/resolve/symbolizer.h"
#include "decoder/trace/task_table.h"

namespace auxreel {

// What a pipeline and its sinks know of the recorded programs.
struct Programs {
  explicit Programs(std::shared_ptr<FileOpener> opener, const ImageLimits& limits = {})
      : files(std::move(opener)), images(*files, limits), tasks(images), symbols(tasks) {}

  std::shared_ptr<FileOpener> files;
  ImageStore images;
  TaskTable tasks;
  Symbolizer symbols;
};

}  // namespace auxreel
