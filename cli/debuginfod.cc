#include "cli/debuginfod.h"

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <utility>

#include <elfutils/debuginfod.h>

#include "base/escape.h"
#include "base/shared_library.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/command.h"
#include "proto/record/build_id.h"

namespace auxreel {
namespace {

using std::chrono::steady_clock;

// The library alone would wait 90 seconds, three times over, and longer for a connection.
constexpr std::chrono::seconds kDefaultPatience{5};

constexpr std::chrono::milliseconds kProgressInterval{200};

struct DebuginfodApi {
  static Result<DebuginfodApi> Load() {
    AUXREEL_ASSIGN(const auto library, SharedLibrary::Load(DEBUGINFOD_SONAME, "libdebuginfod1"));
    DebuginfodApi api;
    AUXREEL_TRY(library.Find("debuginfod_begin", api.begin));
    AUXREEL_TRY(library.Find("debuginfod_end", api.end));
    AUXREEL_TRY(library.Find("debuginfod_set_progressfn", api.set_progress));
    AUXREEL_TRY(library.Find("debuginfod_find_debuginfo", api.find_debug_file));
    AUXREEL_TRY(library.Find("debuginfod_find_executable", api.find_program));
    return api;
  }

  decltype(&debuginfod_begin) begin = nullptr;
  decltype(&debuginfod_end) end = nullptr;
  decltype(&debuginfod_set_progressfn) set_progress = nullptr;
  decltype(&debuginfod_find_debuginfo) find_debug_file = nullptr;
  decltype(&debuginfod_find_executable) find_program = nullptr;
};

// Before 0.189, the library takes a request that was given up for "no such file", and keeps that
// answer for ten minutes as an empty file. Its manual page, debuginfod-find(1), says where.
void ForgetMiss(const BuildId& id, std::string_view name) {
  const auto under = [](const char* variable, std::string_view rest) {
    const char* folder = std::getenv(variable);
    return folder != nullptr ? fmt::format("{}/{}", folder, rest) : "";
  };
  for (const std::string& cache :
       {under(DEBUGINFOD_CACHE_PATH_ENV_VAR, ""), under("HOME", ".debuginfod_client_cache"),
        under("XDG_CACHE_HOME", "debuginfod_client"), under("HOME", ".cache/debuginfod_client")}) {
    const std::string path = fmt::format("{}/{}/{}", cache, ToHex(id), name);
    std::error_code missing;
    if (!cache.empty() && std::filesystem::file_size(path, missing) == 0) unlink(path.c_str());
  }
}

// Watches the one transfer that its thread is making.
class Transfer {
 public:
  explicit Transfer(std::string what) : what_(std::move(what)) {
    if (const char* seconds = std::getenv(DEBUGINFOD_TIMEOUT_ENV_VAR)) {
      patience_ = std::chrono::seconds(std::atoi(seconds));  // NOLINT(*-conversion): as it does.
    }
    current = this;
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  ~Transfer() {
    if (shown_ != steady_clock::time_point()) std::fputs("\033[K", stderr);
    current = nullptr;
  }

  // Until a server answers, `total` is zero and `done` only counts the calls. Nonzero gives up.
  static int OnProgress(debuginfod_client* /*client*/, long done, long total) {
    return current->Advance(total != 0 ? done : 0, total) ? 0 : 1;
  }

  [[nodiscard]] bool began() const { return done_ > 0; }
  [[nodiscard]] bool timed_out() const { return timed_out_; }
  [[nodiscard]] std::chrono::seconds patience() const { return patience_; }

 private:
  bool Advance(long done, long total) {
    const auto now = steady_clock::now();
    if (done > done_) {
      if (!began()) Notice(fmt::format("downloading {}", what_));
      done_ = done;
      moved_ = now;
    }
    if (began() && total > 0 && now - shown_ >= kProgressInterval && isatty(STDERR_FILENO) != 0) {
      shown_ = now;
      fmt::print(stderr, "\033[Kauxreel: {} of {}\r", FormatSize(static_cast<std::uint64_t>(done)),
                 FormatSize(static_cast<std::uint64_t>(total)));
    }
    timed_out_ = patience_.count() > 0 && now - moved_ > patience_;
    return !timed_out_;
  }

  static inline thread_local Transfer* current = nullptr;

  const std::string what_;
  std::chrono::seconds patience_ = kDefaultPatience;
  long done_ = 0;
  steady_clock::time_point moved_ = steady_clock::now();
  steady_clock::time_point shown_;
  bool timed_out_ = false;
};

class Debuginfod final : public DebugServer {
 public:
  Result<UniqueFd> Fetch(Kind kind, const BuildId& id, std::string_view path) override {
    const std::lock_guard lock(mutex_);
    if (failed_) return Fail("debuginfod has failed");
    Result<UniqueFd> file = Ask(kind, id, path);
    failed_ = !file && file.error().errnum != ENOENT && file.error().errnum != EFBIG;
    if (failed_) {
      Notice(fmt::format("names and lines may be missing, since debuginfod has failed: {}",
                         file.error().message));
    }
    return file;
  }

 private:
  Result<UniqueFd> Ask(Kind kind, const BuildId& id, std::string_view path) {
    if (!client_) {
      AUXREEL_ASSIGN(api_, DebuginfodApi::Load());
      client_ = {api_.begin(), api_.end};
      if (!client_) return Fail("its client cannot start.\nUnset " DEBUGINFOD_URLS_ENV_VAR ".");
      api_.set_progress(client_.get(), Transfer::OnProgress);
    }
    const bool program = kind == Kind::kProgram;
    const Transfer transfer((program ? "" : "the debug file of ") + TerminalText(path));
    const int result = (program ? api_.find_program : api_.find_debug_file)(
        client_.get(), reinterpret_cast<const unsigned char*>(id.bytes.data()), id.size, nullptr);
    if (result >= 0) return UniqueFd(result);
    if (transfer.timed_out() || result == -ETIME) {  // The library's own timer may be first.
      ForgetMiss(id, program ? "executable" : "debuginfo");
      return Fail(
          "no server has sent anything for {} seconds.\nFor a slow one, set "
          "DEBUGINFOD_TIMEOUT=90; to do without, unset DEBUGINFOD_URLS.",
          transfer.patience().count());
    }
    return Failure({fmt::format("{}.\nCheck the servers in DEBUGINFOD_URLS, or unset it.",
                                std::strerror(-result)),
                    ErrorKind::kFailed, -result});
  }

  std::mutex mutex_;
  DebuginfodApi api_;
  std::unique_ptr<debuginfod_client, decltype(&debuginfod_end)> client_{nullptr, nullptr};
  bool failed_ = false;
};

}  // namespace

std::shared_ptr<DebugServer> DebuginfodServer() {
  const char* urls = std::getenv(DEBUGINFOD_URLS_ENV_VAR);
  if (urls == nullptr || Trim(urls).empty()) return nullptr;
  // One for the whole command, which may read several files. It outlives the library's own cleanup
  // at exit, and so is never destroyed.
  static const auto* const kServer = new std::shared_ptr(std::make_shared<Debuginfod>());
  return *kServer;
}

}  // namespace auxreel
