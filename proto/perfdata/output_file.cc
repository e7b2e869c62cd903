#include "proto/perfdata/output_file.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <tuple>

#include "base/file.h"

namespace auxreel {
namespace {

namespace fs = std::filesystem;

constexpr int kWholeFileLevel = 1;  // It has to keep up with a recording.

// These stand for a descriptor that the shell opened, even when a regular file is behind it.
bool NamesDescriptor(const std::string& path) {
  return path == "-" || path == "/dev/stdout" || path == "/dev/stderr" ||
         path.starts_with("/dev/fd/") || path.starts_with("/proc/self/fd/");
}

Failure CannotCreate(int errnum, const std::string& path) {
  Failure failure = SystemFailure(errnum, "cannot write " + path);
  failure.value().message += ".\nName another file with -o.";
  return failure;
}

bool MayWrite(const fs::path& path) {
  return faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0;
}

// The regular file that `path` leads to, which need not exist. Empty for anything else.
Result<std::string> FindTarget(const std::string& path, const OutputFileOptions& options) {
  if (NamesDescriptor(path)) return "";
  // The kernel follows the links first, so that fs.protected_symlinks has its say.
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists ? !MayWrite(path) : errno != ENOENT) return CannotCreate(errno, path);
  if (exists && S_ISDIR(status.st_mode)) return CannotCreate(EISDIR, path);
  if (exists && !S_ISREG(status.st_mode)) return "";
  if (path.empty() || path.ends_with('/')) return CannotCreate(ENOENT, path);

