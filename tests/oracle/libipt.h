#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "kernel-iface/emulator/true_path.h"
#include "proto/event/source.h"
#include "proto/record/sideband.h"

// Decodes recordings that have a buffer for each thread with libipt, Intel's reference decoder.
namespace auxreel::test {

struct MappedFile {
  MmapRecord record;
  std::string path;
};

struct ThreadTrace {
  std::int32_t tid = -1;
  Bytes bytes;
  std::shared_ptr<std::vector<MappedFile>> maps;  // All that its program ever had.
};

struct ThreadTraces {
  std::shared_ptr<const Session> session;
  std::vector<ThreadTrace> threads;  // A thread that calls exec has one for each program.
};

Result<ThreadTraces> ReadThreadTraces(Source& source);

// The taken branches, from the instruction decoder. Fails at the first error.
Result<std::vector<TrueBranch>> LibiptBranches(const ThreadTraces& traces);

// Runs the block decoder, libipt's fastest way through a trace, and keeps only the count.
Result<std::uint64_t> LibiptInstructionCount(const ThreadTraces& traces);

}  // namespace auxreel::test
