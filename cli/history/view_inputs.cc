#include "cli/history/view_inputs.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "cli/remote.h"
#include "decoder/output/profiles/gzip.h"
#include "recorder/history/profile_name.h"

namespace auxreel {
namespace {

namespace fs = std::filesystem;

bool HasPprofName(std::string_view path) {
  return path.ends_with(".pb.gz") || path.ends_with(".pb") || path.ends_with(".pprof");
}

// As opposed to one recording in several parts, as `perf record --threads` writes it.
bool IsFolderOfFiles(const std::string& path) {
  std::error_code error;
  return fs::is_directory(path, error) && !fs::exists(path + "/data", error);
}

// Opening a pipe that nobody has named would wait for ever.
bool CanBeListed(const std::string& path) {
  std::error_code error;
  return fs::is_regular_file(path, error) || fs::is_regular_file(path + "/data", error);
}

// A pipe can be read only once, so it is taken for a perf.data.
InputFile DescribeFile(const std::string& path) {
  InputFile file{.name = path};
  struct stat status{};
  if (path == "-" || stat(path.c_str(), &status) != 0) return file;
  if (S_ISDIR(status.st_mode)) stat((path + "/data").c_str(), &status);
  if (!S_ISREG(status.st_mode)) return file;
  const auto opened = OpenRegularFile(path);
  file.pprof = HasPprofName(path) ||
               (opened && AsText(ReadRange(opened->get(), 0, kGzipMagic.size())) == kGzipMagic);
  if (const auto name = ProfileName::Parse(FileName(path))) file.dates = name->dates;
  if (!file.pprof) file.written = DateOf(status.st_mtim);
  return file;
}

// The files of some paths. A week has 60,000 kept profiles, so those are held as numbers.
class FileList {
 public:
  FileList(InputKinds kinds, const DateSpan& dates) : kinds_(kinds), dates_(dates) {}

  Result<> Add(const std::string& path) {
    if (IsFolderOfFiles(path)) return AddFolder(path);
    if (IsNew(path)) others_.push_back(DescribeFile(path));
    return {};
  }

  Result<> Visit(const std::function<Result<>(const InputFile&)>& visit) {
    for (const auto& [folder, names] : profiles_) {
      for (const ProfileName& name : names) {
        AUXREEL_TRY(visit({.name = fmt::format("{}/{}", folder, name.Format()),
                           .pprof = true,
                           .dates = name.dates,
                           .listed = true}));
      }
    }
    std::ranges::stable_sort(others_, {}, &InputFile::written);
    for (const InputFile& file : others_) {
      if (file.dates && (!file.dates->Overlaps(dates_) || IsInListedFolder(file.name))) continue;
      if (!file.written || *file.written >= dates_.start) AUXREEL_TRY(visit(file));
    }
    return {};
  }

 private:
  static fs::path Canonical(const fs::path& path) {
    std::error_code error;
    const fs::path canonical = fs::canonical(path, error);
    return error ? path : canonical;
  }
  bool IsNew(const std::string& path) { return seen_.insert(Canonical(path)).second; }
  [[nodiscard]] bool IsInListedFolder(const std::string& path) const {
    return seen_.contains(Canonical(path).parent_path());
  }

