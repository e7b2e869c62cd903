# A Valgrind tool is a static program without a C library, linked with Valgrind's core.
pkg_check_modules(valgrind REQUIRED valgrind)
pkg_get_variable(load_address valgrind valt_load_address)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(auxreel_emulator ${sources})
target_include_directories(auxreel_emulator PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(auxreel_emulator PRIVATE VGA_amd64 VGO_linux VGP_amd64_linux
  VGPV_amd64_linux_vanilla)
target_include_directories(auxreel_emulator SYSTEM PRIVATE ${valgrind_INCLUDE_DIRS})
target_compile_options(auxreel_emulator PRIVATE -O2 -ffreestanding -fno-pie -fno-stack-protector
  -fno-strict-aliasing)

# The functions of the core that the tool REPLACES(); see core.h.
set(replaced LibVEX_Translate cprop_BB do_deadcode_BB do_iropt_BB iselSB_AMD64
  sanityCheckIRSB
  vgModuleLocal_get_linux_syscall_entry vgPlain_check_executable vgPlain_debugLog
  vgPlain_di_notify_mmap vgPlain_find_executable vgPlain_gdbserver_report_signal vgPlain_getenv
  vgPlain_make_coredump vgPlain_mkstemp vgPlain_split_up_argv vgPlain_unlink vgPlain_write)
list(TRANSFORM replaced PREPEND LINKER:--wrap=)
target_link_options(auxreel_emulator PRIVATE -fuse-ld=bfd -static -no-pie -nodefaultlibs
  -nostartfiles LINKER:-u,_start LINKER:-Ttext-segment=${load_address} LINKER:-z,noexecstack
  LINKER:--strip-debug ${replaced})
target_link_libraries(auxreel_emulator PRIVATE ${valgrind_LDFLAGS} gcc-sup-amd64-linux)

# The programs look for it in ../lib/auxreel, in the build tree and when installed.
set_target_properties(auxreel_emulator PROPERTIES OUTPUT_NAME auxreel-emulator
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/auxreel)
install(TARGETS auxreel_emulator RUNTIME DESTINATION lib/auxreel)
