#include "cli/history/input_file.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/file.h"
#include "base/temporary_file.h"

namespace auxreel {
namespace {

Date DateOfValue(const Value& value) {
  return Date(std::chrono::nanoseconds(static_cast<std::int64_t>(value.number())));
}

// A member's requests get a share of the daemon's time, and a long history can use that up.
template <typename Ask>
auto AskPatiently(Ask ask) {
  constexpr std::chrono::milliseconds kPause{200};
  constexpr int kMostTries = 50;
  auto answer = ask();
  for (int tries = 1;
       !answer && RefusalOf(answer.error()) == Refusal::kLimitReached && tries < kMostTries;
       ++tries) {
    std::this_thread::sleep_for(kPause);
    answer = ask();
  }
  return answer;
}

// A rotating file grows, and is copied as far as it reached at first.
Result<> FetchKeptFile(const InputFile& file, const Client& daemon, int fd) {
  std::uint64_t size = UINT64_MAX;
  for (std::uint64_t offset = 0; offset < size;) {
    const Value parameters = Value::Object()
                                 .Set("recording", Value::Text(file.recording))
                                 .Set("file", Value::Text(file.name))
                                 .Set("offset", Value::Number(offset));
    AUXREEL_ASSIGN(Stream stream, AskPatiently([&] { return daemon.Open({"fetch", parameters}); }));
    size = std::min(size, stream.reply()["size"].number());
    if (stream.reply()["bytes"].number() == 0) break;
    while (true) {
      AUXREEL_ASSIGN(const ByteSpan bytes, stream.Read());
      if (bytes.empty()) break;
      AUXREEL_TRY(WriteAll(fd, bytes));
      offset += bytes.size();
    }
  }
  return {};
}

Result<UniqueFd> FileOnDisk() {
  return TemporaryFile::In(TemporaryFolder()).map([](TemporaryFile file) {
    return std::move(file).Release();
  });
}

}  // namespace

Result<std::optional<LocalFile>> OpenInputFile(const InputFile& file, const Client& daemon) {
  if (file.recording.empty()) {
    if (file.listed && access(file.name.c_str(), F_OK) != 0 && errno == ENOENT) return std::nullopt;
    return LocalFile{file.name};
  }
  AUXREEL_ASSIGN(UniqueFd copy, file.pprof ? MakeMemoryFile() : FileOnDisk());
  if (const Result<> fetched = FetchKeptFile(file, daemon, copy.get()); !fetched) {
    if (RefusalOf(fetched.error()) == Refusal::kNoSuchFile) return std::nullopt;
    return Failure(fetched.error());
  }
  return LocalFile{fmt::format("/proc/self/fd/{}", copy.get()), std::move(copy)};
}

Result<Value> ForEachKeptFile(const Client& daemon, const std::string& recording,
                              const KeptListing& listing,
                              const std::function<Result<>(const InputFile&)>& visit) {
  const auto text_of = [](Date date) {
    return Value::Text(std::to_string(date.time_since_epoch().count()));
  };
  Request request{"history"};
  request.parameters.Set("recording", Value::Text(recording))
      .Set("since", text_of(listing.dates.start))
      .Set("until", text_of(listing.dates.end))
      .Set("after", Value::Text(listing.after));
  if (!listing.kind.empty()) request.parameters.Set("kind", Value::Text(listing.kind));
  while (true) {
    AUXREEL_ASSIGN(Value reply, AskPatiently([&] { return daemon.Call(request); }));
    const std::vector<Value>& items = reply["files"].items;
    const bool more = reply["more"].flag() && !items.empty();
    for (const Value& item : items) {
      InputFile file{.name = item["file"].text,
                     .recording = recording,
                     .pprof = reply["kind"].text == "profiles",
                     .listed = true};
      if (file.pprof) {
        file.dates = {DateOfValue(item["start"]), DateOfValue(item["end"])};
      } else {
        file.written = DateOfValue(item["end"]);
        file.newest = !more && &item == &items.back();
      }
      AUXREEL_TRY(visit(file));
    }
    if (!more) return reply;
    request.parameters.Set("kind", reply["kind"]).Set("after", items.back()["file"]);
  }
}

}  // namespace auxreel
