#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/unique_fd.h"
#include "tests/support/daemon.h"

namespace auxreel::test {

// A client that uses nothing of ours but the socket.
class RawClient {
 public:
  RawClient(const Daemon& daemon, std::string_view request);

  // Reads once, if there is something within `wait`. False at the end of the stream.
  bool ReadSome(std::size_t limit = 1 << 16, std::chrono::milliseconds wait = {});
  const std::string& ReadToEnd();

  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] std::string reply() const { return text_.substr(0, text_.find('\n')); }
  void Close() { socket_.reset(); }

 private:
  UniqueFd socket_;
  std::string text_;
};

// What a jsonl stream held.
struct Tally {
  std::uint64_t samples = 0;
  std::uint64_t lost = 0;  // By its slow-client gaps.
  Value end;
};
Tally TallyOf(std::string_view stream);

// Holds back `ticker COUNT gate`, which does one burst for each Open() and exits at Close().
class Gate {
 public:
  explicit Gate(const TempDir& dir);
  void Open() const;
  void Close();

 private:
  std::string path_;
  UniqueFd fd_;
};

std::string Ticker();

// The config of a recording `ticks`: `ticker COUNT gate`, emulated.
std::string EmulatedTicks(unsigned count, std::string_view more = "");

// Subscribes to the calls and returns of tick(): two events for each.
inline constexpr std::string_view kSubscribeToTicks =
    R"({"version":1,"method":"subscribe","parameters":{"recording":"ticks","symbol":"tick"}})"
    "\n";

}  // namespace auxreel::test
