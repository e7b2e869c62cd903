#include "cli/output.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/perfdata/zstd_stream.h"

namespace auxreel {

Result<Output> Output::Open(const std::string& path) {
  Output output;
  output.path_ = IsStandardOutput(path) ? "standard output" : path;
  if (!IsStandardOutput(path)) {
    AUXREEL_ASSIGN(output.file_, OpenFile(path, O_WRONLY | O_CREAT));
  }
  return output;
}

Result<> Output::Write(ByteSpan bytes) {
  // A FIFO or a device has nothing to lose, and says EINVAL.
  if (!std::exchange(written_, true) && file_ && ftruncate(file_.get(), 0) != 0 &&
      errno != EINVAL) {
    return FailErrno("cannot empty {}", path_);
  }
  const int fd = file_ ? file_.get() : STDOUT_FILENO;
  auto written = path_.ends_with(".zst") ? WriteAll(fd, CompressFrame(bytes)) : WriteAll(fd, bytes);
  if (!written) return WithContext(written.error(), path_);
  return {};
}

Result<> CheckWritable(const std::string& output) {
  if (IsStandardOutput(output)) return {};
  struct stat status{};
  const bool exists = stat(output.c_str(), &status) == 0;
  if (exists && S_ISDIR(status.st_mode)) return SystemFailure(EISDIR, "cannot write " + output);
  const std::string folder = output.substr(0, output.rfind('/') + 1) + ".";
  if (access((exists ? output : folder).c_str(), W_OK) == 0) return {};
  Failure failure = FailErrno("cannot write {}", output);
  failure.value().message += "\nName another file with -o.";
  return failure;
}

Result<> CheckNotInput(const std::string& output, const std::string& input) {
  struct stat out{};
  struct stat in{};
  if (IsStandardOutput(output) || stat(output.c_str(), &out) != 0 || !S_ISREG(out.st_mode) ||
      (input == "-" ? fstat(STDIN_FILENO, &in) : stat(input.c_str(), &in)) != 0 ||
      in.st_dev != out.st_dev || in.st_ino != out.st_ino) {
    return {};
  }
  return Fail(ErrorKind::kUsage, "{} is the file that is being read.\nName another with -o.",
              output);
}

Result<> CheckNotTerminal(const std::string& output) {
  if (!IsStandardOutput(output) || isatty(STDOUT_FILENO) == 0) return {};
  return Fail(ErrorKind::kUsage,
              "this output is not text, and standard output is a terminal.\n"
              "Name a file with -o, or pipe it into a program.");
}

}  // namespace auxreel
