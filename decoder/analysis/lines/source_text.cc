#include "decoder/analysis/lines/source_text.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/escape.h"
#include "base/file.h"

// libiberty has it, and Debian leaves its header out.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" void* md5_buffer(const char* data, std::size_t size, void* digest);

namespace auxreel {
namespace {

constexpr std::size_t kMaxSourceBytes = 64 << 20;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

FileDate DateIn(const struct stat& status) {
  return std::chrono::seconds(status.st_mtim.tv_sec) + FileDate(status.st_mtim.tv_nsec);
}

// In a folder, the longest tail of the path that is there.
Result<UniqueFd> OpenSource(const std::string& path, const std::string& folder) {
  if (folder.empty()) return OpenRegularFile(path);
  for (std::string_view tail = path;; tail.remove_prefix(tail.find('/') + 1)) {
    auto file = OpenRegularFile(fmt::format("{}/{}", folder, tail));
    if (file || tail.find('/') == std::string_view::npos) return file;
  }
}

// For gcc and clang, a line ends in LF, CRLF or CR.
std::vector<std::string> SourceLinesOf(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<std::string> lines;
  while (!text.empty()) {
    text.remove_prefix(lines.emplace_back(text.substr(0, text.find_first_of("\r\n"))).size());
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  return lines;
}

bool HasChecksum(const SourceFile& file, std::string_view text) {
  alignas(std::uint32_t) std::array<std::byte, 16> sum{};
  md5_buffer(text.data(), text.size(), sum.data());
  return sum == file.md5;
}

// An editor or a checkout may have changed the ends of lines, or the byte-order mark, either way.
bool HasChecksumInAnyForm(const SourceFile& file, const std::vector<std::string>& lines) {
  for (const std::string_view end : {"\n", "\r\n"}) {
    std::string marked(kByteOrderMark);
    for (const std::string& line : lines) marked.append(line).append(end);
    for (const std::size_t start : {kByteOrderMark.size(), std::size_t{0}}) {
      const std::string_view text = std::string_view(marked).substr(start);
      if (HasChecksum(file, text) || HasChecksum(file, text.substr(0, text.size() - end.size()))) {
        return true;
      }
    }
  }
  return false;
}

// rustc counts columns in characters where gcc counts bytes, and puts a function's end just after
// its brace.
bool HasToken(const std::vector<std::string>& lines, const TokenPosition& token) {
  if (token.line > lines.size()) return false;
  if (token.line == 0 || token.column == 0) return true;
  const std::string_view line = lines[token.line - 1];
  const std::size_t at = token.column - 1U;
  if (at > line.size()) return false;
  const std::string_view before = line.substr(0, at);
  return (at < line.size() && line[at] != ' ' && line[at] != '\t') || before.ends_with('}') ||
         std::ranges::any_of(before, [](char c) { return (c & 0x80) != 0; });
}

}  // namespace

std::string PlainPath(const std::string& path) {
  namespace fs = std::filesystem;
  const fs::path plain = fs::path(path).lexically_normal();
  std::error_code error;
  if (path.find("../") == std::string::npos || fs::equivalent(path, plain, error)) return plain;
  // After a symbolic link, ".." leads to the parent of its target.
  const fs::path real = fs::canonical(path, error);
  return error ? plain : real;
}

std::optional<FileDate> DateOfFile(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return DateIn(status);
}

std::optional<FileDate> BuiltBy(ImageStore& images, const Image& image,
                                const SourceSearch& search) {
  const auto file = images.OpenQuietly(image);
  struct stat status{};
  // The copy that a capture carries is unpacked into a file without a name.
  if (!file || fstat((*file)->get(), &status) != 0 || status.st_nlink == 0) return search.recorded;
  return std::min(DateIn(status), search.recorded.value_or(FileDate::max()));
}

Result<std::vector<std::string>> ReadSource(const SourceFile& file, const SourceSearch& search,
                                            std::optional<FileDate> built,
                                            std::span<const TokenPosition> tokens) {
  const std::string name = TerminalText(file.path);
  const auto source = OpenSource(file.path, search.folder);
  const auto text =
      source.and_then([](const UniqueFd& fd) { return ReadAll(fd.get(), kMaxSourceBytes); });
  if (!text) {
    return Fail(
        "The source {} is missing or cannot be read; --source names the folder that has it.", name);
  }
  std::vector<std::string> lines = SourceLinesOf(*text);
  const auto changed = [&] {
    return Fail(
        "The source {} has changed since the build; --source names a folder with the old one.",
        name);
  };
  if (file.md5) {
    if (!HasChecksum(file, *text) && !HasChecksumInAnyForm(file, lines)) return changed();
    return lines;
  }

  if (!std::ranges::all_of(tokens, [&](const auto& token) { return HasToken(lines, token); })) {
    return changed();
  }
  struct stat status{};
  if (search.folder.empty() &&
      (!built || fstat(source->get(), &status) != 0 || DateIn(status) > *built)) {
    return Fail(
        "The source {} may have changed since the build, since it is not the older of the two; if "
        "it is the same, name its folder in --source.",
        name);
  }
  return lines;
}

}  // namespace auxreel
