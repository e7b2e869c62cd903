#pragma once

#include <array>
#include <cstdint>
#include <string_view>

// The fixed parts of perf.data.
namespace auxreel {

inline constexpr std::uint64_t kPerfMagic = 0x32454c4946524550;  // "PERFILE2", if little-endian.
inline constexpr std::uint64_t kPipeHeaderSize = 16;

struct FileSection {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  [[nodiscard]] bool EndsWithin(std::uint64_t limit) const {
    return offset <= limit && size <= limit - offset;
  }
};

// A pipe has only the first two fields.
struct FileHeader {
  std::uint64_t magic = kPerfMagic;
  std::uint64_t size = sizeof(FileHeader);
  std::uint64_t attr_entry_size = 0;  // An attr, and the section of its ids.
  FileSection attrs;
  FileSection data;  // Its size is zero until the recording is finished.
  FileSection obsolete;
  std::array<std::uint64_t, 4> features{};

  [[nodiscard]] bool is_pipe() const { return size == kPipeHeaderSize; }
  [[nodiscard]] bool Has(unsigned bit) const { return (features[bit / 64] >> bit % 64 & 1) != 0; }
  void Set(unsigned bit) { features[bit / 64] |= std::uint64_t{1} << bit % 64; }
};
static_assert(sizeof(FileHeader) == 104);

namespace feature {

inline constexpr unsigned kTracingData = 1;
inline constexpr unsigned kBuildId = 2;
inline constexpr unsigned kHostname = 3;
inline constexpr unsigned kOsRelease = 4;
inline constexpr unsigned kVersion = 5;
inline constexpr unsigned kArch = 6;
inline constexpr unsigned kNrCpus = 7;
inline constexpr unsigned kCpuDesc = 8;
inline constexpr unsigned kCpuId = 9;
inline constexpr unsigned kTotalMem = 10;
inline constexpr unsigned kCommandLine = 11;
inline constexpr unsigned kEventDesc = 12;
inline constexpr unsigned kCpuTopology = 13;
inline constexpr unsigned kNumaTopology = 14;
inline constexpr unsigned kBranchStack = 15;
inline constexpr unsigned kPmuMappings = 16;
inline constexpr unsigned kGroupDesc = 17;
inline constexpr unsigned kAuxtrace = 18;
inline constexpr unsigned kStat = 19;
inline constexpr unsigned kCache = 20;
inline constexpr unsigned kSampleTime = 21;
inline constexpr unsigned kMemTopology = 22;
inline constexpr unsigned kClockId = 23;
inline constexpr unsigned kDirFormat = 24;
inline constexpr unsigned kCompressed = 27;
inline constexpr unsigned kCpuPmuCaps = 28;
inline constexpr unsigned kClockData = 29;
inline constexpr unsigned kHybridTopology = 30;
inline constexpr unsigned kPmuCaps = 31;
inline constexpr unsigned kPortableEnd = 32;  // One past the last that perf 6.1 knows.
inline constexpr unsigned kEnd = 256;

// Empty for a bit that we do not know.
std::string_view NameOf(unsigned bit);

}  // namespace feature
}  // namespace auxreel
