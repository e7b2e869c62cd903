# The programs that guest tests record: build/tests/vm/NAME for each programs/NAME.cc.
add_library(vm_traced_round STATIC programs/traced_round.cc)
target_include_directories(vm_traced_round PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(vm_traced_round PUBLIC -O1)
add_custom_target(vm_programs)
file(GLOB programs CONFIGURE_DEPENDS programs/*.cc)
list(FILTER programs EXCLUDE REGEX "/traced_round\\.cc$")
foreach(source ${programs})
  cmake_path(GET source STEM name)
  add_executable(vm_${name} ${source})
  set_target_properties(vm_${name} PROPERTIES OUTPUT_NAME ${name}
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(vm_${name} PRIVATE vm_traced_round)
  add_dependencies(vm_programs vm_${name})
endforeach()

# Each folder with *_test.cc files is a test program, and one boot with systemd as PID 1.
file(GLOB folders RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */*_test.cc)
list(TRANSFORM folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES folders)
foreach(folder ${folders})
  set(target vm_${folder}_test)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${target} ${sources})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${target} PRIVATE test_support GTest::gmock_main auxreel_kernel)
  target_precompile_headers(${target} REUSE_FROM test_support)
  add_dependencies(${target} vm_programs)
  add_test(NAME ${target} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/guest.py --systemd
    --build ${PROJECT_BINARY_DIR} -- $<TARGET_FILE:${target}>)
  # A guest takes one core for minutes, so it starts first and the other tests run beside it.
  set_tests_properties(${target} PROPERTIES LABELS vm COST 1000 TIMEOUT 2400)
endforeach()

# Debian lets only root open perf events, so on the host these may have been skipped.
target_sources(vm_recording_test PRIVATE ../kernel-iface/capture/live_test.cc)
add_test(NAME package COMMAND ${PROJECT_SOURCE_DIR}/systemd/debian/package.sh ${PROJECT_BINARY_DIR})
set_tests_properties(package PROPERTIES LABELS vm COST 1000 FIXTURES_SETUP package)
set_tests_properties(vm_service_test PROPERTIES FIXTURES_REQUIRED package)
