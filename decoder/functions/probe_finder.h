// From what a trigger names, a function or a static probe, to the places in a file where its
// uprobes go.
#pragma once

#include <memory>

#include "proto/event/file_opener.h"
#include "proto/event/probe_sites.h"

namespace auxreel {

// It reads the files in the calling process, and keeps nothing of them. `opener` finds their debug
// files, and must outlive it.
std::unique_ptr<ProbeFinder> MakeProbeFinder(FileOpener& opener);

}  // namespace auxreel
