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

# Folders whose work is for each command or batch, not each branch. -O1 compiles a fifth quicker.
set(lightly_optimised cli recorder daemon/access daemon/config daemon/recording daemon/server
  kernel-iface/bpf kernel-iface/capture kernel-iface/pmu kernel-iface/procfs)
list(JOIN lightly_optimised | lightly_optimised)

include(tests/instrument.cmake)

# Appends to the list named `result` one source for each folder, which includes that folder's files.
# Compiled one by one, the files would spend half their time on the same headers and templates.
# CMake's own unity files hold absolute paths, with which ccache cannot share between checkouts.
function(auxreel_join_by_folder result)
  foreach(source ${ARGN})
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    cmake_path(GET source PARENT_PATH folder)
    list(APPEND folders ${folder})
    string(APPEND text_${folder} "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
  endforeach()
  list(REMOVE_DUPLICATES folders)
  foreach(folder ${folders})
    set(unit ${PROJECT_BINARY_DIR}/units/${folder}.cc)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${text_${folder}}")
    list(APPEND ${result} ${unit})
    if(folder MATCHES "^(${lightly_optimised})")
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
