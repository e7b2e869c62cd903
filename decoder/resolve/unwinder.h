#pragma once

#include <cstdint>
#include <vector>

#include "decoder/program/per_image.h"
#include "decoder/trace/task_table.h"
#include "proto/record/sample.h"

namespace auxreel {

class FrameRules;

// Finds the callers in the registers and the stack of an x86 sample, by the call frame
// information of each file and jitdump, and by frame pointers where there is none. Owned by the
// thread that writes the table.
class Unwinder {
 public:
  static constexpr std::size_t kMaxFrames = 1024;

  enum class End {
    kComplete,
    kStackCopyTooShort,
    kLost,  // In code that we know too little of.
  };

  explicit Unwinder(const TaskTable& tasks);
  ~Unwinder();

  // Appends the address in user space, then return addresses, innermost first.
  End Unwind(const Attr& attr, const Sample& sample, std::vector<std::uint64_t>& chain);

 private:
  class Walk;

  FrameRules& RulesOf(const Image& image);

  const TaskTable& tasks_;
  PerImage<FrameRules> rules_;
};

}  // namespace auxreel
