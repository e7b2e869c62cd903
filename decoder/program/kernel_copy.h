// The kernel's code and symbols as they were when a trace began. The kernel patches its code when
// events open and close, and only a copy made while TEXT_POKE records are being taken can be
// brought to the state of any moment. Code only: the rest of kcore is the machine's memory.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "decoder/program/embedded_format.h"
#include "proto/event/file_opener.h"

namespace auxreel {

// "NAME ADDRESS" for each.
using ModuleSet = std::set<std::string>;
ModuleSet LoadedModules(FileOpener& opener);

struct KernelCopy {
  struct Text {
    std::uint64_t address = 0;
    Bytes code;
    embedded::PackedPiece packed;  // At its offset in kcore.
  };

  // As much as we may read, which may be nothing. It is packed here, since that work would
  // otherwise be traced. With `known`, only the modules that are not among those.
  static KernelCopy Make(FileOpener& opener, const ModuleSet* known = nullptr);

  // Reads the code again, and packs what has changed. Far quicker than Make().
  void Refresh(FileOpener& opener);

  // Up to `size` bytes, as far as they are here without a hole.
  [[nodiscard]] Bytes Read(std::uint64_t address, std::size_t size) const;

  ModuleSet modules;
  std::vector<Text> texts;  // By address.
  std::vector<embedded::PackedPiece> core_headers;
  std::uint64_t core_size = 0;
  std::vector<embedded::PackedPiece> kallsyms;
  std::uint64_t kallsyms_size = 0;
};

}  // namespace auxreel
