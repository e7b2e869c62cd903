#pragma once

#include <string>

#include "base/file.h"
#include "daemon/options/arguments.h"
#include "proto/client/client.h"

// What the commands that talk to the daemon have in common.
namespace auxreel {

void DeclareSocket(Arguments& arguments, std::string& socket);

// Prints the notices of the reply, and later ones as they come.
void ShowNotices(Stream& stream);

// Writes the stream's bytes to `sink` until its end.
Result<> CopyStream(Stream& stream, ByteSink& sink);

}  // namespace auxreel
