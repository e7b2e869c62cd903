#include "decoder/analysis/parked_goroutines.h"

#include <algorithm>
#include <utility>

namespace auxreel {
namespace {

// A search gives up after this many different paths. It is a guess by then anyway.
constexpr std::size_t kMaxPathsSearched = 256;

bool MayComeBefore(const GoMoment& parked, const GoMoment& resumed) {
  return parked.serial < resumed.serial ||
         (parked.tid != resumed.tid && parked.time.ns <= resumed.time.ns + kGoTimeSlackNs);
}

bool BeginsWith(const ReturnPath& path, const ReturnPath& start) {
  return std::ranges::mismatch(start, path).in1 == start.end();
}

}  // namespace

void ParkedGoroutines::Add(std::unique_ptr<Goroutine> goroutine) {
  Identify(*goroutine, goroutine->path().size() >= Goroutine::kMaxPath);
  if (count_ >= kMaxParked) {
    model_->doubts().cut += count_;
    CutAll();
  }
  Insert(std::move(goroutine));
  while (unidentified_.size() > kMaxUnidentified || kept_ > kMaxKept) IdentifyOldest();
}

void ParkedGoroutines::IdentifyIfPlain(Goroutine& goroutine) {
  if (!complete_ || goroutine.identified()) return;
  const std::vector<Fit> fits = Find(goroutine.clues(), true);
  if (!fits.empty() && AreAlike(fits, goroutine.clues())) Identify(goroutine, true);
}

bool ParkedGoroutines::AnyResumesIn(std::uint64_t routine) const {
  const auto alike = by_path_.lower_bound({routine});
  return alike != by_path_.end() && alike->first.front() == routine;
}

void ParkedGoroutines::CutAll() {
  while (!unidentified_.empty()) IdentifyOldest();
  for (const auto& [path, alike] : std::exchange(by_path_, {})) {
    for (const auto& [serial, goroutine] : alike.by_serial) goroutine->Cut(goroutine->now());
  }
  count_ = 0;
  complete_ = false;
}

void ParkedGoroutines::IdentifyOldest() {
  const auto [serial, oldest] = *unidentified_.begin();
  const auto alike = by_path_.find(oldest->path());
  const bool mixed_up = alike->second.mixed_up;
  std::unique_ptr<Goroutine> goroutine = Remove(alike, serial);
  Identify(*goroutine, true);
  by_path_[goroutine->path()].mixed_up |= mixed_up;
  Insert(std::move(goroutine));
}

void ParkedGoroutines::Insert(std::unique_ptr<Goroutine> goroutine) {
  const std::uint64_t serial = goroutine->parked().serial;
  if (!goroutine->identified()) unidentified_[serial] = goroutine.get();
  ++count_;
  kept_ += goroutine->kept();
  Alike& alike = by_path_[goroutine->path()];
  alike.by_serial[serial] = std::move(goroutine);
}

std::unique_ptr<Goroutine> ParkedGoroutines::Remove(ByPath::iterator alike, std::uint64_t serial) {
  std::unique_ptr<Goroutine> goroutine =
      std::move(alike->second.by_serial.extract(serial).mapped());
  if (alike->second.by_serial.empty()) by_path_.erase(alike);
  unidentified_.erase(serial);
  --count_;
  kept_ -= goroutine->kept();
  return goroutine;
}

// What it takes up may be unidentified too, and the search then goes on with the clues of both.
void ParkedGoroutines::Identify(Goroutine& goroutine, bool must) {
  while (!goroutine.identified()) {
    Goroutine::Clues clues = goroutine.clues();
    std::vector<Fit> fits = Find(clues, complete_);
    if (fits.empty() && std::exchange(clues.same_as, 0) != 0) fits = Find(clues, complete_);
    if (fits.empty() && complete_) {
      if (!must) return;  // The thread that parked it may not have been heard yet.
      // A guess has given it to a later turn, and has left that turn's own in its place.
      clues.resumed.serial = UINT64_MAX;
      fits = Find(clues, true);
      for (const Fit& fit : fits) fit.alike->second.mixed_up = true;
      if (fits.empty() && AnyResumesIn(clues.returns.front())) ++model_->doubts().cut;
      // It has callers, and no guess can explain that: so it parked in trace that is not given,
      // and so may others have before it.
      const bool has_callers = clues.returns.size() > 1 && clues.returns[1] != 0;
      if (fits.empty() && has_callers && model_->doubts().goroutines == 0) {
        model_->doubts().goroutines += std::exchange(taken_as_sure_, 0);
        NoteMissingTrace();
      }
    }
    if (fits.empty()) return goroutine.BeginUnseen(model_->Sibling());
    if (!must && !AreAlike(fits, clues)) return;

    const Fit best = Choose(fits);
    if (fits.size() > 1) {
      for (const Fit& fit : fits) fit.alike->second.mixed_up = true;
    }
    const bool guessed = clues.same_as == 0 && (best.alike->second.mixed_up || !complete_);
    if (clues.same_as == 0) ++(guessed ? model_->doubts().goroutines : taken_as_sure_);
    goroutine.Continue(Remove(best.alike, best.goroutine->parked().serial), guessed);
  }
}

// The one that has waited longest. An unidentified one may yet be needed for a turn that nothing
// else explains, so it comes last; but it comes first if it may have taken up that very one.
ParkedGoroutines::Fit ParkedGoroutines::Choose(std::vector<Fit> fits) {
  std::ranges::sort(fits, {}, [](const Fit& fit) {
    return std::pair(!fit.goroutine->identified(), fit.goroutine->parked().serial);
  });
  const Goroutine& first = *fits.front().goroutine;
  const auto later = std::ranges::find_if(fits, [&](const Fit& fit) {
    return !fit.goroutine->identified() && BeginsWith(first.path(), fit.goroutine->clues().returns);
  });
  return first.identified() && later != fits.end() ? *later : fits.front();
}

// Whether they would all give the same stack, so that there is nothing to learn by waiting.
bool ParkedGoroutines::AreAlike(const std::vector<Fit>& fits, const Goroutine::Clues& clues) {
  if (fits.size() == 1) return true;
  ReturnPath longest;
  const auto agrees = [&](const ReturnPath& path) {
    if (!BeginsWith(path, longest)) return BeginsWith(longest, path);
    longest = path;
    return true;
  };
  for (const Fit& fit : fits) {
    if (!agrees(fit.goroutine->path())) return false;
    if (fit.goroutine->identified()) continue;
    // Below its own calls are those that it has left open of the one that it took up.
    const auto returned = static_cast<std::ptrdiff_t>(fit.goroutine->clues().returns.size());
    for (const Fit& base : Find(fit.goroutine->CluesWith(clues.returns), false)) {
      const ReturnPath& below = base.goroutine->path();
      ReturnPath path = fit.goroutine->path();
      path.insert(path.end(), below.begin() + std::min(returned, std::ssize(below)), below.end());
      if (!agrees(path)) return false;
    }
  }
  return true;
}

// A path fits if it agrees with the returns as far as both go.
std::vector<ParkedGoroutines::Fit> ParkedGoroutines::Find(const Goroutine::Clues& clues,
                                                          bool look_further) {
  std::vector<Fit> fits;
  ReturnPath start = clues.returns;
  start.resize(std::min(start.size(), Goroutine::kMaxPath));
  if (start.empty()) return fits;
  auto alike = by_path_.lower_bound(start);
  for (std::size_t searched = 0;
       searched < kMaxPathsSearched && alike != by_path_.end() && BeginsWith(alike->first, start);
       ++searched, ++alike) {
    AddFits(alike, clues, look_further, fits);
  }
  for (start.pop_back(); !start.empty(); start.pop_back()) {
    alike = by_path_.find(start);
    if (alike != by_path_.end()) AddFits(alike, clues, look_further, fits);
  }
  return fits;
}

// Two that are identified are enough to know that there are several. With `look_further`, one that
// is not identified fits only if there is one that it could then be.
void ParkedGoroutines::AddFits(ByPath::iterator alike, const Goroutine::Clues& clues,
                               bool look_further, std::vector<Fit>& fits) {
  const auto& all = alike->second.by_serial;
  if (clues.same_as != 0) {
    const auto same = all.find(clues.same_as);
    if (same != all.end()) fits.push_back({alike, same->second.get()});
    return;
  }
  int identified = 0;
  for (const auto& [serial, goroutine] : all) {
    if (!MayComeBefore(goroutine->parked(), clues.resumed)) continue;
    if (look_further && !goroutine->identified() &&
        Find(goroutine->CluesWith(clues.returns), false).empty()) {
      continue;
    }
    fits.push_back({alike, goroutine.get()});
    if (goroutine->identified() && ++identified == 2) return;
  }
}

}  // namespace auxreel
