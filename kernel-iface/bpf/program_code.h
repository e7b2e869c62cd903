// The addresses and the machine code of loaded BPF programs, for decoding kernel trace.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"

namespace auxreel {

struct BpfFunction {
  std::uint64_t address = 0;
  std::uint32_t size = 0;
  std::string name;  // Its program's, as the kernel spells it.
};

// Those of the programs that are loaded now. None without CAP_SYS_ADMIN.
std::vector<BpfFunction> LoadedBpfFunctions();

// Reads the machine code of loaded BPF programs. Needs CAP_SYS_ADMIN. Not thread-safe.
class BpfProgramCode {
 public:
  // The function that starts at `address`.
  Result<Bytes> Read(std::uint64_t address);

 private:
  // Programs are numbered upwards, so each is looked at once.
  std::uint32_t last_id_ = 0;
  std::map<std::uint64_t, std::uint32_t> ids_;  // By the address of each of their functions.
};

}  // namespace auxreel
