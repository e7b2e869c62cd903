#pragma once

#include "tests/kernel-iface/capture/fixture_host.h"

namespace auxreel::test {

// Plans recordings on a made-up host, as far as that goes without opening an event.
class Planner : private FixtureHost {
 public:
  static void Try(CaptureSpec spec) {
    static const Planner planner;
    for (CaptureSpec::Event& event : spec.events) {
      // Names become paths, and these must stay in the fixture.
      if ((event.text + event.filter).find("..") != std::string::npos) return;
      std::string filter;
      for (const char letter : event.filter) {
        filter += letter == '@' ? "@" + planner.dir_ / "" : std::string(1, letter);
      }
      event.filter = filter;
    }
    for (const Host& host : planner.hosts_) std::ignore = MakePlan(spec, planner.options_, host);
  }

 private:
  Planner() {
    dir_.Write("program", "code");
    options_.locate_symbol = [](const std::string& /*file*/, std::string_view symbol) {
      return Result<FileRange>({symbol.size(), 16});
    };
    AddTracepoints();
    AddPt();
    AddCore();
    hosts_.push_back(MakeHost());
    std::filesystem::remove_all(dir_ / "sys/bus/event_source/devices/cpu");
    AddHybridCores();
    hosts_.push_back(MakeHost());
    AddCore();
  }
  void TestBody() override {}

  std::vector<Host> hosts_;
};

}  // namespace auxreel::test
