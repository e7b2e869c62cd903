// Where -o points: standard output for "" or "-", and else an OutputFile.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/result.h"
#include "proto/perfdata/output_file.h"

namespace auxreel {

struct RecordingSpec;

inline bool IsStandardOutput(const std::string& path) { return path.empty() || path == "-"; }

struct OutputPlan {
  OutputFileOptions file;
  bool keep_old = false;  // A file that is replaced becomes NAME.old.
};

// Replaces what is at `path` if `write` succeeds. What could be made of a damaged input takes its
// place too, but keeps it as NAME.old.
Result<> WriteOutput(const std::string& path, const std::function<Result<>(OutputFile&)>& write,
                     const OutputPlan& plan = {});

// Fails as writing would, so that no command is run for a recording that cannot be kept. Refuses
// to replace a program or a library, since a recording's names and code may be read from any.
Result<> CheckWritable(const std::string& output, const OutputFileOptions& options = {});

// Refuses to write over a file that is being read, under whatever name: `input`, a part of the
// folder that it is or belongs to, or an --image.
Result<> CheckNotInput(const std::string& output, const std::string& input,
                       const RecordingSpec& options);

// Refuses to write over what `command` needs: its program, its standard input, or a file that an
// argument names. A perf.data may be an argument, as it is when a capture is run again.
Result<> CheckNotCommandFile(const std::string& output, const std::vector<std::string>& command);

// Refuses to write bytes that are not text to a terminal.
Result<> CheckNotTerminal(const std::string& output);

}  // namespace auxreel
