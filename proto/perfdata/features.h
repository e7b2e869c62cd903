#pragma once

#include <map>
#include <string>

#include "base/byte_cursor.h"
#include "proto/event/session.h"
#include "proto/perfdata/record_stream.h"

// Feature sections: what a recording says of its host and its events.
namespace auxreel {

// Takes a section into the session. False if it is damaged.
[[nodiscard]] bool ReadFeature(unsigned bit, ByteSpan section, bool swapped, Session& session);

// The next string of a section.
std::string ReadFeatureString(ByteCursor& in);

// The sections, by bit, that describe `session` to perf 6.1. Those on how the file itself is laid
// out are the writer's to add.
std::map<unsigned, Bytes> WriteFeatures(const Session& session);

// A BUILD_ID record, or with type 0 an entry of that feature.
[[nodiscard]] bool ReadBuildId(const StoredRecord& record, bool swapped, Session& session);
void AppendBuildId(std::uint32_t type, const FileBuildId& file, Bytes& out);

}  // namespace auxreel
