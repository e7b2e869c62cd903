#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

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

// What a session's `other_features` say of the recorded host. Empty where they say nothing.

// "Intel(R) Xeon(R) Gold 6130 CPU @ 2.10GHz"
std::string CpuDescription(const Session& session);

// Package by package, and with the threads of a core next to each other.
std::vector<std::int32_t> CpusByTopology(const Session& session);

}  // namespace auxreel
