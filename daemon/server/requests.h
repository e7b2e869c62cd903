// Reads a request's parameters into plain values. Keeps no state.
#pragma once

#include <string>

#include "base/result.h"
#include "daemon/config/config.h"
#include "daemon/subscribers/subscriber.h"
#include "proto/wire/value.h"

namespace auxreel {

// What a request's parameters say. None can name a command or a file to read or write.
struct Parameters {
  RecordingConfig config;  // Its name is the `recording` parameter.
  StreamSpec stream;
  bool framed = false;
};

// Which parameters a method takes.
namespace parameter_set {
inline constexpr unsigned kName = 1 << 0;
inline constexpr unsigned kWhat = 1 << 1;
inline constexpr unsigned kStream = 1 << 2;
inline constexpr unsigned kAllow = 1 << 3;
inline constexpr unsigned kFramed = 1 << 4;  // Of a stream that has no format.
inline constexpr unsigned kHistory = 1 << 5;
}  // namespace parameter_set

Result<Parameters> ReadParameters(const Value& object, unsigned sets);

}  // namespace auxreel
