auxreel_library(auxreel_kernel EXCLUDE /emulator/plugin/ PUBLIC auxreel_proto PRIVATE ipt)

add_subdirectory(emulator/plugin)
add_dependencies(auxreel_kernel auxreel_qemu_plugin)
