// Sums up what the decoder says has run, and tells a CountSink. Owned by the pipeline's thread.
//
// A path costs one addition for each run, which is several blocks. Only when a process's counts are
// handed over are its runs spread over their edges:
//
//   run 7    jnz taken, call, ret    ran 900 times      jnz taken   1,000
//   run 12   jnz taken, call         ran 100 times      call        1,000
//                                                       ret           900
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "base/arrays.h"
#include "decoder/pipeline/code_counts.h"
#include "decoder/pt/decoded.h"
#include "decoder/trace/task_table.h"

namespace auxreel {

class CountCollector {
 public:
  // What holds for a stream, from one CountMark to the next.
  struct Lane {
    bool taken = false;
    PerfTime since;
  };

  // `tasks` is the table that the sink looks names up in.
  CountCollector(const TaskTable& tasks, CountSink& sink, unsigned workers)
      : tasks_(tasks), sink_(sink), workers_(workers) {}

  Lane OnMark(pt::Thread thread, PerfTime time) {
    return {sink_.Takes(thread.pid, thread.tid, time), time};
  }
  void Add(const Lane& lane, const pt::Counted& counted, std::span<const pt::RunId> runs);

  // These hand over the counts whose code the task table is about to lose.
  void BeforeRecord(const Sideband& record);
  void BeforeForgetting(PerfTime delivered);

  void Flush();

 private:
  // How often each key was added.
  template <typename Key>
  class CountTable {
   public:
    struct Entry {
      Key key{};
      std::uint64_t count = 0;
    };
    void Add(const Key& key);
    [[nodiscard]] std::span<const Entry> slots() const { return slots_; }

   private:
    Entry& Find(const Key& key);
    void Grow();

    std::vector<Entry> slots_ = std::vector<Entry>(64);  // Open addressing, at most a quarter full.
    std::size_t used_ = 0;
  };

  // The counters for one worker's book.
  struct Counters {
    explicit Counters(std::shared_ptr<const pt::RunBook> of)
        : book(std::move(of)), runs(book->runs.size()), edges(book->edges.size()) {}

    std::shared_ptr<const pt::RunBook> book;
    LargeArray<std::uint64_t> runs;
    LargeArray<std::uint64_t> edges;  // Zero, except while counts are handed over.
  };

  // What one process has run of one book.
  struct Used {
    std::vector<pt::RunId> runs;  // Those whose counter is not zero.

    // Indirect jumps and calls: the id of the edge, above that of the edge that came next.
    CountTable<std::uint64_t> targets;
  };

  struct Process {
    PerfTime code_as_of;
    PerfTime first = kEndOfTime;
    PerfTime last;
    std::map<Counters*, Used> books;
    CountTable<pt::Edge> edges;  // Those that are in no book.
  };

  Counters& CountersOf(const std::shared_ptr<const pt::RunBook>& book);
  void AddPath(Counters& counters, Process& process, std::span<const pt::RunId> runs,
               std::uint64_t end);
  void Flush(std::int32_t pid);
  void ListRuns(Counters& counters, std::span<const pt::RunId> runs);
  void ListTargets(const pt::RunBook& book, const CountTable<std::uint64_t>& targets);
  void List(const pt::Edge& edge, std::uint64_t count, bool with_its_branch);

  const TaskTable& tasks_;
  CountSink& sink_;
  const unsigned workers_;
  std::map<const pt::RunBook*, Counters> counters_;
  std::map<std::int32_t, Process> processes_;
  std::set<std::int32_t> exiting_;  // Processes that have lost a thread.
  std::size_t exits_ = 0;
  PerfTime exiting_since_;

  std::vector<std::uint32_t> indirect_;  // Places in a path.
  std::vector<std::uint64_t> targets_;   // Their keys.
  std::vector<BlockCount> blocks_;
  std::vector<EdgeCount> edges_;
};

}  // namespace auxreel
