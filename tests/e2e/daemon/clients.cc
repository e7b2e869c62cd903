#include "tests/e2e/daemon/clients.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <gtest/gtest.h>

#include "base/check.h"
#include "base/file.h"
#include "base/text.h"
#include "proto/wire/unix_socket.h"

namespace auxreel::test {

RawClient::RawClient(const Daemon& daemon, std::string_view request)
    : socket_(ConnectTo(daemon.socket()).value()) {
  send(fd(), request.data(), request.size(), MSG_NOSIGNAL);
}

bool RawClient::ReadSome(std::size_t limit, std::chrono::milliseconds wait) {
  pollfd ready{.fd = fd(), .events = POLLIN};
  if (poll(&ready, 1, static_cast<int>(wait.count())) == 0) return true;
  const std::size_t size = text_.size();
  text_.resize(size + limit);
  const ssize_t count = read(fd(), text_.data() + size, limit);
  text_.resize(size + static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  return count > 0;
}

const std::string& RawClient::ReadToEnd() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(4);
  while (ReadSome(1 << 16, std::chrono::seconds(1))) {
    if (std::chrono::steady_clock::now() < deadline) continue;
    ADD_FAILURE() << "the stream has no end after " << text_.size() << " bytes";
    break;
  }
  return text_;
}

Tally TallyOf(std::string_view stream) {
  Tally tally;
  for (const std::string_view line : Split(stream, '\n')) {
    if (line.starts_with(R"({"type":"sample")")) {
      ++tally.samples;
      continue;
    }
    const Value object = ParseJson(line).value_or(Value{});
    if (object["cause"].text == "slow-client") tally.lost += object["count"].number();
    if (object["type"].text == "end") tally.end = object;
  }
  return tally;
}

Gate::Gate(const TempDir& dir) : path_(dir / "gate") {
  AUXREEL_CHECK(mkfifo(path_.c_str(), 0666) == 0);
  fd_ = OpenFile(path_, O_RDWR).value();
}

void Gate::Open() const { AUXREEL_CHECK(write(fd_.get(), "x", 1) == 1); }

void Gate::Close() {
  // What nobody has read is lost with the last descriptor.
  AUXREEL_CHECK(WaitUntil([&] {
    int unread = 0;
    return ioctl(fd_.get(), FIONREAD, &unread) == 0 && unread == 0;
  }));
  fd_.reset();
}

std::string Ticker() { return BuildPath("tests/programs/ticker"); }

std::string EmulatedTicks(unsigned count, std::string_view more) {
  return fmt::format("[recording.ticks]\nemulate = ['{}', '{}', 'gate']\nitrace = 'cre'\n{}\n",
                     Ticker(), count, more);
}

}  // namespace auxreel::test
