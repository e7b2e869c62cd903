cmake_minimum_required(VERSION 3.25)
project(auxreel VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(CTest)
include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

# Designated initializers that leave members at their defaults are house style. gcc takes a source
# file that is compiled with its folder for a header, and warns of its anonymous namespace. The
# presets add -Werror; a plain build, whose compiler may be newer than ours, goes without.
add_compile_options(-Wall -Wextra -Wconversion -Wno-missing-field-initializers -pipe
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)

# From release 13 on, gcc takes the alternatives that a std::variant does not hold for uninitialized.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_compile_options(-Wno-maybe-uninitialized)
endif()

# gcc spends a fourteenth of its time on collecting garbage that it has room for.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=1000000>)

# Groups of folders whose work is for each command or batch, not each branch. Each is compiled as
# one unit, and with -O1, which is a fifth quicker. A folder is in the first group that it matches.
set(cold_groups cli/commands cli/views cli recorder "daemon/(access|config|recording|server)"
  "kernel-iface/(bpf|capture|pmu|procfs)" "decoder/output/(lines|timechart|views)")

include(tests/instrument.cmake)

# The name of the unit that a folder is compiled in.
function(auxreel_unit_of result folder)
  foreach(group ${cold_groups})
    if(folder MATCHES "^${group}(/|$)")
      string(MAKE_C_IDENTIFIER ${group} name)
      set(${result} cold/${name} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

# Appends to the list named `result` one source for each unit, which includes that unit's files.
# Compiled one by one, the files would spend half their time on the same headers and templates.
# CMake's own unity files hold absolute paths, with which ccache cannot share between checkouts.
function(auxreel_join_by_folder result)
  foreach(source ${ARGN})
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    cmake_path(GET source PARENT_PATH folder)
    auxreel_unit_of(name ${folder})
    list(APPEND names ${name})
    string(APPEND text_${name} "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
  endforeach()
  list(REMOVE_DUPLICATES names)
  foreach(name ${names})
    set(unit ${PROJECT_BINARY_DIR}/units/${name}.cc)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${text_${name}}")
    list(APPEND ${result} ${unit})
    if(name MATCHES "^cold/")
      set_source_files_properties(${unit} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
    endif()
  endforeach()
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()

option(AUXREEL_JOIN "Compile each folder as one unit: a quicker first build, and slower edits" ON)

# The library of the calling folder: every .cc file below it, except main.cc.
# UNOPTIMISED names files that use a large library on a path that runs once.
# APART names files that need a library which users of auxreel::client do not link.
function(auxreel_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "PUBLIC;PRIVATE;UNOPTIMISED;APART")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  list(TRANSFORM arg_UNOPTIMISED PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ OUTPUT_VARIABLE units)
  list(REMOVE_ITEM sources ${units})
  set_source_files_properties(${units} PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
  list(TRANSFORM arg_APART PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  list(REMOVE_ITEM sources ${arg_APART})
  list(APPEND units ${arg_APART})
  if(AUXREEL_JOIN)
    auxreel_join_by_folder(units ${sources})
  else()
    list(APPEND units ${sources})
  endif()
  add_library(${target} STATIC ${units})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  target_link_libraries(${target} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  auxreel_instrument(${target})
endfunction()

# Headers that the build writes. Lint needs them, and nothing else of the build.
add_custom_target(generated)

add_subdirectory(base)
add_subdirectory(proto)
add_subdirectory(kernel-iface)
add_subdirectory(decoder)
add_subdirectory(recorder)
add_subdirectory(daemon)
add_subdirectory(cli)
add_subdirectory(systemd)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
