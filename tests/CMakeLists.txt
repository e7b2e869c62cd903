find_package(GTest REQUIRED)
include(GoogleTest)

# Tests are compiled for a quick build; the code under test is optimised.
add_compile_options(-O0)

# All that the unit and end-to-end tests need. Each label, such as unit-proto or e2e-daemon, is a
# target too, and so is `unit`.
add_custom_target(host_tests)
add_custom_target(unit)
add_dependencies(host_tests auxreel auxreeld)

# One test program, build/tests/NAME_test, from the .cc files of one folder.
function(auxreel_test folder label)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  if(NOT sources)
    return()
  endif()
  string(MAKE_C_IDENTIFIER "${folder}_test" target)
  add_executable(${target} ${sources})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${target} PRIVATE test_support GTest::gmock_main ${ARGN})
  target_precompile_headers(${target} REUSE_FROM test_support)
  if(NOT TARGET ${label})
    add_custom_target(${label})
    add_dependencies(host_tests ${label})
  endif()
  add_dependencies(${label} ${target})
  if(label MATCHES ^e2e)
    add_dependencies(${target} test_programs)
    add_dependencies(${label} auxreel auxreeld)
  else()
    add_dependencies(unit ${target})
  endif()
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES LABELS ${label} TIMEOUT 300)
endfunction()

# A unit test program for `top` and for each folder in it, linked with the libraries that follow.
function(auxreel_unit_tests top)
  file(GLOB entries RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${top}/*)
  foreach(folder ${top} ${entries})
    auxreel_test(${folder} unit-${top} ${ARGN})
  endforeach()
endfunction()

add_subdirectory(support)
add_subdirectory(oracle)
add_subdirectory(traces)
add_subdirectory(programs)
add_subdirectory(bench)
add_subdirectory(fuzz)

auxreel_unit_tests(base auxreel_base)
auxreel_unit_tests(proto auxreel_proto)
auxreel_unit_tests(kernel-iface auxreel_kernel)
auxreel_unit_tests(decoder auxreel_decoder test_traces ipt)
auxreel_unit_tests(recorder auxreel_recorder)
auxreel_unit_tests(daemon auxreel_daemon)
add_dependencies(daemon_test auxreeld)  # It is the worker too.
target_link_libraries(kernel_iface_emulator_test PRIVATE test_oracle)
add_dependencies(kernel_iface_emulator_test test_programs)

# End-to-end tests run the programs in build/bin: a test program for each folder.
file(GLOB e2e_folders RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS e2e/*)
foreach(folder ${e2e_folders})
  string(REPLACE / - label ${folder})
  auxreel_test(${folder} ${label} test_oracle)
endforeach()

target_link_libraries(e2e_decoder_test PRIVATE test_traces)
add_dependencies(e2e_views_test careful_view libipt_blocks)
target_link_libraries(e2e_manual_test PRIVATE auxreel_cli)

add_subdirectory(vm)
