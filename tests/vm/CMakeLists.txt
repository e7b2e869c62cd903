# The guest's PT hardware, which runs inside QEMU.
file(GLOB sources CONFIGURE_DEPENDS virtual_pt/*.cc)
add_library(virtual_pt MODULE ${sources} ${PROJECT_SOURCE_DIR}/base/check.cc)
target_include_directories(virtual_pt PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(virtual_pt PRIVATE -O2)
target_link_libraries(virtual_pt PRIVATE ipt)
set_target_properties(virtual_pt PROPERTIES PREFIX "" OUTPUT_NAME virtual-pt
  CXX_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# The programs that guest tests record: build/tests/vm/NAME for each programs/NAME.cc. They are not
# position-independent, so that tests know their addresses.
add_custom_target(vm_programs)
file(GLOB programs CONFIGURE_DEPENDS programs/*.cc)
foreach(source ${programs})
  cmake_path(GET source STEM name)
  add_executable(vm_${name} ${source})
  set_target_properties(vm_${name} PROPERTIES OUTPUT_NAME ${name}
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(vm_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(vm_${name} PRIVATE -O1 -fno-exceptions)
  target_link_options(vm_${name} PRIVATE -no-pie -Wl,--as-needed)
  add_dependencies(vm_programs vm_${name})
endforeach()

# All that guest.py needs.
add_custom_target(guest)
add_dependencies(guest virtual_pt vm_programs auxreel auxreeld)

# Optimised, because it goes through millions of branches on an emulated CPU.
file(GLOB sources CONFIGURE_DEPENDS support/*.cc)
add_library(vm_support STATIC ${sources})
target_compile_options(vm_support PRIVATE -O2)
target_link_libraries(vm_support PUBLIC test_support)

# The test program of a folder, and its one boot. The further arguments are guest.py's.
function(guest_test folder)
  set(target vm_${folder}_test)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${target} ${sources})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(${target} PRIVATE vm_support GTest::gmock_main auxreel_kernel)
  target_precompile_headers(${target} REUSE_FROM test_support)
  add_dependencies(${target} guest)
  add_test(NAME ${target} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/guest.py ${ARGN}
    --build ${PROJECT_BINARY_DIR} -- $<TARGET_FILE:${target}>)
  # A guest takes one core for minutes, so it starts first and the other tests run beside it.
  set_tests_properties(${target} PROPERTIES LABELS vm COST 1000 TIMEOUT 2400)
endfunction()

guest_test(recording --systemd)
guest_test(kernel --cpus 4 --mitigations)
guest_test(flight --systemd)
guest_test(service --systemd)

# Debian lets only root open perf events, so on the host these may have been skipped.
target_sources(vm_recording_test PRIVATE ../kernel-iface/capture/live_test.cc)

# It looks into the code that a capture carries.
target_link_libraries(vm_kernel_test PRIVATE auxreel_decoder)

# These run on two CPUs and on four.
target_sources(vm_kernel_test PRIVATE recording/exact_path_test.cc)

add_test(NAME package COMMAND ${PROJECT_SOURCE_DIR}/systemd/debian/package.sh ${PROJECT_BINARY_DIR})
set_tests_properties(package PROPERTIES LABELS vm COST 1000 FIXTURES_SETUP package)
set_tests_properties(vm_service_test PROPERTIES FIXTURES_REQUIRED package)
