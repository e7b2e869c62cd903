// The names that a recording carries: for each image, the functions that its samples mention.
// docs/file-format.md has the layout.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "proto/record/sideband.h"
#include "proto/record/time.h"

namespace auxreel {

// A function or a variable. One without a name says that its range has none.
struct CarriedName {
  std::uint64_t offset = 0;  // In the file; for the kernel and JIT code, an address.
  std::uint64_t size = 0;
  PerfTime since;  // From when on it takes the place of others in its range.
  bool plt = false;
  bool bounded = false;  // It has no name, but its range is one function.
  bool cold = false;     // It is a part that the compiler moved out of another.
  bool entered = false;  // A call chain holds its start, and no call comes before that.
  std::string dso;       // If that is not the image's own name, as for a jitdump's functions.
  std::string name;
  std::vector<std::string> aliases;
};

// What a record says of the thing that it maps, its build id aside. The kernel and its modules are
// one thing, and so is all the JIT code of a process, whose pid stands in for the inode.
struct ImageKey {
  static ImageKey Of(const MmapRecord& mapping);

  std::string path;
  std::uint32_t device_major = 0;
  std::uint32_t device_minor = 0;
  std::uint64_t inode = 0;
  std::uint64_t inode_generation = 0;
  friend auto operator<=>(const ImageKey&, const ImageKey&) = default;
};

struct NamedImage {
  std::uint32_t number = 0;  // By which names refer to it.
  ImageKey key;
  BuildId build_id;
  std::uint64_t version = 0;  // Without a build id, keeps apart the contents that one path had.
  PerfTime since;             // From when on the key means this image.
};

// Once a writer has given this much, it starts afresh, and gives again whatever is next mentioned.
// That bounds the memory of both sides.
inline constexpr std::size_t kMaxToldBytes = 16 << 20;

// A payload is a series of these.
void AppendNamedImage(const NamedImage& image, Bytes& out);
void AppendCarriedName(std::uint32_t image, const CarriedName& name, Bytes& out);

// Reads payloads, in which anything may come more than once. Not thread-safe.
class CarriedNames {
 public:
  // Passes over what is damaged, or of a type that we do not know.
  void Add(ByteSpan payload);

  // Null if the recording does not describe the image. It lives as long as this object.
  [[nodiscard]] const CarriedName* Find(const MmapRecord& mapping, std::uint64_t offset,
                                        PerfTime time) const;

  // Of size 0 if the image had none or is not described, or if its key meant several.
  [[nodiscard]] BuildId BuildIdOf(const MmapRecord& mapping) const;

  // From this time on, Find() gives the same whatever the time.
  [[nodiscard]] PerfTime newest() const { return newest_; }

 private:
  // Names by the bit width of their size, which bounds how far before an address one can start.
  using ByStart = std::map<std::pair<std::uint64_t, PerfTime>, CarriedName*>;
  struct Table {
    BuildId build_id;
    std::map<int, ByStart> by_width;
  };

  void Add(const NamedImage& image);
  void Add(Table& table, CarriedName name);
  [[nodiscard]] const Table* TableOf(const MmapRecord& mapping, PerfTime time) const;

  std::map<std::tuple<std::string, BuildId, std::uint64_t>, Table> tables_;  // With the version.
  std::map<ImageKey, std::map<PerfTime, const Table*>> by_key_;
  std::map<std::uint32_t, Table*> by_number_;
  std::deque<CarriedName> names_;
  CarriedName unnamed_;
  PerfTime newest_;
};

}  // namespace auxreel
