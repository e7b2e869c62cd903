// Costs summed by call path: a node for each routine under each of its callers.
// Not thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/hash.h"
#include "base/huge_pages.h"
#include "decoder/analysis/activity.h"
#include "decoder/analysis/routines.h"

namespace auxreel {

class CallTree {
 public:
  using NodeId = std::uint32_t;
  static constexpr NodeId kRoot = 0;  // It has no routine.

  // Past either limit a call is put under one of its outer callers. The counts and self costs of
  // routines stay exact, and their totals may fall short.
  static constexpr std::uint32_t kMaxDepth = 1024;
  static constexpr std::size_t kMaxNodes = 1 << 21;

  struct alignas(64) Node {
    const Routine* routine = nullptr;
    NodeId parent = kRoot;
    std::uint32_t depth = 0;
    std::uint64_t count = 0;  // Of calls, or of the samples that end here.
    Spent self;
    std::uint32_t key = 0;  // A hash of its path, which those of its children build on.
  };

  CallTree() { Clear(); }

  // Keeps the memory, for a tree that is filled again and again.
  void Clear();

  // Adds it if it is new.
  NodeId Child(NodeId parent, const Routine& routine) {
    const NodeId known = Find(parent, routine);
    return known != kRoot ? known : AddChild(parent, routine);
  }

  // kRoot if there is none.
  [[nodiscard]] NodeId Find(NodeId parent, const Routine& routine) const {
    const std::uint32_t hash = KeyOf(nodes_[parent].key, &routine);
    for (std::uint32_t at = hash >> shift_;; at = Next(at)) {
      const Slot slot = slots_[at];
      if (slot.hash == hash && nodes_[slot.node].routine == &routine &&
          nodes_[slot.node].parent == parent) [[likely]] {
        return slot.node;
      }
      if (slot.node == kRoot) return kRoot;
    }
  }

  // In a large tree each new call misses the cache twice, for its slot and for its node. A child's
  // key follows from its parent's with no load, so a caller who knows what comes can fetch many
  // slots at once, and then their nodes.
  static std::uint32_t KeyOf(std::uint32_t parent_key, const Routine* routine) {
    const auto key = reinterpret_cast<std::uintptr_t>(routine) + (std::uint64_t{parent_key} << 16);
    return static_cast<std::uint32_t>(Scatter(key) >> 32);
  }
  void PrefetchSlot(std::uint32_t key) const { __builtin_prefetch(&slots_[key >> shift_]); }
  void PrefetchNode(std::uint32_t key) const {
    __builtin_prefetch(&nodes_[slots_[key >> shift_].node]);
  }

  // Puts all that the tree holds under a new outermost routine.
  NodeId AddCaller(const Routine& routine);

  // Adds what is below the root of `other`, below `under`.
  void Merge(const CallTree& other, NodeId under = kRoot);

  // Every node but the root, each after its parent.
  [[nodiscard]] std::vector<NodeId> TopDown() const;

  // By node: its own cost and that of all below it.
  [[nodiscard]] std::vector<Spent> Totals() const;

  Node& operator[](NodeId id) { return nodes_[id]; }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  [[nodiscard]] std::size_t size() const { return nodes_.size(); }
  [[nodiscard]] bool empty() const { return nodes_.size() == 1; }
  [[nodiscard]] bool hit_limit() const { return hit_limit_; }

 private:
  // The hash spares a look at other nodes, each of which is a cache miss in a large tree.
  struct Slot {
    std::uint32_t hash = 0;
    NodeId node = kRoot;  // kRoot marks a free one.
  };

  [[nodiscard]] std::uint32_t Next(std::uint32_t slot) const {
    return (slot + 1) & (UINT32_MAX >> shift_);
  }

  NodeId AddChild(NodeId parent, const Routine& routine);
  NodeId Append(NodeId parent, const Routine& routine);
  void Place(Slot slot);
  void ResetSlots(std::size_t count);

  HugeVector<Node> nodes_;
  HugeVector<Slot> slots_;         // Open addressing by parent and routine, at most half full.
  unsigned shift_ = 0;             // From a hash to its slot.
  std::vector<NodeId> outermost_;  // The root's children.
  bool hit_limit_ = false;
};

}  // namespace auxreel
