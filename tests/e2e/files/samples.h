#pragma once

#include <string>
#include <vector>

// The samples of a file as we and as perf print them, in one spelling.
namespace auxreel::test {

// With white space between words cut to one space, and without empty lines.
std::vector<std::string> Squeezed(std::string_view text);

// A line for each sample of `jsonl`, made by a jq expression. In it, `time`, `cpu`, `event` and
// `hex` spell a field as perf script does.
std::vector<std::string> FromJsonl(std::string_view jsonl, std::string_view expression);

// "TID TIME: PERIOD EVENT: IP"
std::vector<std::string> OurSamples(std::string_view jsonl);
std::vector<std::string> PerfsSamples(const std::string& path);

// "TIME", the call chain and the branch stack, for each sample that has either.
std::vector<std::string> OurStacks(std::string_view jsonl);
std::vector<std::string> PerfsStacks(const std::string& path);
std::vector<std::string> StacksInPerfDump(std::string_view dump);

bool IsPipeFormat(const std::string& path);

// A command line on which perf reads `path`, through a real pipe if it is in pipe format.
std::string PerfOn(const std::string& path, std::string_view arguments);

}  // namespace auxreel::test
