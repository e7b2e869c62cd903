// The methods `history` and `fetch`: lists what a recording has kept on disk, and hands it out in
// pieces. It parses no file. The caller has checked the client's rights. Keeps no state.
#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "base/result.h"
#include "base/wall_time.h"
#include "daemon/config/config.h"
#include "proto/wire/value.h"

namespace auxreel {

struct HistoryQuery {
  static Result<HistoryQuery> Read(const Value& parameters);

  std::string recording;
  std::string kind;  // "profiles" or "events". Empty for profiles if it keeps any.
  DateSpan dates = kAllTime;
  std::string after;  // The last file of the previous page.
};

// Whether it writes any, and whether any recording of that name has.
bool KeepsFiles(const RecordingConfig& config);
bool HasKeptFiles(const std::string& state_dir, const std::string& recording);

// The reply to `history`: one page of files, oldest first. `config` is null if the daemon has no
// such recording any more.
Result<Value> ListKeptFiles(const std::string& state_dir, const HistoryQuery& query,
                            const RecordingConfig* config);

struct FetchQuery {
  static Result<FetchQuery> Read(const Value& parameters);

  std::string recording;
  std::string file;
  std::uint64_t offset = 0;
  bool framed = false;
};

struct KeptPiece {
  Bytes bytes;
  std::uint64_t file_size = 0;
};

Result<KeptPiece> ReadKeptFile(const std::string& state_dir, const FetchQuery& query);

}  // namespace auxreel
