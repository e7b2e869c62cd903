#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace auxreel::test {

// A file of this build, such as "bin/auxreel".
std::string BuildPath(std::string_view relative);

// A file of the checkout, such as "docs/protocol.md".
std::string SourcePath(std::string_view relative);

// A file of the corpus, or nothing when AUXREEL_CORPUS is unset: the test then skips with
// kNoCorpus, which ./dev counts.
std::optional<std::string> CorpusPath(std::string_view relative);
inline constexpr std::string_view kNoCorpus = "AUXREEL_CORPUS is not set";

// A fresh folder, removed with all that is in it.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir();

  [[nodiscard]] std::string path() const { return path_; }
  [[nodiscard]] std::string operator/(std::string_view name) const { return path_ / name; }

  // Writes a file, with its parent folders, and returns its path.
  std::string Write(std::string_view name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

}  // namespace auxreel::test
