#include "proto/perfdata/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

namespace auxreel {
namespace {

constexpr int kWholeFileLevel = 1;  // It has to keep up with a recording.

// These stand for a descriptor that the shell opened, even when a regular file is behind it.
bool NamesDescriptor(const std::string& path) {
  return path == "/dev/stdout" || path == "/dev/stderr" || path.starts_with("/dev/fd/") ||
         path.starts_with("/proc/self/fd/");
}

Failure CannotCreate(int errnum, const std::string& path) {
  Failure failure = SystemFailure(errnum, "cannot create " + path);
  failure.value().message += ".\nName a file in a folder that you may write to, with -o.";
  return failure;
}

}  // namespace

Result<std::unique_ptr<OutputFile>> OutputFile::Open(const std::string& path, bool keep_old) {
  std::unique_ptr<OutputFile> file(new OutputFile);
  file->name_ = path == "-" ? "standard output" : path;
  file->keep_old_ = keep_old;
  if (path.ends_with(".zst")) file->zstd_.emplace(kWholeFileLevel);

  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (path == "-" || NamesDescriptor(path) || (exists && !S_ISREG(status.st_mode))) {
    file->fd_.reset(path == "-" ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                : open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    if (!file->fd_) return CannotCreate(errno, file->name_);
    return file;
  }
  if (path.empty() || path.ends_with('/')) return CannotCreate(ENOENT, path);

  std::error_code error;
  const auto target =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  if (error) return CannotCreate(error.value(), path);
  if (faccessat(AT_FDCWD, target.parent_path().c_str(), W_OK | X_OK, AT_EACCESS) != 0) {
    return CannotCreate(errno, path);
  }
  file->target_ = target;
  return file;
}

std::unique_ptr<OutputFile> OutputFile::Adopt(UniqueFd file, const std::string& name) {
  std::unique_ptr<OutputFile> output(new OutputFile);
  output->name_ = output->target_ = name;
  output->fd_ = std::move(file);
  return output;
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

Result<> OutputFile::Put(ByteSpan bytes) {
  if (!fd_) {
    std::string name = std::filesystem::path(target_).replace_filename(".auxreel-XXXXXX");
    fd_.reset(mkostemp(name.data(), O_CLOEXEC));
    if (!fd_) return CannotCreate(errno, name_);
    temporary_ = name;
  }
  const Result<> written = WriteAll(fd_.get(), bytes);
  if (written) return {};
  const int errnum = written.error().errnum;
  Failure failure = SystemFailure(errnum, "cannot write to " + name_);
  if (regular() && (errnum == ENOSPC || errnum == EDQUOT || errnum == EFBIG)) {
    failure.value().message +=
        temporary_.empty() ? ".\nWhat was written can be read. Make room, or write elsewhere."
                           : ".\nMake room, or write elsewhere.";
  }
  return failure;
}

Result<> OutputFile::Compress(ByteSpan bytes, ZstdCompressor::Then then) {
  compressed_.clear();
  zstd_->Compress(bytes, then, compressed_);
  return Put(compressed_);
}

Result<> OutputFile::Write(ByteSpan bytes) {
  return zstd_ ? Compress(bytes, ZstdCompressor::Then::kContinue) : Put(bytes);
}

Result<> OutputFile::WriteHead(ByteSpan bytes) {
  Bytes frame;
  if (zstd_) {
    AppendStoredZstdFrame(bytes, frame);
    bytes = frame;
  }
  if (!fd_ || lseek(fd_.get(), 0, SEEK_CUR) == 0) return Put(bytes);
  if (pwrite(fd_.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes)) return {};
  return FailErrno("cannot write to {}", name_);
}

Result<> OutputFile::Flush() {
  return zstd_ ? Compress({}, ZstdCompressor::Then::kFlush) : Result<>();
}

Result<> OutputFile::Commit() {
  if (!fd_) AUXREEL_TRY(Put({}));
  if (temporary_.empty()) return {};
  if (keep_old_ && rename(target_.c_str(), (target_ + ".old").c_str()) != 0 && errno != ENOENT) {
    return FailErrno("cannot keep the previous {0} as {0}.old", name_);
  }
  if (rename(temporary_.c_str(), target_.c_str()) != 0) return CannotCreate(errno, name_);
  temporary_.clear();
  return {};
}

Result<> OutputFile::Close() {
  if (zstd_) AUXREEL_TRY(Compress({}, ZstdCompressor::Then::kEnd));
  return Commit();
}

}  // namespace auxreel
