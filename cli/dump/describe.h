#pragma once

#include <string>

#include "proto/event/session.h"
#include "proto/perfdata/reader.h"

// The parts of a perf.data as " name=value" pairs, safe for a terminal.
namespace auxreel {

std::string DescribeAttr(const Attr& attr);
std::string DescribePt(const PtInfo& pt);

// "SAMPLE", "AUXREEL" for our own records, or "UNKNOWN(99)".
std::string TypeName(const FileEntry& entry);
std::string DescribeEntry(const FileEntry& entry, const Session& session, bool swapped, bool ours);

}  // namespace auxreel
