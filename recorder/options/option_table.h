// The options that describe a recording. One row makes a flag, a config key and a request's
// parameter, and says whether the daemon's members may use it. Any thread may call these.
// A row is in the set of the section that it follows, and appears wherever that set is declared.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "proto/wire/value.h"
#include "recorder/options/arguments.h"
#include "recorder/options/recording_spec.h"

namespace auxreel {

// Sets of options. With kFilter and without kWhat, --event, --pid and --tid go to the filter.
namespace option_set {
inline constexpr unsigned kWhat = 1 << 0;
inline constexpr unsigned kEmulate = 1 << 1;
inline constexpr unsigned kItrace = 1 << 2;
inline constexpr unsigned kJobs = 1 << 3;
inline constexpr unsigned kSymfs = 1 << 4;
inline constexpr unsigned kOutput = 1 << 5;  // --format, and what text and jsonl show.
inline constexpr unsigned kBare = 1 << 6;    // --raw, --image, --cpu-model
inline constexpr unsigned kFilter = 1 << 7;
inline constexpr unsigned kTriggers = 1 << 8;      // --when and what goes with it.
inline constexpr unsigned kHistory = 1 << 12;      // --profile and what goes with it.
inline constexpr unsigned kHistoryDisk = 1 << 13;  // The config's max_disk is for all its files.
inline constexpr unsigned kProfileStream = 1 << 14;
inline constexpr unsigned kDecode = kItrace | kJobs | kSymfs;
}  // namespace option_set

// What a client of the daemon who is no admin may do with an option.
struct MemberRight {
  enum class Use { kUndecided, kRefused, kAllowed };

  Use use = Use::kUndecided;  // Counts as refused.
  std::string beyond;         // Set if the spec has a value that is for admins: what it does.
};

struct OptionRow {
  unsigned set = 0;
  Option option;
  MemberRight members;
};

// In the order of --help. The options write to `spec`, and the rights judge it as it is now.
std::vector<OptionRow> OptionTable(RecordingSpec& spec);

// `given`, an object, collects the options that are used, as a request's parameters.
void DeclareOptions(Arguments& arguments, RecordingSpec& spec, unsigned sets,
                    Value* given = nullptr);

// What of `spec` is for admins alone, if anything, as in "record whole CPUs".
std::optional<std::string> BeyondAMember(RecordingSpec spec);

// An option's key in the config and in requests: "aux_size" for --aux-size.
std::string KeyOf(const Option& option);

// Sets options from the members of `object`, a table of the config or a request's parameters. An
// error names the key, after its line if it has one, as in "12: aux_size: ...".
Result<> ApplySettings(const Value& object, std::span<const Option> options);

// An error about `value`, in the same form.
Failure FailAt(const Value& value, const std::string& message);

}  // namespace auxreel
