// Makes a StackProfile in which nothing is listed twice. Not thread-safe.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "decoder/profile/stack_profile.h"

namespace auxreel {

class ProfileBuilder {
 public:
  using Index = StackProfile::Index;

  // Each of these finds its entry, or adds it.
  Index AddString(std::string_view text);
  Index AddFunction(const StackProfile::Function& function);
  Index AddThread(std::string_view name) { return AddChild(0, AddString(name)); }

  // A trace goes first. Valid until the next call.
  StackProfile::Event& AddEvent(std::string_view name, bool traced, CostUnit unit);

  // One build is one mapping wherever it was loaded, so `address` moves to where it was seen first.
  Index AddLocation(const StackProfile::Mapping& mapping, std::uint64_t address,
                    std::span<const StackProfile::Line> lines);

  // A location that has only names. A label has only the first.
  Index AddFrame(std::string_view name, std::string_view linkage_name = {},
                 std::string_view dso = {});

  // Past CallTree::kMaxNodes a new frame goes straight under its thread, as in a CallTree.
  Index AddChild(Index parent, Index frame);

  [[nodiscard]] StackProfile& profile() { return profile_; }
  [[nodiscard]] bool hit_limit() const { return hit_limit_; }

 private:
  // Finds the entries of one table by their hashes, with open addressing.
  class Slots {
   public:
    // The slot's index, which is 0 if the caller is to fill it in.
    template <typename Equal>
    Index& Find(std::uint64_t hash, Equal equal);

    // In the place of filling it in.
    void LeaveEmpty() { --used_; }

   private:
    struct Slot {
      std::uint32_t hash = 0;
      Index index = 0;
    };

    void Grow();

    std::vector<Slot> slots_;
    std::size_t used_ = 0;
  };

  Index AddMapping(const StackProfile::Mapping& mapping);

  StackProfile profile_;
  Slots strings_;
  Slots mappings_;
  Slots functions_;
  Slots locations_;
  Slots nodes_;
  bool hit_limit_ = false;
};

}  // namespace auxreel
