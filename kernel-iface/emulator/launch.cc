#include "kernel-iface/emulator/launch.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <string_view>
#include <utility>

#include "base/file.h"
#include "base/text.h"

namespace auxreel::emulator {
namespace {

constexpr int kMaxNestedScripts = 4;  // As in the kernel.

// The start of a file that we may run.
Result<std::string> ReadProgramHead(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || access(path.c_str(), X_OK) != 0) {
    return FailErrno("cannot run {}", path);
  }
  if (!S_ISREG(status.st_mode)) return Fail("cannot run {}: it is not a regular file", path);
  if (((status.st_mode & S_ISUID) != 0 && status.st_uid != geteuid()) ||
      ((status.st_mode & S_ISGID) != 0 && status.st_gid != getegid())) {
    return Fail("cannot emulate {}: it is set-user-ID or set-group-ID.\nRun it as its owner.",
                path);
  }
  AUXREEL_ASSIGN(const UniqueFd file, OpenFile(path, O_RDONLY));
  std::array<std::byte, 256> head{};
  AUXREEL_ASSIGN(const std::size_t size, ReadAt(file.get(), 0, head));
  return std::string(AsText(std::span(head).first(size)));
}

bool IsX8664Program(std::string_view head) {
  if (head.size() < sizeof(Elf64_Ehdr) || !head.starts_with(ELFMAG)) return false;
  const auto header = Load<Elf64_Ehdr>(head.data());
  return header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == EM_X86_64 &&
         (header.e_type == ET_EXEC || header.e_type == ET_DYN);
}

// `line` follows the #!: an interpreter, and at most one argument.
void RunThroughInterpreter(std::string_view line, Launch& program) {
  line = Trim(line);
  const std::string_view interpreter = line.substr(0, line.find_first_of(" \t"));
  const std::string_view option = Trim(line.substr(interpreter.size()));
  auto& arguments = program.arguments;
  arguments.front() = std::exchange(program.path, std::string(interpreter));
  if (!option.empty()) arguments.emplace(arguments.begin(), option);
  arguments.emplace(arguments.begin(), interpreter);
}

Result<> ResolveScripts(Launch& program) {
  const std::string script = program.path;
  for (int depth = 0; depth <= kMaxNestedScripts; ++depth) {
    const auto head = ReadProgramHead(program.path);
    if (!head) {
      return depth == 0 ? Failure(head.error())
                        : WithContext(head.error(), "the interpreter of " + script);
    }
    if (IsX8664Program(*head)) return {};
    if (!head->starts_with("#!")) {
      return Fail("cannot emulate {}: it is neither an x86-64 program nor a script with a #! line",
                  program.path);
    }
    RunThroughInterpreter(std::string_view(*head).substr(2, head->find('\n') - 2), program);
  }
  return Fail("cannot run {}: its interpreters are scripts, more than {} deep", script,
              kMaxNestedScripts);
}

// Commas separate the parts of a qemu option.
std::string EscapeCommas(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped.append(c == ',' ? 2 : 1, c);
  return escaped;
}

}  // namespace

Result<Launch> UnderEmulator(Launch program, const SharedMemory& shared) {
  if (program.arguments.empty()) program.arguments.emplace_back();
  const std::string name(FileName(program.path));
  AUXREEL_TRY(ResolveScripts(program));

  Launch qemu{.path = shared.qemu_path.data()};
  const std::string plugin =
      fmt::format("file={},segment={},name={}", EscapeCommas(shared.plugin_path.data()),
                  shared.segment_id, EscapeCommas(name));
  qemu.arguments = {qemu.path, "-cpu", "max", "-plugin", plugin, "-0", program.arguments.front()};
  for (std::string& variable : program.environment) {
    // These are meant for the program, and would act on qemu and its loader too.
    if ((variable.starts_with("LD_") || variable.starts_with("QEMU_")) &&
        variable.find(',') == std::string::npos) {
      qemu.arguments.insert(qemu.arguments.end(), {"-E", variable});
    } else {
      qemu.environment.push_back(std::move(variable));
    }
  }
  qemu.arguments.insert(qemu.arguments.end(), {"--", program.path});
  qemu.arguments.insert(qemu.arguments.end(), program.arguments.begin() + 1,
                        program.arguments.end());
  return qemu;
}

std::vector<char*> PointersTo(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace auxreel::emulator
