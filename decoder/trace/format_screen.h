#pragma once

#include <string>
#include <string_view>

struct tep_print_arg;  // NOLINT(readability-identifier-naming): libtraceevent names it.

// libtraceevent takes tracing data on trust. These keep from it what is known to crash it.
namespace auxreel {

// A format file, whole if it is sound. If only its print format is not, it ends before that; if its
// fields are not, nothing is left.
std::string_view SoundPartOf(std::string_view format);

// False for the expressions with which a payload can make it divide by zero, or read outside the
// record.
bool IsSafe(const tep_print_arg* arg);

// The lines of printk_formats that have an address and a quoted string.
std::string SoundPrintkFormats(std::string_view text);

}  // namespace auxreel
