#include "tests/support/paths.h"

#include <cstdlib>
#include <fstream>

#include "base/check.h"

namespace auxreel::test {
namespace {

namespace fs = std::filesystem;

// Test programs are in BUILD/tests, and BUILD is in the checkout. Asking at run time keeps the
// checkout's path out of the objects, so that ccache serves every checkout.
fs::path BuildDir() { return fs::read_symlink("/proc/self/exe").parent_path().parent_path(); }

}  // namespace

std::string BuildPath(std::string_view relative) { return BuildDir() / relative; }

std::string SourcePath(std::string_view relative) { return BuildDir().parent_path() / relative; }

std::optional<std::string> CorpusPath(std::string_view relative) {
  const char* corpus = std::getenv("AUXREEL_CORPUS");
  if (corpus == nullptr) return std::nullopt;
  return fs::path(corpus) / relative;
}

TempDir::TempDir() {
  std::string pattern = fs::temp_directory_path() / "auxreel-test-XXXXXX";
  AUXREEL_CHECK(mkdtemp(pattern.data()) != nullptr);
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string TempDir::Write(std::string_view name, std::string_view content) const {
  const fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  AUXREEL_CHECK(std::ofstream(file, std::ios::binary) << content);
  return file;
}

}  // namespace auxreel::test
