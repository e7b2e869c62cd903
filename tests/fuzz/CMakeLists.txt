# NAME_fuzzer.cc becomes build-asan/tests/fuzz/NAME. Other builds can only compile them, for lint.
if(NOT AUXREEL_SANITIZE MATCHES fuzzer)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(fuzz_sources PRIVATE test_support)
  return()
endif()

add_library(fuzz_support STATIC EXCLUDE_FROM_ALL
  fuzzer.cc ../decoder/program/fixture.cc ../proto/perfdata/recordings.cc)
target_link_libraries(fuzz_support PUBLIC test_traces)
target_precompile_headers(fuzz_support REUSE_FROM test_support)

file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *_fuzzer.cc)
foreach(source ${sources})
  string(REPLACE _fuzzer.cc "" name ${source})
  add_executable(${name}_fuzzer EXCLUDE_FROM_ALL ${source})
  set_target_properties(${name}_fuzzer PROPERTIES OUTPUT_NAME ${name}
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name}_fuzzer PRIVATE fuzz_support)
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  target_precompile_headers(${name}_fuzzer REUSE_FROM test_support)
endforeach()
target_link_libraries(requests_fuzzer PRIVATE auxreel_daemon)
target_link_libraries(syntax_fuzzer PRIVATE auxreel_daemon)
