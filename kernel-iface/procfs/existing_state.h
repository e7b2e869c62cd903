#pragma once

#include <cstdint>
#include <string_view>

#include "base/bytes.h"
#include "base/result.h"
#include "kernel-iface/pmu/address_filter.h"
#include "kernel-iface/procfs/processes.h"
#include "proto/record/attr.h"
#include "proto/record/sideband.h"

// The records that the kernel would have written, had we been there from the start.
namespace auxreel {

class ExistingState {
 public:
  struct Options {
    // Zero at the start of a recording. Later, tasks get names and maps but no FORK, which would
    // make a reader forget what it knows of them.
    PerfTime time;
    bool data_maps = false;
  };

  // Appends to `out`, in the layout of `attr`, which must be the recording's first.
  ExistingState(const Procfs& procfs, const Attr& attr, Options options, Bytes& out)
      : procfs_(procfs), attr_(attr), options_(options), out_(out) {}

  // Its threads and maps. Fails if the maps are closed to us.
  Result<> AddProcess(std::int32_t pid);

  // The kernel's text and its modules. Fails if their addresses are hidden from us.
  Result<> AddKernel();

  // The BPF programs that are loaded.
  void AddBpfPrograms();

 private:
  void Add(const SidebandBody& body, std::int32_t pid, std::int32_t tid);
  void AddMaps(std::int32_t pid, std::string_view maps);
  void AddKernelMap(std::uint64_t start, std::uint64_t size, std::uint64_t offset,
                    std::string_view name);

  const Procfs& procfs_;
  const Attr& attr_;
  Options options_;
  Bytes& out_;
};

// The address of a kernel function, and the distance to the next symbol.
Result<FileRange> LocateKernelSymbol(const Procfs& procfs, std::string_view name);

}  // namespace auxreel
