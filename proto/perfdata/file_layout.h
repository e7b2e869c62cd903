#pragma once

#include <map>

#include "base/result.h"
#include "proto/perfdata/format.h"
#include "proto/perfdata/input.h"
#include "proto/perfdata/session_records.h"

// What lies around the records of a perf.data.
namespace auxreel {

struct FileLayout {
  FileHeader header;  // In native order.
  bool swapped = false;
  std::map<unsigned, FileSection> features;  // Those that lie inside the file.
};

// Takes the header from the input. A file that is not seekable is made so.
Result<FileLayout> ReadFileHeader(ByteInput& input);

// An error of kind kDamaged from either leaves all that was sound in `session`.
Result<> ReadAttrTable(const ByteInput& input, const FileLayout& layout, SessionBuilder& session);
Result<> ReadFeatureSections(const ByteInput& input, FileLayout& layout, SessionBuilder& session);

// `what` is for the message.
Result<Bytes> ReadSection(const ByteInput& input, const FileSection& section,
                          std::string_view what);

}  // namespace auxreel
