// One call stack of a Go program, which may move between threads.
//
// A trace shows only where a goroutine resumes, and that is the same place for nearly all of them.
// Which one it was shows later, in the callers that it returns to. Until then it is unidentified:
// its steps are kept, and no view hears of them.
//
// Owned by a GoThread while it runs and by ParkedGoroutines while it does not, on the thread of the
// Analysis.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "decoder/analysis/shadow_stack.h"

namespace auxreel {

// What a recording's branches tell.
struct GoTrace {
  bool timed = true;  // Otherwise each thread has a clock of its own, which counts instructions.

  // A file of decoded branches lacks the lengths of calls, and so their return addresses.
  bool has_return_addresses = true;
};

// Where a goroutine goes on, innermost first: the number of the routine that it resumes in, and
// then its return addresses, or without those the numbers of its callers. One that reaches the
// goroutine's start ends in 0.
using ReturnPath = std::vector<std::uint64_t>;

// When a goroutine parked or resumed.
struct GoMoment {
  std::uint64_t serial = 0;  // In the order in which a process's moments were given. From 1.
  std::int32_t tid = -1;
  PerfTime time;  // The trace's own, which unlike an estimate can be compared between threads.
};

// Branches have the time of the last timing packet, so those of two threads can be out of order by
// the interval between two.
inline constexpr std::uint64_t kGoTimeSlackNs = 50'000;

class Goroutine {
 public:
  // Paths are cut here, and goroutines that differ only further down count as alike.
  static constexpr std::size_t kMaxPath = 128;

  // What is known of the one that has been resumed.
  struct Clues {
    ReturnPath returns;  // How its path must begin.
    GoMoment resumed;
    std::uint64_t same_as = 0;  // The serial of its parking, if the thread can have taken no other.
  };

  // Also for a thread's own stack. `whole`: it is seen from its start.
  Goroutine(std::unique_ptr<ShadowStack> stack, GoTrace trace, bool whole);

  // One that has been resumed on `thread`, with a stack that is to be like `model`.
  static std::unique_ptr<Goroutine> Unidentified(const ThreadInfo& thread, const ShadowStack& model,
                                                 GoTrace trace, Clues clues);
  ~Goroutine();

  void Take(const CallStep& step, PerfTime time);
  void Spend(Activity activity, PerfTime from, PerfTime to);
  void Pass(const Branch& branch);
  void Rename(const ThreadInfo& thread);

  // Until it is resumed, its time goes to `activity`.
  void Park(Activity activity, const GoMoment& moment, PerfTime time);

  // These two are for one that is identified. The open calls end, or are cut short.
  void End(PerfTime time);
  void Cut(PerfTime time);

  // This one is unidentified, and is `earlier`, which was parked. If that is identified, the views
  // now hear of all that was kept. `guessed`: it may have been another.
  void Continue(std::unique_ptr<Goroutine> earlier, bool guessed);

  // This one is unidentified, and has not been seen before. `stack` is empty.
  void BeginUnseen(std::unique_ptr<ShadowStack> stack);

  [[nodiscard]] bool identified() const { return !trial_; }
  [[nodiscard]] std::uint64_t turn() const { return stack_->turn(); }
  [[nodiscard]] PerfTime now() const { return {now_.ns - ahead_}; }  // On its thread's clock.

  // Whether it has called into the runtime to run on its thread's own stack.
  [[nodiscard]] bool IsSwitchedOut() const;
  [[nodiscard]] const Routine* running() const { return stack_->running(); }

  // While it is parked.
  [[nodiscard]] const ReturnPath& path() const { return path_; }
  [[nodiscard]] const GoMoment& parked() const { return parked_; }

  // While it is unidentified.
  [[nodiscard]] const Clues& clues() const;
  [[nodiscard]] std::size_t kept() const;  // Steps, branches and spans of time.
  void NoteReturnFromStart();

  // What the clues of this parked one would be, if `returns` were those of its next turn.
  [[nodiscard]] Clues CluesWith(const ReturnPath& returns) const;

 private:
  struct Trial;

  struct Stepped {
    CallStep step;
    PerfTime time;
  };
  struct Elapsed {
    Activity activity;
    PerfTime from;
    PerfTime to;
  };

  // From being resumed on a thread until it parks again.
  struct Turn {
    ThreadInfo thread;
    std::vector<std::variant<Stepped, Elapsed, Branch>> events;
    bool guessed = false;
    std::optional<Activity> parked;  // And how, once it has.
    PerfTime end;
  };

  void Replay(std::unique_ptr<ShadowStack> stack, bool was_parked);
  void Wake(const Turn& turn);
  void Suspend(Activity activity, PerfTime time);
  void ReadPath();
  PerfTime Reach(PerfTime time);

  std::unique_ptr<Trial> trial_;        // Before `stack_`, which may report to it.
  std::unique_ptr<ShadowStack> stack_;  // While it is unidentified, of the present turn alone.
  const GoTrace trace_;
  bool whole_;
  PerfTime now_;
  std::uint64_t ahead_ = 0;          // Of its thread's clock. See Wake().
  std::optional<Activity> waiting_;  // Set while it is parked.
  ReturnPath path_;
  GoMoment parked_;
};

}  // namespace auxreel
