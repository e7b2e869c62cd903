#include "daemon/server/kept_files.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>

#include "base/escape.h"
#include "base/file.h"
#include "proto/wire/protocol.h"
#include "recorder/history/profile_name.h"
#include "recorder/options/option_table.h"

namespace auxreel {
namespace {

// Both keep a reply to about 256 KiB, which is what one request may hold of the daemon's memory.
constexpr std::size_t kFilesInPage = 2048;
constexpr std::size_t kPieceBytes = 256 << 10;

Value DateValue(Date date) { return Value::Text(std::to_string(date.time_since_epoch().count())); }

Option DateKey(const char* name, Date& into) {
  const auto set = [&into](std::string_view text) -> Result<> {
    AUXREEL_ASSIGN(const std::uint64_t ns, ParseNumber(text, 0, INT64_MAX));
    into = Date(std::chrono::nanoseconds(ns));
    return {};
  };
  return {.names = name, .value = "NANOSECONDS", .set = set, .numeric = true};
}

Result<> ReadQuery(const Value& parameters, Arguments& keys, std::string& recording) {
  keys.Value("--recording", "NAME", recording, "");
  AUXREEL_TRY(ApplySettings(parameters, keys.options()));
  if (recording.empty()) {
    return Refuse(Refusal::kInvalidParameter, "the parameter 'recording' is missing.");
  }
  return CheckRecordingName(recording);
}

std::optional<ProfileName> ParseKeptProfile(std::string_view file) {
  const std::string prefix = fmt::format("{}/", kProfilesFolder);
  return file.starts_with(prefix) ? ProfileName::Parse(file.substr(prefix.size())) : std::nullopt;
}

Result<> ListProfiles(const std::string& folder, const HistoryQuery& query, Value& reply) {
  const std::optional<ProfileName> after = ParseKeptProfile(query.after);
  if (!after && !query.after.empty()) {
    return Refuse(Refusal::kInvalidParameter, "after: '{}' is not the name of a kept profile.",
                  TerminalText(query.after));
  }
  std::vector<ProfileName> names;
  bool has_after = false;
  AUXREEL_TRY(ForEachName(folder, [&](std::string_view text) {
    const auto name = ProfileName::Parse(text);
    if (!name) return;
    has_after |= after && name->serial == after->serial && name->dates == after->dates;
    if (name->dates.Overlaps(query.dates)) names.push_back(*name);
  }));
  // In a folder that was emptied, the serial numbers have begun again.
  std::erase_if(names, [&](const ProfileName& name) {
    return after && name.serial <= after->serial &&
           (has_after || name.dates.start <= after->dates.start);
  });
  const auto page = names.begin() + std::min<std::ptrdiff_t>(std::ssize(names), kFilesInPage);
  std::ranges::partial_sort(names, page, {}, &ProfileName::serial);

  Value files = Value::List();
  for (const ProfileName& name : std::span(names.begin(), page)) {
    files.items.push_back(
        Value::Object()
            .Set("file", Value::Text(fmt::format("{}/{}", kProfilesFolder, name.Format())))
            .Set("start", DateValue(name.dates.start))
            .Set("end", DateValue(name.dates.end)));
  }
  reply.Set("files", std::move(files)).Set("more", Value::Bool(page != names.end()));
  return {};
}

// Of these the folder tells only when each ended.
void ListEventFiles(const std::string& folder, const HistoryQuery& query, Value& reply) {
  Value files = Value::List();
  bool more = false;
  for (const std::string& name : ListFolder(folder)) {
    struct stat status{};
    if (!IsEventFileName(name) || name <= query.after ||
        lstat(fmt::format("{}/{}", folder, name).c_str(), &status) != 0) {
      continue;
    }
    const Date written = DateOf(status.st_mtim);
    if (written < query.dates.start) continue;
    more = files.items.size() == kFilesInPage;
    if (more) break;
    files.items.push_back(
        Value::Object().Set("file", Value::Text(name)).Set("end", DateValue(written)));
  }
  reply.Set("files", std::move(files)).Set("more", Value::Bool(more));
}

}  // namespace

Result<HistoryQuery> HistoryQuery::Read(const Value& parameters) {
  HistoryQuery query;
  Arguments keys("", "");
  keys.Choice("--kind", "profiles|events", query.kind, "");
  keys.Add(DateKey("--since", query.dates.start));
  keys.Add(DateKey("--until", query.dates.end));
  keys.Value("--after", "FILE", query.after, "");
  AUXREEL_TRY(ReadQuery(parameters, keys, query.recording));
  return query;
}

Result<FetchQuery> FetchQuery::Read(const Value& parameters) {
  FetchQuery query;
  Arguments keys("", "");
  keys.Value("--file", "FILE", query.file, "");
  keys.Add(Named("--offset", "BYTES", "", NumberInto(query.offset, 0, INT64_MAX / 2)));
  keys.Flag("--framed", query.framed, "");
  AUXREEL_TRY(ReadQuery(parameters, keys, query.recording));
  if (ParseKeptProfile(query.file) || IsEventFileName(query.file)) return query;
  return Refuse(Refusal::kInvalidParameter,
                "file: '{}' is not the name of a kept file.\nTake one from the reply to `history`.",
                TerminalText(query.file));
}

bool KeepsFiles(const RecordingConfig& config) {
  const bool has_any =
      config.spec.history.interval || config.rotation || !config.spec.flight.when.empty();
  return has_any && !config.folder().empty();
}

bool HasKeptFiles(const std::string& state_dir, const std::string& recording) {
  std::error_code ignored;
  return std::filesystem::is_directory(fmt::format("{}/{}", state_dir, recording), ignored);
}

Result<Value> ListKeptFiles(const std::string& state_dir, const HistoryQuery& query,
                            const RecordingConfig* config) {
  const std::string folder = fmt::format("{}/{}", state_dir, query.recording);
  const std::string profiles = fmt::format("{}/{}", folder, kProfilesFolder);
  std::error_code ignored;
  const bool has_profiles = std::filesystem::is_directory(profiles, ignored);
  const bool keeps_files = config != nullptr && KeepsFiles(*config);
  const bool keeps_profiles = keeps_files && config->spec.history.interval;
  const bool has_no_profiles = keeps_files ? !keeps_profiles : !has_profiles;
  const bool events = query.kind.empty() ? has_no_profiles : query.kind == "events";
  Value reply = Value::Object();
  reply.Set("recording", Value::Text(query.recording))
      .Set("kind", Value::Text(events ? "events" : "profiles"))
      .Set("files", Value::List())
      .Set("more", Value::Bool(false));
  if (keeps_profiles) {
    const auto interval = static_cast<std::uint64_t>(config->spec.history.interval->count());
    reply.Set("interval_ns", Value::Number(interval));
  }
  if (events) ListEventFiles(folder, query, reply);
  if (!events && has_profiles) AUXREEL_TRY(ListProfiles(profiles, query, reply));
  return reply;
}

Result<KeptPiece> ReadKeptFile(const std::string& state_dir, const FetchQuery& query) {
  // The daemon may read any file, so a link must not lead it out of the folder.
  AUXREEL_ASSIGN(const UniqueFd folder,
                 OpenFile(state_dir + "/" + query.recording, O_PATH | O_DIRECTORY));
  const open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
  const UniqueFd handle(
      static_cast<int>(syscall(SYS_openat2, folder.get(), query.file.c_str(), &how, sizeof how)));
  if (!handle && errno == ENOENT) {
    return Refuse(Refusal::kNoSuchFile,
                  "'{}' has no file {}.\nIt may have made room for a newer one.", query.recording,
                  TerminalText(query.file));
  }
  if (!handle) return FailErrno("cannot open {}", TerminalText(query.file));
  AUXREEL_ASSIGN(const UniqueFd file, ReopenRegularFile(handle.get()));
  KeptPiece piece{.file_size = FileSize(file.get())};
  const std::uint64_t left = piece.file_size - std::min(piece.file_size, query.offset);
  piece.bytes.resize(std::min<std::uint64_t>(left, kPieceBytes));
  AUXREEL_ASSIGN(const std::size_t count, ReadAt(file.get(), query.offset, piece.bytes));
  piece.bytes.resize(count);
  return piece;
}

}  // namespace auxreel
