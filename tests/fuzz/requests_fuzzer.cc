// Lines on the socket: a request, as far as the plan of its recording; and for the client library,
// a reply or an event. Whatever is refused, the reply must be one line that a client can read.

#include "daemon/server/requests.h"
#include "proto/client/event.h"
#include "proto/wire/protocol.h"
#include "recorder/options/option_table.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/planner.h"

namespace auxreel::test {
namespace {

Result<Value> Answer(std::string_view line) {
  AUXREEL_ASSIGN(const Request request, ParseRequest(line));
  const std::string written = RequestLine(request);
  AUXREEL_CHECK(RequestLine(ParseRequest(written).value()) == written);
  AUXREEL_ASSIGN(const Parameters parameters, ReadParameters(request.parameters, ~0U));
  const RecordingSpec& options = parameters.config.spec;
  AUXREEL_CHECK(options.capture.command.empty() && !options.emulate &&
                options.decode.symfs.empty());
  AUXREEL_TRY(CheckRecordingName(parameters.config.name));
  Planner::Try(options.capture);
  return Value::Object();
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds{
      ReplyLine(Value::Object().Set("notices", Value::Texts({"a"}))),
      ReplyLine(Refuse(Refusal::kBusy, "busy")),
      R"({"type":"sample","time":"1","pid":-1,"ip":"0x10","flags":["call"],"x":[1.5e3,null]})",
      R"({"type":"gap","cause":"overflow","comm":"\u00e9\ud83d\ude00"})",
      R"({"version":1,"method":"start","parameters":{"recording":"a","pid":[1,2],"events":
          [{"event":"intel_pt/cyc/u","filter":"filter main @program"},"cycles:u"]}})"};
  RecordingSpec options;
  Arguments arguments("", "");
  DeclareOptions(arguments, options, ~option_set::kBare);
  for (const Option& option : arguments.options()) {
    // Each key with each of the values that it takes.
    for (const char* text : {"true", "4", "64K", "5ms", "1ms/1s", "dwarf,512", "ax,sp", "cycles",
                             "f > 1ms", "jsonl", "cri10us"}) {
      const Value value = option.value.empty() ? Value::Bool(true) : Value::Text(text);
      const std::string line = RequestLine(
          {"start", Value::Object().Set("recording", Value::Text("a")).Set(KeyOf(option), value)});
      if (Answer(line)) seeds.push_back(line);
    }
  }
  return seeds;
}

void Fuzz(ByteSpan input) {
  const std::string_view line = AsText(input);
  const Result<Value> answer = Answer(line);
  const std::string reply = ReplyLine(answer);
  AUXREEL_CHECK(reply.find('\n') == reply.size() - 1);
  const Result<Value> heard = ParseReply(reply);
  AUXREEL_CHECK(heard ? answer.has_value() : RefusalOf(heard.error()) == RefusalOf(answer.error()));
  if (answer || RefusalOf(answer.error()) != Refusal::kBadRequest) return;
  std::ignore = ParseReply(line);
  std::ignore = ParseEvent(line);
}

}  // namespace auxreel::test
