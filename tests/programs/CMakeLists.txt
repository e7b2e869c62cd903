# Programs for tests to record: NAME.c or NAME.cc becomes build/tests/programs/NAME, and libNAME.c
# becomes libNAME.so there. They run under the emulator and uprobes, so they have no sanitizers.
add_custom_target(test_programs)

file(GLOB sources CONFIGURE_DEPENDS *.c *.cc)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  if(name MATCHES "^lib")
    add_library(program_${name} MODULE ${source})
  else()
    add_executable(program_${name} ${source})
  endif()
  set_target_properties(program_${name} PROPERTIES OUTPUT_NAME ${name} PREFIX ""
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(program_${name} PRIVATE _GNU_SOURCE)
  target_compile_options(program_${name} PRIVATE -O1 -g -fno-omit-frame-pointer -fno-inline)
  # Unlike gcc, clang makes tail calls at -O1, and the tests count on returns.
  target_compile_options(program_${name} PRIVATE
    $<$<CXX_COMPILER_ID:Clang>:-fno-optimize-sibling-calls>)
  add_dependencies(test_programs program_${name})
endforeach()

target_compile_options(program_stepped PRIVATE -fno-pie -fno-stack-protector)
target_link_options(program_stepped PRIVATE -static -no-pie -nostdlib LINKER:-e,Start)
