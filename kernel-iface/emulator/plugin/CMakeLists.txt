# Runs inside qemu, so it has no sanitizers, and its own build of the little that it shares.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
set(shared_sources base/check.cc base/escape.cc base/file.cc base/result.cc base/text.cc
  proto/record/sample.cc proto/record/read_values.cc proto/record/sideband.cc
  kernel-iface/emulator/launch.cc kernel-iface/procfs/lines.cc)
list(TRANSFORM shared_sources PREPEND ${PROJECT_SOURCE_DIR}/)

add_library(auxreel_qemu_plugin MODULE ${sources} ${shared_sources})
target_include_directories(auxreel_qemu_plugin PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(auxreel_qemu_plugin PRIVATE -ffunction-sections -ftls-model=initial-exec)
target_link_options(auxreel_qemu_plugin PRIVATE -Wl,--gc-sections)
target_link_libraries(auxreel_qemu_plugin PRIVATE fmt::fmt ipt)

# The programs look for it in ../lib/auxreel, in the build tree and when installed.
set_target_properties(auxreel_qemu_plugin PROPERTIES
  PREFIX "" OUTPUT_NAME qemu-plugin CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/auxreel)
install(TARGETS auxreel_qemu_plugin LIBRARY DESTINATION lib/auxreel)
