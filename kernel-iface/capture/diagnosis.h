// The checks of `auxreel doctor`.
#pragma once

#include <string>
#include <vector>

#include "kernel-iface/capture/host.h"

namespace auxreel {

// One thing that this host can or cannot do for us.
struct Diagnosis {
  std::string subject;
  bool works = false;
  std::string text;  // If it does not work: why, and on a second line the remedy.
};

// What the CPU says of itself, which tells why a PMU is missing.
struct CpuTraits {
  bool intel = false;
  bool virtual_machine = false;
  bool has_pt = false;

  static CpuTraits Probe();
};

std::vector<Diagnosis> Diagnose(const Host& host, const CpuTraits& cpu);

// Opens PT for a moment, on ourselves and on each CPU, to learn whether somebody else has it.
Diagnosis DiagnosePtUse(const Host& host);

}  // namespace auxreel
