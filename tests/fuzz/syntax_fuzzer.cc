// What users type: events and their filters, triggers, --itrace letters, units and the config. The
// first byte says which.

#include "base/units.h"
#include "daemon/config/config.h"
#include "decoder/pt/config.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/planner.h"

namespace auxreel::test {
namespace {

// A refusal must say something.
template <typename T>
bool Accepted(const Result<T>& result) {
  AUXREEL_CHECK(result || !result.error().message.empty());
  return result.has_value();
}

// The events, and on a second line their filter.
void PlanEvents(std::string_view text) {
  const std::size_t end = std::min(text.find('\n'), text.size());
  const std::string filter(text.substr(std::min(end + 1, text.size())));
  Planner::Try({.pids = {1}, .events = {{std::string(text.substr(0, end)), filter}}});
}

void ReadUnits(std::string_view text) {
  // What we print, we read.
  if (const auto size = ParseSize(text); Accepted(size) && *size < std::uint64_t{1} << 59) {
    AUXREEL_CHECK(ParseSize(FormatSize(*size)));
  }
  if (const auto time = ParseDuration(text); Accepted(time) && time->count() < 1LL << 59) {
    AUXREEL_CHECK(ParseDuration(FormatDuration(*time)));
  }
}

}  // namespace

std::vector<std::string> Seeds() {
  // NOLINTBEGIN(bugprone-suspicious-missing-comma)
  return {
      "ecycles:upp,r1a8:k,L1-dcache-load-misses,cpu-clock/freq=99,name='a b'/",
      "e{cycles,instructions/period=1000,call-graph=dwarf,stack-size=512/}:S",
      "ecpu/event=0x3c,umask=1,ldlat=3/P,cpu_atom/mem-loads/u,mem:0x1000/8:w",
      "e{intel_pt/aux-action=start-paused/u,cycles/aux-output/ppp,branches/aux-sample-size=1K/}",
      "eintel_pt/cyc,mtc_period=3,psb_period=1/u\nfilter main / 0x10 @program,tracestop * @program",
      "esched:sched_*,syscalls:sys_enter_read:k\nprev_pid == 1",
      "wns::handle(int, char) @ /bin/x > 5ms",
      "wcall:f",
      "wsignal:SIGSEGV,6",
      "woffcpu > 1.5s",
      "wexit",
      "wmanual",
      "ii100usg16l8bcrxwpoIe-o-ld+e+as10qqAZ",
      "iy1000tG4L4",
      "ffilter 0x1000/0x20@/bin/x,stop 0xffffffff81000000/16",
      "u1.5 GiB",
      "u10 µs",
      "c\xef\xbb\xbf[daemon]\r\nmax_memory = '512M'\nmax_decode_cpu = 1.5\nmax_clients = 9\n"
      "[access]\nadmins = ['sre']\n",
      "c[recording.a]\nunit = 'a.service'\nitrace = 'cre'\nduty = '10ms/1s'\nallow = ['x']\n"
      "events = [{event = 'intel_pt//u', filter = 'filter f @program'}]\nmax_disk = '1G'\n",
      "c[recording.b]\nemulate = ['/bin/x', \"\\u00e9\"]\nstart = 'on-subscribe'\n"
      "[recording.c]\nreplay = 'x.data'\n",
      "c[recording.d]\npid = [1]\nwhen = ['f > 1ms']\nkeep = 3\ncooldown = '1s'\nsched = true\n"};
  // NOLINTEND(bugprone-suspicious-missing-comma)
}

void Fuzz(ByteSpan input) {
  if (input.empty()) return;
  const std::string_view text = AsText(input.subspan(1));
  switch (std::to_integer<char>(input[0])) {
    case 'e':
      return PlanEvents(text);
    case 'w':
      Accepted(ParseCondition(text));
      return;
    case 'i':
      Accepted(ParseItrace(text));
      return;
    case 'f':
      std::ignore = pt::ParseFilters(text);
      return;
    case 'u':
      return ReadUnits(text);
    case 'c':
      if (const auto config = ParseConfig(text, "auxreel.toml"); Accepted(config)) {
        for (const RecordingConfig& each : config->recordings) Planner::Try(each.spec.capture);
      }
      return;
    default:
      return;
  }
}

}  // namespace auxreel::test
