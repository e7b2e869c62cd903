// Gathers what a reader on another host needs in order to show a stream of samples: the identity of
// each image that they mention, the names of those functions, and for samples with a copy of the
// stack, the images' frame information. Each is given once. Every writer of perf.data has one.
// Owned by the thread that writes the task table.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "decoder/archive/copy_queue.h"
#include "decoder/archive/settled_code.h"
#include "decoder/resolve/symbolizer.h"
#include "proto/event/events.h"
#include "proto/names/carried_names.h"

namespace auxreel {

class NameCarrier {
 public:
  enum class Scope { kAll, kKernel };

  NameCarrier(const TaskTable& tasks, Symbolizer& symbols, Scope scope = Scope::kAll);

  // The table must be as of the event.
  void Note(const Sample& sample);
  void Note(std::int32_t pid, std::span<const Branch> branches);

  // Hands over the news, which a stream must have before those events.
  Result<> Drain(const AttachmentSink& sink);

  // For a reader who has had none of it: all is given again as it is next mentioned.
  void Forget();

 private:
  // What a reader does with an address, beside naming it.
  enum Use : std::uint64_t { kPlain = 0, kReturnedTo = 1, kUnwound = 2 };

  struct Mention {
    std::int32_t pid = 0;
    std::uint64_t address = 0;
    PerfTime time;
    std::uint64_t use = kPlain;
  };

  // Where nothing more is needed, until the mappings change.
  enum class Holds { kNowhere, kThere, kInItsFunction };

  template <typename Pair, typename TimeOf>
  void NotePairs(std::int32_t pid, std::span<const Pair> pairs, TimeOf time_of);
  std::uint64_t SettlePair(const Mention& from, std::uint64_t to, std::uint64_t key,
                           std::uint64_t slot);
  [[gnu::noinline]] bool Settle(const Mention& mention);  // Whether that lasts.
  [[nodiscard]] std::uint64_t SaltOf(std::int32_t pid, std::uint64_t use) const;
  Holds Carry(const Mention& mention, const Mapping& mapping);
  void CarryName(const Mention& mention, const Mapping& mapping, const Symbol& symbol);
  std::uint32_t NumberOf(const Image& image, const MmapRecord& record, PerfTime time);
  void CarryFrames(const Image& image);
  void Send(const Bytes& items);

  const TaskTable& tasks_;
  Symbolizer& symbols_;
  const Scope scope_;

  // The addresses of samples that need nothing more, each hashed with its process, its use and the
  // mappings of its time.
  std::vector<std::uint64_t> settled_;
  std::vector<std::uint64_t> functions_;  // The same for functions.

  // The same for branches, of which a trace asks about every one. Recent ones take one comparison.
  std::vector<std::uint64_t> pairs_;
  SettledCode code_;
  std::uint64_t generation_ = 0;

  CarriedNames told_;  // What the reader will make of all that it has been given.
  std::size_t told_bytes_ = 0;
  std::map<std::pair<std::uint64_t, ImageKey>, std::uint32_t> numbers_;  // With the image's id.
  std::uint32_t last_number_ = 0;
  std::set<std::uint64_t> with_frames_;

  Bytes news_;
  bool new_image_ = false;
  CopyQueue frames_{1U << 31};
};

}  // namespace auxreel
