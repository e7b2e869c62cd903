#include "base/find_program.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/text.h"

namespace auxreel {

std::optional<std::string> FindProgram(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : Split(folders ? folders : "/usr/bin:/bin", ':')) {
    std::string path = std::string(folder) + '/' + name;
    std::error_code ignored;
    if (access(path.c_str(), X_OK) == 0 && std::filesystem::is_regular_file(path, ignored)) {
      return path;
    }
  }
  return std::nullopt;
}

}  // namespace auxreel
