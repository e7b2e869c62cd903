#pragma once

#include <string>

#include <fmt/core.h>

#include "tests/support/paths.h"
#include "tests/support/process.h"

namespace auxreel::test {

// Builds tests/programs/go/`name`.go into `dir`, with the `go` on PATH, and gives the program.
inline std::string BuildGo(const TempDir& dir, std::string_view name, std::string_view flags = "") {
  Must(fmt::format("cd {}; GOCACHE={} go build {} -o {} {}/{}.go", dir.path(),
                   BuildPath("tests/go-cache"), flags, name, SourcePath("tests/programs/go"),
                   name));
  return dir / name;
}

inline constexpr std::string_view kStrippedGo = "-ldflags='-s -w'";

}  // namespace auxreel::test
