pkg_check_modules(bpf REQUIRED IMPORTED_TARGET GLOBAL libbpf)

auxreel_library(auxreel_kernel PUBLIC auxreel_proto
  PRIVATE ipt PkgConfig::bpf)

add_subdirectory(emulator/tool)
add_dependencies(auxreel_kernel auxreel_emulator)

# The BPF programs are embedded, as a skeleton header.
find_program(BPF_CLANG NAMES clang-19 clang REQUIRED)
find_program(BPFTOOL bpftool PATHS /usr/sbin REQUIRED)
add_custom_command(OUTPUT triggers.skel.h BYPRODUCTS triggers.bpf.o
  COMMAND ${BPF_CLANG} --target=bpf -mcpu=v3 -O2 -g -Wall -Werror -I${PROJECT_SOURCE_DIR}
    -fdebug-compilation-dir=. -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.
    -idirafter /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
    -c ${CMAKE_CURRENT_SOURCE_DIR}/bpf/triggers.bpf.c -o triggers.bpf.o
  COMMAND ${BPFTOOL} gen skeleton triggers.bpf.o name triggers_bpf > triggers.skel.h
  DEPENDS bpf/triggers.bpf.c bpf/trigger_abi.h)
add_custom_target(bpf_skeletons DEPENDS triggers.skel.h)
add_dependencies(generated bpf_skeletons)
add_dependencies(auxreel_kernel bpf_skeletons)
target_include_directories(auxreel_kernel SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
