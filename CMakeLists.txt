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

# Designated initializers that leave members at their defaults are house style.
add_compile_options(-Wall -Wextra -Wconversion -Werror -Wno-missing-field-initializers -pipe)

include(tests/instrument.cmake)

# The library of the calling folder: every .cc file below it, except main.cc and EXCLUDE (a regex).
function(auxreel_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "EXCLUDE" "PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  if(arg_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${arg_EXCLUDE}")
  endif()
  add_library(${target} STATIC ${sources})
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
