#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "decoder/program/image_store.h"

namespace auxreel {

// The functions that a JIT logged in a jitdump file, by address and time. The file is read when
// first needed, and on from there as it grows. Thread-safe.
class JitDump {
 public:
  static constexpr std::uint64_t kMaxFileSize = std::uint64_t{256} << 20;  // The rest is not read.

  struct Function {
    std::string name;
    Bytes code;
    Bytes eh_frame;  // With one entry, if the runtime gave any.
  };

  struct Placed {
    const Function* function = nullptr;  // Lives as long as the JitDump.
    std::uint64_t start = 0;
    bool operator==(const Placed&) const = default;
  };

  struct Epoch {
    std::uint64_t number = 0;  // How often code had been put where other code was.
    PerfTime until = kEndOfTime;
  };

  JitDump(ImageStore& images, std::shared_ptr<const Image> image, PerfTime mapped_at);
  ~JitDump();

  [[nodiscard]] std::optional<Placed> Find(std::uint64_t address, PerfTime time) const;

  // For an emulated trace, whose clock is not the file's: of the functions that have had `address`,
  // the one that is most like the code that ran.
  [[nodiscard]] std::optional<Placed> FindLike(
      std::uint64_t address, const std::function<ByteSpan(std::uint64_t)>& code_at) const;

  // How many functions have had `address`. Nothing while there may be more to read.
  [[nodiscard]] std::optional<std::size_t> FinalCountAt(std::uint64_t address) const;

  // From `address` to the end of its function, or to where a later one lies over it.
  [[nodiscard]] ByteSpan CodeAt(std::uint64_t address, PerfTime time) const;

  [[nodiscard]] Epoch EpochAt(PerfTime time) const;

  [[nodiscard]] const Image& image() const { return *image_; }

 private:
  class Log;

  std::shared_ptr<const Image> image_;
  mutable std::mutex mutex_;
  std::unique_ptr<Log> log_;
};

}  // namespace auxreel
