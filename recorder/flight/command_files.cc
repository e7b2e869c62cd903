#include "recorder/flight/command_files.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "base/file.h"
#include "base/find_program.h"
#include "base/regular_file.h"
#include "base/text.h"

namespace auxreel {
namespace {

std::string InterpreterOrItself(const std::string& path) {
  const Bytes head = ReadRange(OpenRegularFile(path).value_or(UniqueFd()).get(), 0, 256);
  const std::string_view line = AsText(head).substr(0, AsText(head).find('\n'));
  if (!line.starts_with("#!")) return path;
  const auto words = Split(Trim(line.substr(2)), ' ');
  if (words.empty()) return path;
  const bool through_env = words.size() > 1 && words[0].ends_with("/env");
  return FindProgram(std::string(words[through_env ? 1 : 0])).value_or(path);
}

// Only the loader knows its search rules, so it is asked.
std::string AskLoader(std::string program) {
  const UniqueFd output = MakeMemoryFile().value_or(UniqueFd());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  std::string ldd = "ldd";
  const std::array<char*, 3> arguments{ldd.data(), program.data(), nullptr};
  pid_t pid = 0;
  if (posix_spawnp(&pid, ldd.c_str(), &actions, nullptr, arguments.data(), environ) == 0) {
    waitpid(pid, nullptr, 0);
  }
  posix_spawn_file_actions_destroy(&actions);
  return std::string(AsText(ReadRange(output.get(), 0, FileSize(output.get()))));
}

}  // namespace

std::vector<std::string> FilesOfCommand(const std::string& command) {
  const auto path = FindProgram(command);
  if (!path) return {};
  std::vector<std::string> files{InterpreterOrItself(*path)};
  const std::string listing = AskLoader(files.front());
  for (std::string_view line : Split(listing, '\n')) {  // "libc.so.6 => /lib/libc.so.6 (0x…)"
    line = line.substr(0, line.rfind(" ("));
    if (const std::size_t arrow = line.find("=> "); arrow != std::string_view::npos) {
      line.remove_prefix(arrow + 3);
    }
    if (line.find('/') != std::string_view::npos) files.emplace_back(Trim(line));
  }
  return files;
}

}  // namespace auxreel
