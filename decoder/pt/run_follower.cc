#include "decoder/pt/run_follower.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "base/avx2.h"

namespace auxreel::pt {
namespace {

constexpr std::size_t kBranchesAhead = 128;
constexpr std::uint32_t kDecisionsPerSample = 512;

}  // namespace

// The hot loop. Once it is inlined, its members are the variables of one function.
template <bool kAllBranches>
class RunFollower::Stepper {
 public:
  explicit Stepper(RunFollower& follower) : follower_(follower), at_(follower.at_) {}
  ~Stepper() { follower_.at_ = at_; }

  // Also stops at an empty link, when it is out of room, and past the limit of instructions.
  bool Go(std::uint32_t until) {
    std::uint64_t decisions = follower_.scan_.DecisionsFrom(at_.decided);
    do {
      Link* const link = links_ + at_.table.IndexOf(decisions);
      if (!link->quiet() && link->empty()) [[unlikely]]
        return true;
      // The decisions are fetched while the link is, since the next step waits for both.
      decisions = follower_.scan_.DecisionsFrom(at_.decided) << link->decisions();
      if (!Take(link)) [[unlikely]]
        return false;
    } while (at_.decided < until && at_.instructions <= follower_.most_instructions_ &&
             at_.out < follower_.out_end_);
    return true;
  }

  bool Take(Link* place) {
    const Link link = *place;
    at_.last_link = place;
    at_.table = link.next;
    const Count before{at_.decided, at_.instructions};
    at_.decided += link.decisions();
    if (link.quiet()) {
      at_.instructions += link.quiet_instructions();
      return true;
    }
    RunCell* const cells = cells_ + link.first_cell();
    at_.instructions += cells->run_instructions;

    if (link.Ends(Link::kTakesTip)) {
      if (at_.tip->decided != at_.decided) [[unlikely]]
        return false;
      const std::uint64_t target = at_.tip++->address;
      at_.table = follower_.runs_.FindTarget(follower_.space_.id, target);
      if (link.Ends(Link::kReturns)) [[unlikely]] {
        if (at_.top != follower_.calls_.data()) --at_.top;
      }
      Emit(link, cells, before, target);
    } else if (link.Ends(Link::kReturns)) {
      if (at_.top == follower_.calls_.data()) [[unlikely]]
        return false;
      const RunCell& call = **--at_.top;
      at_.table = call.return_table;
      Emit(link, cells, before, call.return_address());
      return true;
    } else {
      Emit(link, cells, before);
    }
    if (link.Ends(Link::kCalls)) {
      if (at_.top == follower_.calls_.data() + follower_.calls_.size()) [[unlikely]]
        return false;
      *at_.top++ = kAllBranches ? cells + cells->run_branches - 1 : cells;
    }
    return true;
  }

 private:
  struct Count {
    std::uint32_t decided;
    std::uint32_t instructions;
  };

  void Emit(Link link, const RunCell* cells, Count before,
            std::optional<std::uint64_t> target = {}) {
    if constexpr (kAllBranches) {
      EmitAll(cells, before);
    } else if (link.Ends(Link::kHasBranches)) {
      Write(*cells, at_.decided).instructions = at_.instructions - at_.counted;
      at_.counted = at_.instructions;
    } else {
      return;
    }
    if (target) at_.out[-1].to = *target;
  }

  void EmitAll(const RunCell* cells, Count before) {
    const RunCell* const end = cells + cells->run_branches;
    auto count = before.instructions + cells->instructions;
    Write(*cells, before.decided + std::size_t{cells->decisions}).instructions =
        count - at_.counted;
    while (++cells != end) {
      count += cells->instructions;
      Write(*cells, before.decided + std::size_t{cells->decisions});
    }
    at_.counted = count;
  }

  Branch& Write(const RunCell& cell, std::size_t decided) {
    static_assert(sizeof(RunCell) == sizeof(Branch) &&
                  offsetof(RunCell, decisions) == offsetof(Branch, time));
    using Whole = char __attribute__((vector_size(sizeof(Branch)), aligned(1), may_alias));
    *reinterpret_cast<Whole*>(at_.out) = *reinterpret_cast<const Whole*>(&cell);
    at_.out->time = follower_.times_.After(decided);
    // With several workers, another CPU has read this memory last and takes long to give it up.
    __builtin_prefetch(at_.out + kBranchesAhead, /*rw=*/1);
    return *at_.out++;
  }

