// What the commands that talk to the daemon have in common.
#pragma once

#include <functional>
#include <string>

#include "base/file.h"
#include "proto/client/client.h"
#include "recorder/input.h"
#include "recorder/options/arguments.h"

namespace auxreel {

void DeclareSocket(Arguments& arguments, std::string& socket);

// Writes the stream's bytes to `sink` until its end.
Result<> CopyStream(Stream& stream, ByteSink& sink);

// Reads a stream in perf's pipe format back as it comes, for `use`. Ends it if `use` returns first.
Result<> ReplayStream(Stream& stream, const std::function<Result<>(Input)>& use);

}  // namespace auxreel
