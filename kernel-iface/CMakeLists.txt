pkg_check_modules(bpf REQUIRED IMPORTED_TARGET GLOBAL libbpf)

auxreel_library(auxreel_kernel EXCLUDE /emulator/plugin/ PUBLIC auxreel_proto
  PRIVATE ipt PkgConfig::bpf)

add_subdirectory(emulator/plugin)
add_dependencies(auxreel_kernel auxreel_qemu_plugin)
