// Finds tracepoints and their formats in tracefs.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"

namespace auxreel {

struct KernelTracepoint {
  std::string system;
  std::string name;

  [[nodiscard]] std::string FullName() const { return system + ':' + name; }
  auto operator<=>(const KernelTracepoint&) const = default;
};

// The kernel's catalog of tracepoints.
class Tracefs {
 public:
  // Fails if tracefs is not mounted below `sysfs`, or is closed to us.
  static Result<Tracefs> Find(const std::string& sysfs);

  // Those that fit two shell patterns, sorted.
  [[nodiscard]] std::vector<KernelTracepoint> Match(const std::string& system,
                                                    const std::string& name) const;

  // The attr's config.
  [[nodiscard]] Result<std::uint64_t> IdOf(const KernelTracepoint& tracepoint) const;

  // The formats of `tracepoints`, as perf.data holds them.
  [[nodiscard]] Result<Bytes> Describe(std::span<const KernelTracepoint> tracepoints) const;

  [[nodiscard]] const std::string& folder() const { return folder_; }

 private:
  explicit Tracefs(std::string folder) : folder_(std::move(folder)) {}

  [[nodiscard]] std::string PathOf(const KernelTracepoint& tracepoint, std::string_view file) const;

  std::string folder_;
};

}  // namespace auxreel