  RunFollower& follower_;
  Cursor at_;
  Link* const links_ = follower_.runs_.links();
  RunCell* const cells_ = follower_.runs_.cells();
};

void RunFollower::Start(const State& state, const CodeSpace& space, std::uint64_t instructions,
                        Decoded& out) {
  start_ = state.position.ip;
  space_ = space;
  out_ = &out;
  first_out_ = out_end_ = nullptr;
  most_instructions_ = static_cast<std::uint32_t>(std::min<std::uint64_t>(instructions, INT32_MAX));
  for (std::size_t i = 0; i < state.returns.depth; ++i) {
    const std::uint64_t address = state.returns.addresses[i];
    calls_[i] = &(uncached_calls_[i] = {.from = address,
                                        .return_table = config_.KeepsContext(start_, address)
                                                            ? kUnknownTable
                                                            : kForbiddenTable});
  }
  uncached_ = Link::Quiet(0, 0);
  at_ = {.table = kUnknownTable,
         .counted = static_cast<std::uint32_t>(state.retired_at_branch - state.retired),
         .tip = scan_.tips().data(),
         .top = calls_.data() + state.returns.depth,
         .last_link = &uncached_};
}

bool RunFollower::GoTo(std::uint32_t decided) {
  const bool arrived = Advance(decided) && Locate();
  if (arrived && at_.instructions <= most_instructions_ && at_.tip->decided > decided) return true;
  // The last run may be to blame, or an outcome that was taken for a TIP's zero.
  good_decisions_ = std::min(
      {at_.decided - at_.last_link->decisions(), at_.tip->decided - 1, std::max(decided, 1U) - 1});
  return false;
}

bool RunFollower::Advance(std::uint32_t decided) {
  std::uint32_t sample_at = at_.decided + kDecisionsPerSample;
  for (std::uint32_t made = 0; (made = at_.decided) < decided;) {
    if (at_.instructions > most_instructions_ || at_.tip->decided <= made) return false;
    if (at_.out >= out_end_) MakeRoom();
    const std::uint64_t decisions = scan_.DecisionsFrom(made);
    if (made >= sample_at) {
      uncached_ = *std::exchange(at_.last_link, &uncached_);  // Its table may be about to go.
      runs_.Sample(at_.table, decisions);
      sample_at += kDecisionsPerSample;
    }
    const std::uint32_t left = decided - made;
    Link* const link = LinkFor(decisions, left);
    if (link == nullptr) return false;
    // Near the end, a table may be indexed by decisions that are not to be made.
    Link* const only = left <= TableId::kMaxWidth ? link : nullptr;
    if (!Steps(std::min(sample_at, decided - TableId::kMaxWidth), only)) return false;
    // The next uncached run will take this one's cell.
    if (link == &uncached_ && link->Ends(Link::kCalls)) {
      RunCell& lasting = uncached_calls_[static_cast<std::size_t>(at_.top - 1 - calls_.data())];
      at_.top[-1] = &(lasting = *at_.top[-1]);
    }
  }
  return true;
}

// The next run, with at most `count` decisions and nothing after the last of those.
Link* RunFollower::LinkFor(std::uint64_t decisions, std::uint32_t count) {
  const auto current = [&] { return runs_.links() + at_.table.IndexOf(decisions); };
  if (current()->empty() && !Locate()) return nullptr;
  Link* const link = current();
  if (link->empty() && count >= at_.table.width() && !runs_.Add(space_, at_.table, decisions)) {
    return nullptr;
  }
  if (!link->empty() && link->decisions() < count) return link;
  const auto uncached = runs_.BuildUncached(space_, at_.table, decisions, count);
  return uncached ? &(uncached_ = *uncached) : nullptr;
}

// Takes `only`, or else what the tables say.
bool RunFollower::Steps(std::uint32_t until, Link* only) {
  const auto step = [&]<bool kAllBranches>() {
    if (only != nullptr) return Stepper<kAllBranches>(*this).Take(only);
    return WithAvx2If(has_avx2_, [this, until] { return Stepper<kAllBranches>(*this).Go(until); });
  };
  const bool all = (config_.wanted_branches & branch_flag::kBranch) != 0;
  return all ? step.operator()<true>() : step.operator()<false>();
}

// Finds the table that is current, and corrects whatever named another.
bool RunFollower::Locate() {
  Link& link = *at_.last_link;
  const std::uint64_t address = link.Ends(Link::kTakesTip)  ? at_.tip[-1].address
                                : link.Ends(Link::kReturns) ? (*at_.top)->return_address()
                                                            : start_;
  const TableId table = runs_.Find(space_, address, at_.table);
  if (table == kForbiddenTable) return false;
  if (std::exchange(at_.table, table) == table) return true;
  if (link.Ends(Link::kTakesTip)) {
    runs_.AddTarget(space_.id, address, table);
  } else if (link.Ends(Link::kReturns)) {
    (*at_.top)->return_table = table;
  } else {
    link.next = table;
  }
  return true;
}

void RunFollower::MakeRoom() {
  constexpr std::size_t kLeast = 256;
  const auto written = static_cast<std::size_t>(at_.out - first_out_);
  const std::size_t room = written + written / 2 + kLeast;
  first_out_ = out_->Reserve(room + RunCell::kMostInARun + kBranchesAhead);
  at_.out = first_out_ + written;
  out_end_ = first_out_ + room;
}

void RunFollower::Finish(State& state) {
  if (at_.out != first_out_) state.retired_at_branch = state.retired + at_.counted;
  out_->Commit(at_.out);
  state.retired += instructions();
  state.position.ip = runs_.AddressOf(at_.table);
  state.returns.depth = static_cast<std::size_t>(at_.top - calls_.data());
  for (std::size_t i = 0; i < state.returns.depth; ++i) {
    state.returns.addresses[i] = calls_[i]->return_address();
  }
}

}  // namespace auxreel::pt
