#include "daemon/server/requests.h"

#include "decoder/output/profiles/profile_encoder.h"
#include "recorder/options/option_table.h"

namespace auxreel {

Result<Parameters> ReadParameters(const Value& object, unsigned sets) {
  for (const char* key : {"emulate", "replay", "command", "symfs", "output"}) {
    if (object[key].null()) continue;
    return Refuse(Refusal::kInvalidParameter,
                  "a request cannot name a command or a file, as '{}' does.\n"
                  "Put that recording in the config, or use 'auxreel capture'.",
                  key);
  }
  Parameters parameters;
  RecordingSpec& options = parameters.config.spec;
  options.output.format = OutputFormat::kJsonl;
  std::string compression;
  unsigned shared = 0;

  Arguments keys("", "");
  if ((sets & parameter_set::kName) != 0)
    keys.Value("--recording", "NAME", parameters.config.name, "");
  if ((sets & parameter_set::kAllow) != 0)
    keys.Value("--allow", "GROUP", parameters.config.allow, "");
  if ((sets & parameter_set::kWhat) != 0) {
    shared |= option_set::kWhat | option_set::kTriggers | option_set::kItrace | option_set::kJobs;
  }
  if ((sets & parameter_set::kStream) != 0) {
    shared |= option_set::kOutput | option_set::kFilter | option_set::kProfileStream;
    keys.Choice("--compression", "none|zstd", compression, "");
  }
  if ((sets & (parameter_set::kStream | parameter_set::kFramed)) != 0) {
    keys.Flag("--framed", parameters.framed, "");
  }
  if ((sets & parameter_set::kHistory) != 0)
    shared |= option_set::kHistory | option_set::kHistoryDisk;
  DeclareOptions(keys, options, shared);
  AUXREEL_TRY(ApplySettings(object, keys.options()));
  AUXREEL_TRY(options.CheckHistory());
  AUXREEL_TRY(CheckProfileOptions(options.output));

  if ((sets & parameter_set::kName) != 0 && parameters.config.name.empty()) {
    return Refuse(Refusal::kInvalidParameter, "the parameter 'recording' is missing.");
  }
  for (const Condition& condition : options.flight.when) {
    if (condition.file.empty()) continue;
    return Refuse(Refusal::kInvalidParameter,
                  "a request cannot name a file, as a trigger with '@' does.\n"
                  "Leave it out, or put that recording in the config.");
  }
  AUXREEL_ASSIGN(const DecodeOptions decode, options.ToDecodeOptions());
  if (decode.itrace.log) {
    return Refuse(
        Refusal::kInvalidParameter,
        "the daemon writes no decoder log (the letter d).\nUse 'auxreel decode' for one.");
  }
  parameters.stream = {options.output, options.filter, compression == "zstd"};
  return parameters;
}

}  // namespace auxreel