  Result<> AddFolder(const std::string& path) {
    if (const std::string profiles = fmt::format("{}/{}", path, kProfilesFolder);
        kinds_ == InputKinds::kEventsOrProfiles && IsFolderOfFiles(profiles)) {
      return AddFolder(profiles);
    }
    if (!IsNew(path)) return {};
    std::vector<ProfileName> names;
    std::set<std::string> other_names;
    std::size_t count = 0;
    std::size_t unknown = 0;
    AUXREEL_TRY(ForEachName(path, [&](std::string_view text) {
      if (text == kProfilesFolder) return;
      ++count;
      if (const auto name = ProfileName::Parse(text); name && name->Format() == text) {
        if (name->dates.Overlaps(dates_)) names.push_back(*name);
      } else if ((HasPprofName(text) || IsEventFileName(text)) &&
                 CanBeListed(fs::path(path) / text)) {
        other_names.emplace(text);
      } else {
        ++unknown;
      }
    }));
    if (count == unknown) {
      return Fail(
          "the folder {} has no file named *.data, *.data.zst{}.\nName the files, or the "
          "folder that holds them.",
          path, kinds_ == InputKinds::kEvents ? "" : " or *.pb.gz");
    }
    if (unknown > 0) {
      Notice(fmt::format("of {}, this leaves out {} that cannot be a recording or a profile.", path,
                         Counted(unknown, "file")));
    }
    std::ranges::sort(names, {}, &ProfileName::serial);
    profiles_.emplace_back(path, std::move(names));
    for (const std::string& name : other_names) {
      const std::string file = fs::path(path) / name;
      if (!IsNew(file)) continue;
      others_.push_back(DescribeFile(file));
      others_.back().listed = true;
    }
    return {};
  }

  const InputKinds kinds_;
  const DateSpan dates_;
  std::set<fs::path> seen_;
  std::vector<std::pair<std::string, std::vector<ProfileName>>> profiles_;  // By folder.
  std::vector<InputFile> others_;
};

Result<> CheckInputs(const ViewInputs& inputs) {
  if (inputs.paths.empty() && inputs.recording.empty()) {
    return Fail(ErrorKind::kUsage,
                "FILE is missing.\nName files or a folder, or one of the daemon's recordings with "
                "--recording.");
  }
  if (!inputs.paths.empty() && !inputs.recording.empty()) {
    return Fail(ErrorKind::kUsage, "--recording takes the place of files.\nLeave out it or {}.",
                inputs.paths.front());
  }
  if (!inputs.socket.empty() && inputs.recording.empty()) {
    return Fail(ErrorKind::kUsage, "--socket is for --recording.\nLeave it out.");
  }
  if (inputs.dates().start >= inputs.dates().end) {
    return Fail(ErrorKind::kUsage,
                "--since, {}, is not before --until, {}.\nSwap them, or add a day.",
                FormatDate(inputs.dates().start), FormatDate(inputs.dates().end));
  }
  return {};
}

}  // namespace

Option DateInto(std::optional<Date>& into) {
  return {.set = [&into](std::string_view text) -> Result<> {
    static const Date kNow = DateNow();  // So that "-2h" and "-1h" are just an hour apart.
    AUXREEL_ASSIGN(into, ParseDate(text, kNow));
    return {};
  }};
}

void ViewInputs::DeclareRecording(Arguments& arguments) {
  arguments.Value("--recording", "NAME", recording,
                  "in the place of files: what the daemon has kept of this recording");
  DeclareSocket(arguments, socket);
}

void ViewInputs::DeclareDates(Arguments& arguments) {
  arguments.Add(Named("--since", "DATE",
                      "start then: '2026-03-01 14:05', 14:05, -10min or yesterday",
                      DateInto(since)));
  arguments.Add(Named("--until", "DATE", "end then", DateInto(until)));
}

bool ViewInputs::IsOneRecording() const {
  return paths.size() == 1 && recording.empty() && socket.empty() && !dated() &&
         !IsFolderOfFiles(paths.front()) && !DescribeFile(paths.front()).pprof;
}

Result<> ViewInputs::ForEachFile(InputKinds kinds,
                                 const std::function<Result<>(const InputFile&)>& visit) const {
  AUXREEL_TRY(CheckInputs(*this));
  if (!recording.empty()) {
    const KeptListing listing{kinds == InputKinds::kEvents ? "events" : "", dates()};
    AUXREEL_TRY(ForEachKeptFile(Client(socket), recording, listing, visit));
    return {};
  }
  FileList files(kinds, dates());
  for (const std::string& path : paths) AUXREEL_TRY(files.Add(path));
  return files.Visit(visit);
}

}  // namespace auxreel
