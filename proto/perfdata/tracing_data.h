// The TRACING_DATA section, which holds the formats of a recording's tracepoints.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"

namespace auxreel {

struct TracepointFormat {
  std::string system;  // "sched"
  std::string text;    // The content of events/SYSTEM/NAME/format in tracefs.
};

// Session::tracing_data, taken apart.
struct TracingData {
  bool big_endian = false;  // Of the fields in samples, which a reader leaves as they were.
  std::uint8_t long_size = sizeof(long);
  std::uint32_t page_size = 4096;
  std::string header_page;  // The files of these names in tracefs's events folder.
  std::string header_event;
  std::vector<TracepointFormat> formats;
  std::string kallsyms;
  std::string printk_formats;
};

Result<TracingData> ParseTracingData(ByteSpan bytes);
Bytes WriteTracingData(const TracingData& data);

// "sched:sched_switch" for the tracepoint with this id, which is an attr's config. Else empty.
std::string TracepointName(const TracingData& data, std::uint64_t id);

}  // namespace auxreel
