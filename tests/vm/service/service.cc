#include "tests/vm/service/service.h"

#include <unistd.h>

#include "proto/client/client.h"

namespace auxreel::test {

void Service::SetUpTestSuite() {
  // The real dpkg, with a database of its own: reading the host's takes a minute here.
  Must(
      fmt::format("mkdir -p /vm/tmp/dpkg/{{info,updates}} && touch /vm/tmp/dpkg/status && "
                  "dpkg --admindir /vm/tmp/dpkg --force-depends -i {}",
                  BuildPath("auxreel*_amd64.deb")));
}

void Service::TearDown() {
  if (HasFailure()) std::puts(Shell("journalctl -u auxreel -n 12 --no-pager").out.c_str());
  if (has_drop_in_) {
    Must(
        "rm -r /run/systemd/system/auxreel.service.d && systemctl daemon-reload && "
        "systemctl restart auxreel");
  }
  GuestTest::TearDown();
}

void Service::UseDropIn(std::string_view name) {
  has_drop_in_ = true;
  Must(fmt::format(
      "install -D -m 644 -t /run/systemd/system/auxreel.service.d /usr/share/auxreel/{} && "
      "systemctl daemon-reload && systemctl restart auxreel",
      name));
}

void Service::WriteConfig(const std::string& text) {
  Must(fmt::format("cat >/etc/auxreel/auxreel.toml <<'END'\n{}\nEND\nsystemctl reload auxreel",
                   text));
}

bool Service::Eventually(const std::function<bool()>& condition) {
  return WaitUntil([&] { return condition() || usleep(500'000) != 0; });
}

bool Service::Eventually(const std::string& command) {
  return Eventually([&] { return Shell(command).status == 0; });
}

bool Service::Subscribed(std::size_t count) {
  return Eventually([&] {
    std::size_t found = 0;
    for (const Value& item : Recordings()) {
      if (item["state"].text == "running") found += item["subscribers"].items.size();
    }
    return found == count;
  });
}

std::vector<Value> Service::Recordings() {
  return Client().Call({"status"}).value_or(Value{})["recordings"].items;
}

}  // namespace auxreel::test
