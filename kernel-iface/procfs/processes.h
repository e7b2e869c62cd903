#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

// The processes that /proc shows. Any of them may be gone a moment later, which is never an error.
namespace auxreel {

class Procfs {
 public:
  explicit Procfs(std::string folder = "/proc") : folder_(std::move(folder)) {}

  struct Task {
    std::int32_t pid = 0;
    std::int32_t parent_pid = 0;
    bool zombie = false;
    bool has_memory = false;  // Not so once it has begun to exit.
  };
  [[nodiscard]] std::optional<Task> Find(std::int32_t tid) const;

  [[nodiscard]] std::vector<std::int32_t> Processes() const;
  [[nodiscard]] std::vector<std::int32_t> ThreadsOf(std::int32_t pid) const;

  // `roots`, their children, and so on; but no descendant in `except`, nor any of its own.
  [[nodiscard]] std::vector<std::int32_t> Family(std::vector<std::int32_t> roots,
                                                 const std::set<std::int32_t>& except = {}) const;

  // Whose the files of a process are: root's once it is not dumpable, as after a setuid exec.
  [[nodiscard]] std::optional<uid_t> OwnerOf(std::int32_t pid) const;

  [[nodiscard]] const std::string& folder() const { return folder_; }

 private:
  std::string folder_;
};

}  // namespace auxreel
