// Static probes (USDT): the places that a program has marked with <sys/sdt.h>, and lists in its
// section .note.stapsdt.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "decoder/program/elf_file.h"
#include "proto/event/probe_sites.h"

namespace auxreel {

// All the places of one probe. A '-' in a name stands for "__", as in DTrace and in the manuals of
// programs. Messages call the file `path`, and say which probes it does have.
Result<std::vector<ProbePlace>> FindUsdt(const ElfFile& elf, const std::string& path,
                                         std::string_view provider, std::string_view name);

}  // namespace auxreel
