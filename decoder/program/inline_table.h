// A program's inlined calls in the form that a capture carries: their names, nesting and code,
// without lines. docs/file-format.md has the layout.
#pragma once

#include <memory>

#include "base/bytes.h"
#include "decoder/program/source_info.h"

namespace auxreel {

inline constexpr std::size_t kMaxInlineTableSize = 64 << 20;

Bytes WriteInlineTable(SourceInfo& source);

// For a table to which the program's debugging information has nothing to add.
void MarkAsWhole(Bytes& table);
bool IsMarkedAsWhole(ByteSpan table);

// Null if it is damaged. Code that is not inlined has no scope.
std::unique_ptr<SourceInfo> ReadInlineTable(Bytes table);

}  // namespace auxreel
