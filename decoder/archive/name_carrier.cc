#include "decoder/archive/name_carrier.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "decoder/pipeline/sample_kind.h"
#include "decoder/program/clock_reading.h"
#include "decoder/program/image_store.h"

namespace auxreel {
namespace {

constexpr int kSlotBits = 15;
constexpr int kPairBits = 15;
constexpr int kFunctionBits = 13;

bool HasOwnNames(const Image& image) {
  return image.kind() == Image::Kind::kFile || image.kind() == Image::Kind::kKernel ||
         image.kind() == Image::Kind::kAnonymous;
}

CarriedName Describe(const Symbol& symbol, const Mapping& mapping, std::uint64_t address) {
  const Function& function = *symbol.function;
  if (!function.bounded()) return {.offset = mapping.OffsetOf(address), .size = 1};
  CarriedName name{.offset = mapping.OffsetOf(symbol.start),
                   .size = std::max(function.size, address - symbol.start + 1),
                   .plt = function.plt,
                   .bounded = function.linkage_name.empty(),
                   .cold = function.cold,
                   .name = std::string(function.linkage_name)};
  if (mapping.image->kind() == Image::Kind::kAnonymous) name.dso = function.dso;
  for (const Function::Alias& alias : function.aliases) {
    name.aliases.emplace_back(alias.linkage_name);
  }
  return name;
}

bool Says(const CarriedName* told, const CarriedName& name) {
  return told != nullptr && told->name == name.name && told->bounded == name.bounded &&
         ((name.name.empty() && !name.bounded) ||
          (told->offset == name.offset && told->dso == name.dso));
}

}  // namespace

NameCarrier::NameCarrier(const TaskTable& tasks, Symbolizer& symbols, Scope scope)
    : tasks_(tasks),
      symbols_(symbols),
      scope_(scope),
      settled_(1U << kSlotBits),
      functions_(1U << kFunctionBits),
      code_(tasks) {}

std::uint64_t NameCarrier::SaltOf(std::int32_t pid, std::uint64_t use) const {
  const auto mix = [](std::uint64_t word) { return Scatter(word) ^ Scatter(word) >> 32; };
  const std::uint64_t process = std::uint64_t{static_cast<std::uint32_t>(pid)} << 2 | use;
  return mix(mix(tasks_.map_changes() + generation_) + process);
}

void NameCarrier::Note(const Sample& sample) {
  if (IsGuestMode(sample.misc)) return;
  const auto note = [&](std::uint64_t address, std::uint64_t use = kPlain) {
    const std::uint64_t key = address + SaltOf(sample.pid, use);
    std::uint64_t& slot = settled_[Scatter(key) >> (64 - kSlotBits)];
    if (slot == key) return;
    const auto mapping = tasks_.MappingAt(sample.pid, address);
    if (!mapping || Carry({sample.pid, address, sample.time, use}, *mapping) != Holds::kNowhere) {
      slot = key;
    }
  };
  note(sample.ip);
  note(sample.addr);
  NotePairs(sample.pid, sample.branch_stack, [&](const BranchEntry&) { return sample.time; });
  const std::uint64_t unwound = sample.user_stack.empty() ? kPlain : kUnwound;
  ForEachFrame(sample, [&](const ChainFrame& frame) {
    if (frame.foreign) return;
    note(frame.address, unwound | (frame.interrupted ? kPlain : kReturnedTo));
    if (!frame.interrupted) note(frame.address - 1, unwound);
  });
}

void NameCarrier::Note(std::int32_t pid, std::span<const Branch> branches) {
  NotePairs(pid, branches, [](const Branch& branch) { return branch.time; });
}

template <typename Pair, typename TimeOf>
void NameCarrier::NotePairs(std::int32_t pid, std::span<const Pair> pairs, TimeOf time_of) {
  if (pairs.empty()) return;
  pairs_.resize(1U << kPairBits);
  std::uint64_t* const settled = pairs_.data();
  const std::uint64_t salt = Scatter(code_.Enter(pid) + generation_) | 1;
#pragma GCC unroll 4
  for (const Pair& pair : pairs) {
    const std::uint64_t key = Scatter((pair.from + 1) * salt + pair.to);
    std::uint64_t& slot = settled[key >> (64 - kPairBits)];
    if (slot != key) [[unlikely]] {
      slot = SettlePair({pid, pair.from, time_of(pair)}, pair.to, key, slot);
    }
  }
}

// Returns what the slot is to hold. A name in JIT code can be overlapped by the next one that is
// told, so it is settled only until then; and where it goes by time, only for that time.
std::uint64_t NameCarrier::SettlePair(const Mention& from, std::uint64_t to, std::uint64_t key,
                                      std::uint64_t slot) {
  const std::uint64_t until_next_name = Scatter(key + told_bytes_ + 1);
  const std::uint64_t for_this_time = Scatter(until_next_name + from.time.ns);
  if (slot == until_next_name || slot == for_this_time) return slot;

  const bool from_lasts = code_.Has(from.address) || Settle(from);
  if ((code_.Has(to) || Settle({from.pid, to, from.time})) && from_lasts) return key;
  const PerfTime time = OrLatest(from.time);
  if (symbols_.Lasts(from.pid, from.address, time) && symbols_.Lasts(from.pid, to, time)) {
    return until_next_name;
  }
  return time == kEndOfTime ? slot : for_this_time;
}

bool NameCarrier::Settle(const Mention& mention) {
  if (mention.address == 0 || code_.Recall(mention.address)) return true;
  const auto mapping = tasks_.MappingAt(mention.pid, mention.address);
  const Holds holds = mapping ? Carry(mention, *mapping) : Holds::kNowhere;
  if (holds == Holds::kNowhere) return false;
  const AddressRange extent = holds == Holds::kInItsFunction
                                  ? symbols_.ExtentOf(*mapping, mention.address)
                                  : AddressRange();
  code_.Add(mention.address, extent);
  return true;
}

NameCarrier::Holds NameCarrier::Carry(const Mention& mention, const Mapping& mapping) {
  const Image& image = *mapping.image;
  const bool in_kernel = image.kind() == Image::Kind::kKernel;
  if (!HasOwnNames(image) || (scope_ == Scope::kKernel && !in_kernel)) return Holds::kThere;

  const Symbol symbol = symbols_.Resolve(mention.pid, mention.address, OrLatest(mention.time));
  if (image.kind() == Image::Kind::kFile && (mention.use & kUnwound) != 0) CarryFrames(image);
  // Asking what the reader knows is dear, and one answer holds for a whole function. It holds for
  // all that has no name too, once the reader can take the file for no other.
  const std::uint64_t key = Scatter(Scatter(image.id()) + symbol.start + SaltOf(mention.pid, 0));
  std::uint64_t& slot = functions_[key >> (64 - kFunctionBits)];
  const bool whole = mention.use == kPlain &&
                     (symbol.start == 0 ? image.kind() == Image::Kind::kFile
                                        : mention.address - symbol.start < symbol.function->size) &&
                     image.kind() != Image::Kind::kAnonymous;
  if (whole && slot == key) return Holds::kInItsFunction;
  CarryName(mention, mapping, symbol);
  if (!whole || (symbol.start == 0 && told_.BuildIdOf(image.record()).size == 0)) {
    return image.kind() == Image::Kind::kAnonymous ? Holds::kNowhere : Holds::kThere;
  }
  slot = key;
  return Holds::kInItsFunction;
}

void NameCarrier::CarryName(const Mention& mention, const Mapping& mapping, const Symbol& symbol) {
  const Image& image = *mapping.image;
  const bool jit = image.kind() == Image::Kind::kAnonymous;
  MmapRecord record = image.record();
  if (jit) record.pid = mention.pid;  // A child has its parent's image, and a reader may not know.
  const auto told = [&] {
    return told_.Find(record, mapping.OffsetOf(mention.address), OrLatest(mention.time));
  };

  // Of an image that we cannot read we say nothing, so that the reader looks for it, and tells.
  CarriedName name = Describe(symbol, mapping, mention.address);
  if (name.name.empty() && told() == nullptr &&
      (image.kind() != Image::Kind::kFile || !tasks_.images().OpenQuietly(image))) {
    return;
  }
  const std::uint32_t number = NumberOf(image, record, mention.time);
  const auto send = [&] {
    Bytes item;
    AppendCarriedName(number, name, item);
    Send(item);
  };
  name.entered =
      (mention.use & kReturnedTo) != 0 && symbol.start == mention.address &&
      symbols_.CallSiteOf(mention.pid, symbol.start, OrLatest(mention.time)) == symbol.start;
  if (const CarriedName* known = told(); Says(known, name)) {
    name.since = known->since;
    if (name.entered && !known->entered) send();
    return;
  }
  // A file's names hold for all time, unless that leaves the reader with another.
  if (!jit && symbol.function->bounded()) send();
  name.since = mention.time;
  if (!Says(told(), name)) send();
}

std::uint32_t NameCarrier::NumberOf(const Image& image, const MmapRecord& record, PerfTime time) {
  const bool file = image.kind() == Image::Kind::kFile;
  NamedImage named{.key = ImageKey::Of(record), .since = time};
  std::uint32_t& number = numbers_[{file ? image.id() : 0, named.key}];
  if (number != 0) return number;
  named.number = number = ++last_number_;
  if (file) named.build_id = tasks_.images().BuildIdOf(image);
  if (named.build_id.size == 0) named.version = file ? image.id() : named.key.inode;
  Bytes item;
  AppendNamedImage(named, item);
  Send(item);
  new_image_ = true;
  return number;
}

void NameCarrier::CarryFrames(const Image& image) {
  if (!with_frames_.insert(image.id()).second) return;
  ImageStore& images = tasks_.images();
  const auto file = images.OpenFrames(image);
  if (!file) return;
  const auto elf = ElfFile::Open((*file)->get());
  if (!elf) return;
  frames_.AddFile(
      embedded::HeaderOf(embedded::Role::kFrames, image.record(), images.BuildIdOf(image)), *file,
      PartsForUnwinding(*elf));
}

void NameCarrier::Send(const Bytes& items) {
  told_.Add(items);
  told_bytes_ += items.size();
  Append(news_, items);
}

Result<> NameCarrier::Drain(const AttachmentSink& sink) {
  if (const ImageStore& images = tasks_.images();
      std::exchange(new_image_, false) && images.opener().live()) {
    AUXREEL_TRY(sink(OwnKind::kClocks, ClockReading::Take(images.clock()).Encode()));
  }
  if (!news_.empty()) AUXREEL_TRY(sink(OwnKind::kNames, std::exchange(news_, {})));
  if (told_bytes_ > kMaxToldBytes) Forget();
  return frames_.Work(sink);
}

void NameCarrier::Forget() {
  ++generation_;
  code_.Clear();
  told_ = {};
  told_bytes_ = 0;
  numbers_.clear();
  with_frames_.clear();
  frames_.Forget();
}

}  // namespace auxreel