  std::error_code error;
  fs::path target = fs::absolute(path, error);
  for (int links = 0; links < 40 && fs::is_symlink(target, error); ++links) {
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  if (MayWrite(target.parent_path()) || (exists && !options.live)) return target;
  return CannotCreate(errno, path);
}

// For a file that can be written and not replaced: one that is a mount point, or in a folder that
// is not ours. The room is taken first, so that a full disk leaves it as it was.
Result<> CopyOver(int from, const std::string& path) {
  AUXREEL_ASSIGN(const UniqueFd to, OpenFile(path, O_WRONLY));
  const auto size = static_cast<off_t>(FileSize(from));
  if (size > 0 && fallocate(to.get(), FALLOC_FL_KEEP_SIZE, 0, size) != 0) {
    return CannotCreate(errno, path);
  }
  for (off_t offset = 0; offset < size;) {
    if (sendfile(to.get(), from, &offset, INT32_MAX) <= 0) return CannotCreate(errno, path);
  }
  if (ftruncate(to.get(), size) != 0) return CannotCreate(errno, path);
  return {};
}

// What was the right of the old file's group must not become that of ours.
void TakeOnRights(int fd, const struct stat& old) {
  const bool same_group = fchown(fd, static_cast<uid_t>(-1), old.st_gid) == 0;
  fchmod(fd, old.st_mode & (same_group ? 0777 : 0707));
  std::ignore = fchown(fd, old.st_uid, static_cast<gid_t>(-1));  // Only root may.
}

}  // namespace

Result<> OutputFile::Check(const std::string& path, const OutputFileOptions& options) {
  AUXREEL_TRY(FindTarget(path, options));
  return {};
}

Result<std::unique_ptr<OutputFile>> OutputFile::Open(const std::string& path,
                                                     const OutputFileOptions& options) {
  std::unique_ptr<OutputFile> file(new OutputFile);
  file->name_ = path == "-" ? "standard output" : path;
  file->options_ = options;
  if (path.ends_with(".zst")) file->zstd_.emplace(kWholeFileLevel);
  AUXREEL_ASSIGN(file->target_, FindTarget(path, options));
  if (file->regular()) return file;

  file->fd_.reset(path == "-" ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                              : open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  if (!file->fd_) return CannotCreate(errno, file->name_);
  return file;
}

std::unique_ptr<OutputFile> OutputFile::Adopt(UniqueFd file, const std::string& name) {
  std::unique_ptr<OutputFile> output(new OutputFile);
  output->name_ = output->target_ = name;
  output->fd_ = std::move(file);
  return output;
}

Result<> OutputFile::Create() {
  if (options_.live) return CreateLive();
  const fs::path folder = fs::path(target_).parent_path();
  auto draft = TemporaryFile::In(MayWrite(folder) ? folder.native() : TemporaryFolder());
  if (!draft) return CannotCreate(draft.error().errnum, name_);
  draft_.emplace(*std::move(draft));
  return {};
}

Result<> OutputFile::CreateLive() {
  // A NAME.partial that is there already is all that is left of an earlier run.
  std::string path = target_;
  for (unsigned taken = 0;; ++taken) {
    fd_.reset(open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (fd_) break;
    if (errno != EEXIST) return CannotCreate(errno, name_);
    path = target_ + ".partial" + (taken == 0 ? "" : fmt::format(".{}", taken + 1));
  }
  if (path == target_) return {};
  partial_ = path;
  // An empty file, as from mktemp, has nothing to lose.
  std::error_code error;
  if (fs::file_size(target_, error) == 0 && options_.recording &&
      rename(partial_.c_str(), target_.c_str()) == 0) {
    partial_.clear();
  }
  return {};
}

Failure OutputFile::CannotWrite(int errnum) const {
  Failure failure = SystemFailure(errnum, "cannot write to " + name_);
  if (regular() && (errnum == ENOSPC || errnum == EDQUOT || errnum == EFBIG)) {
    failure.value().message +=
        options_.live ? ".\nWhat was written can be read. Make room, or write elsewhere."
                      : ".\nMake room, or write elsewhere.";
  }
  return failure;
}

Result<> OutputFile::Put(ByteSpan bytes) {
  if (fd() < 0) AUXREEL_TRY(Create());
  written_ = written_ || !bytes.empty();
  const Result<> put = WriteAll(fd(), bytes);
  if (!put) return CannotWrite(put.error().errnum);
  return {};
}

Result<> OutputFile::Compress(ByteSpan bytes, ZstdCompressor::Then then) {
  compressed_.clear();
  zstd_->Compress(bytes, then, compressed_);
  return Put(compressed_);
}

Result<> OutputFile::Write(ByteSpan bytes) {
  if (!zstd_) return Put(bytes);
  written_ = written_ || !bytes.empty();
  const bool read_meanwhile = options_.live || !regular();
  return Compress(bytes,
                  read_meanwhile ? ZstdCompressor::Then::kFlush : ZstdCompressor::Then::kContinue);
}

Result<> OutputFile::WriteHead(ByteSpan bytes) {
  Bytes frame;
  if (zstd_) {
    AppendStoredZstdFrame(bytes, frame);
    bytes = frame;
  }
  if (!written_) return Put(bytes);
  if (pwrite(fd(), bytes.data(), bytes.size(), 0) == std::ssize(bytes)) return {};
  return CannotWrite(errno);
}

Result<> OutputFile::End() {
  if (std::exchange(ended_, true)) return {};
  return zstd_ ? Compress({}, ZstdCompressor::Then::kEnd) : Put({});
}

Result<> OutputFile::Commit(Old old) {
  AUXREEL_TRY(End());
  if (!draft_ && partial_.empty()) return {};
  struct stat status{};
  const bool replaces = stat(target_.c_str(), &status) == 0;
  if (replaces && !options_.recording) TakeOnRights(fd(), status);
  // NFS tells of a full disk only now, and a crash must not leave a name without its bytes.
  if (replaces && fdatasync(fd()) != 0) return CannotWrite(errno);
  AUXREEL_TRY(TakePlace(replaces && status.st_size > 0 ? old : Old::kReplaced));
  partial_.clear();
  return {};
}

Result<> OutputFile::TakePlace(Old old) {
  std::string aside = target_ + ".old";
  for (unsigned next = 2; old == Old::kKept && access(aside.c_str(), F_OK) == 0; ++next) {
    aside = fmt::format("{}.old.{}", target_, next);
  }
  if (old != Old::kReplaced && rename(target_.c_str(), aside.c_str()) != 0) {
    return FailErrno("cannot keep the previous {0} as {0}.old", name_);
  }
  Result<> renamed;
  if (draft_) {
    renamed = draft_->RenameTo(target_);
  } else if (rename(partial_.c_str(), target_.c_str()) != 0) {
    renamed = CannotCreate(errno, name_);
  }
  if (renamed) return {};
  const int errnum = renamed.error().errnum;
  if (errnum != EBUSY && errnum != EXDEV && errnum != EACCES && errnum != EPERM) return renamed;
  AUXREEL_TRY(CopyOver(fd(), target_));
  if (!partial_.empty()) unlink(partial_.c_str());
  return {};
}

}  // namespace auxreel
