// Remembers what a recording needs in order to join a PT source that is already running. Owned by
// the source's thread.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>

#include "proto/event/source.h"

namespace auxreel {

class CatchUp {
 public:
  void Note(const Batch& batch);

  // Stands for all the batches so far. `tasks` are from the worker of a recording that was fed
  // them.
  [[nodiscard]] Batch Summarize(Bytes tasks) const;

  [[nodiscard]] bool empty() const { return session_ == nullptr; }

 private:
  struct Kept {
    PerfTime time;
    Bytes record;
  };

  std::shared_ptr<const Session> session_;

  // Side-band records that a pipeline may not have applied to its table yet.
  std::deque<Kept> recent_;

  // By CPU, the last record that tells which thread runs there.
  std::map<std::int32_t, Kept> running_;
};

}  // namespace auxreel
