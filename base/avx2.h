// One binary serves every x86-64 CPU, so hot code is compiled twice. All that `work` calls is
// inlined, and so takes on these instruction sets.
#pragma once

namespace auxreel {

inline bool CpuHasAvx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}

template <typename Work>
[[gnu::flatten, gnu::noinline, gnu::target("avx2,bmi,bmi2,movbe,popcnt,prfchw")]] auto WithAvx2(
    Work work) {
  return work();
}

template <typename Work>
auto WithAvx2If(bool has_avx2, Work work) {
  return has_avx2 ? WithAvx2(work) : work();
}

}  // namespace auxreel
