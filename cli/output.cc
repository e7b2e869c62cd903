#include "cli/output.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "cli/command.h"
#include "recorder/options/recording_spec.h"

namespace auxreel {
namespace {

namespace fs = std::filesystem;

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code error;
  return fs::equivalent(a, b, error);
}

bool IsPartName(std::string_view name) {
  return name == "data" || (name.starts_with("data.") && ParseUnsigned(name.substr(5), 10));
}

// Of `perf record --threads` or `--kcore`, named by itself or by its `data`. Otherwise empty.
std::string FolderOf(const std::string& input) {
  std::error_code error;
  if (fs::is_directory(input, error)) return input;
  return FileName(input) == "data" ? fs::absolute(input, error).parent_path() : "";
}

// A new file with the name of a part would be read as one from then on.
bool IsPartOf(const std::string& folder, const std::string& output) {
  std::error_code error;
  if (IsPartName(FileName(output)) &&
      IsSameFile(folder, fs::absolute(output, error).parent_path())) {
    return true;
  }
  const auto is_output = [&](const std::string& name) {
    return IsSameFile(output, folder + "/" + name);
  };
  return std::ranges::any_of(
             ListFolder(folder),
             [&](const std::string& name) { return IsPartName(name) && is_output(name); }) ||
         std::ranges::any_of(ListFolder(folder + "/kcore_dir"), [&](const std::string& name) {
           return is_output("kcore_dir/" + name);
         });
}

}  // namespace

Result<> WriteOutput(const std::string& path, const std::function<Result<>(OutputFile&)>& write,
                     const OutputPlan& plan) {
  AUXREEL_ASSIGN(const auto file, OutputFile::Open(IsStandardOutput(path) ? "-" : path, plan.file));
  Result<> result = write(*file);
  const bool salvaged = !result && result.error().kind == ErrorKind::kDamaged && file->written();
  if (result || salvaged) {
    using enum OutputFile::Old;
    const auto old = salvaged ? kKept : plan.keep_old ? kRotated : kReplaced;
    if (Result<> committed = file->Commit(old); !committed) {
      result = std::move(committed);
    }
  }
  if (!file->partial().empty()) {
    Notice(fmt::format("{} is as it was; what was recorded is in {}", path, file->partial()));
  }
  return result;
}

Result<> CheckWritable(const std::string& output, const OutputFileOptions& options) {
  if (IsStandardOutput(output)) return {};
  if (const auto old = OpenRegularFile(output);
      old && AsText(ReadRange(old->get(), 0, 4)) == "\177ELF") {
    return Fail(ErrorKind::kUsage,
                "{} is a program or a library, which a recording may need.\nName another file "
                "with -o.",
                output);
  }
  return OutputFile::Check(output, options);
}

Result<> CheckNotInput(const std::string& output, const std::string& input,
                       const RecordingSpec& options) {
  std::error_code error;
  if (IsStandardOutput(output) || fs::is_other(output, error)) return {};
  const std::string folder = FolderOf(input);
  const auto is_output = [&](const BareFile& image) { return IsSameFile(output, image.path); };
  if (!IsSameFile(output, input == "-" ? "/dev/stdin" : input) &&
      std::ranges::none_of(options.bare.images, is_output) &&
      (folder.empty() || !IsPartOf(folder, output))) {
    return {};
  }
  return Fail(ErrorKind::kUsage, "{} is the file that is being read.\nName another with -o.",
              output);
}

Result<> CheckNotCommandFile(const std::string& output, const std::vector<std::string>& command) {
  if (std::error_code error;
      IsStandardOutput(output) || command.empty() || fs::is_other(output, error))
    return {};
  const auto file = OpenRegularFile(output);
  const Bytes magic = file ? ReadRange(file->get(), 0, 8) : Bytes();
  std::vector<std::string> needed{FindProgram(command[0]).value_or(""), "/dev/stdin"};
  if (AsText(magic) != "PERFILE2") needed.insert(needed.end(), command.begin() + 1, command.end());
  const auto is_output = [&](const std::string& path) { return IsSameFile(output, path); };
  if (std::ranges::none_of(needed, is_output)) return {};
  return Fail(ErrorKind::kUsage,
              "{} is a file that the command runs or is given.\nName another with -o.", output);
}

Result<> CheckNotTerminal(const std::string& output) {
  if (!IsStandardOutput(output) || isatty(STDOUT_FILENO) == 0) return {};
  return Fail(ErrorKind::kUsage,
              "this output is not text, and standard output is a terminal.\n"
              "Name a file with -o, or pipe it into a program.");
}

}  // namespace auxreel
