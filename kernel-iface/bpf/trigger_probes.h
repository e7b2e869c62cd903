#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "base/result.h"
#include "kernel-iface/bpf/trigger_abi.h"

struct bpf_link;
struct ring_buffer;
struct triggers_bpf;  // NOLINT(readability-identifier-naming): bpftool's.

namespace auxreel {

// The trigger programs, loaded into the kernel. All of it hangs on descriptors, so it goes with
// this process however that ends. One thread may take hits while another does the rest.
class TriggerProbes {
 public:
  struct Needs {
    TriggerSettings settings{};  // But for the namespace and our own pid.
    bool functions = false;
    bool exits = false;
  };

  enum class Site { kCall, kEntry, kEntryReportingCallers, kRet, kAfterCall };

  struct RemoveProbe {
    void operator()(bpf_link* link) const;
  };
  using Probe = std::unique_ptr<bpf_link, RemoveProbe>;

  // Loads only the programs that are needed. An error says why BPF is not to be had.
  static Result<std::unique_ptr<TriggerProbes>> Load(const Needs& needs);

  TriggerProbes(const TriggerProbes&) = delete;
  TriggerProbes& operator=(const TriggerProbes&) = delete;
  ~TriggerProbes();

  // For signals, exits and time off the CPU. Its future children are watched too.
  Result<> Watch(std::int32_t pid, WatchReason reason);

  // Puts a uprobe at `offset` of the open file, in that one process.
  Result<Probe> Attach(std::int32_t pid, int file, std::uint64_t offset, Site site,
                       std::size_t trigger);

  // Readable when there are hits.
  [[nodiscard]] int hit_fd() const;
  void TakeHits(const std::function<void(const TriggerHit&)>& take);

  // Those that came faster than they were taken.
  [[nodiscard]] std::uint64_t lost_hits() const;

 private:
  TriggerProbes() = default;

  triggers_bpf* skeleton_ = nullptr;
  ring_buffer* hits_ = nullptr;
  const std::function<void(const TriggerHit&)>* take_ = nullptr;
  bool follows_processes_ = false;
};

}  // namespace auxreel
