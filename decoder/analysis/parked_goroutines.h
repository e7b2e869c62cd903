// The goroutines of one process that no thread is running, and the search for the one that a thread
// has resumed. With two that wait in a channel:
//
//   parked A:  gopark, chanrecv, left       parked B:  gopark, chanrecv, right
//
// a turn that returns through gopark and chanrecv to `left` was A's. One that parks again before it
// leaves chanrecv fits both; it waits here unidentified, and a later turn takes up where it left
// off. Only where several are alike, or nothing more can be kept, is one picked by guess: the one
// that has waited longest, as Go's queues would have it.
//
// Shared by the process's GoThreads, on the thread of the Analysis.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "decoder/analysis/goroutine.h"

namespace auxreel {

class ParkedGoroutines {
 public:
  // With more, all are cut short.
  static constexpr std::size_t kMaxParked = 1 << 16;

  // Past these the oldest is identified by guess. The second counts as Goroutine::kept() does.
  static constexpr std::size_t kMaxUnidentified = 64;
  static constexpr std::size_t kMaxKept = 1 << 17;

  // New stacks are like `model`, and count their doubts where it does.
  ParkedGoroutines(const ShadowStack& model, bool has_all_threads)
      : model_(model.Sibling()), has_all_threads_(has_all_threads) {}

  // Unless every turn of every goroutine is seen, one that resumes may be one that has parked
  // unseen, and no pairing is sure.
  void NoteProgramStart() { complete_ = has_all_threads_; }
  void NoteMissingTrace() { complete_ = false; }

  GoMoment Moment(std::int32_t tid, PerfTime time) { return {++last_serial_, tid, time}; }

  void Add(std::unique_ptr<Goroutine> goroutine);

  // By guess, if its returns do not tell.
  void IdentifyNow(Goroutine& goroutine) { Identify(goroutine, true); }

  // Only if the rest of its turn could tell no more.
  void IdentifyIfPlain(Goroutine& goroutine);

  [[nodiscard]] bool AnyResumesIn(std::uint64_t routine) const;

  void CutAll();

 private:
  // Those that have one path.
  struct Alike {
    std::map<std::uint64_t, std::unique_ptr<Goroutine>> by_serial;
    bool mixed_up = false;  // A guess has taken one of them, or could have.
  };
  using ByPath = std::map<ReturnPath, Alike>;

  struct Fit {
    ByPath::iterator alike;
    const Goroutine* goroutine = nullptr;
  };

  void Identify(Goroutine& goroutine, bool must);
  void IdentifyOldest();
  void Insert(std::unique_ptr<Goroutine> goroutine);
  std::unique_ptr<Goroutine> Remove(ByPath::iterator alike, std::uint64_t serial);

  static Fit Choose(std::vector<Fit> fits);
  bool AreAlike(const std::vector<Fit>& fits, const Goroutine::Clues& clues);
  std::vector<Fit> Find(const Goroutine::Clues& clues, bool look_further);
  void AddFits(ByPath::iterator alike, const Goroutine::Clues& clues, bool look_further,
               std::vector<Fit>& fits);

  const std::unique_ptr<ShadowStack> model_;
  const bool has_all_threads_;
  ByPath by_path_;
  std::map<std::uint64_t, const Goroutine*> unidentified_;  // By the serial of their parking.
  std::size_t count_ = 0;
  std::size_t kept_ = 0;
  std::uint64_t last_serial_ = 0;
  std::uint64_t taken_as_sure_ = 0;  // Pairings that rest on `complete_`.
  bool complete_ = false;
};

}  // namespace auxreel
