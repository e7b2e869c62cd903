# Tools of the benchmarks: NAME.cc becomes build/tests/bench/NAME.
add_custom_target(bench_tools)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${name} PRIVATE -O2)
  target_link_libraries(${name} PRIVATE test_oracle)
  add_dependencies(bench_tools ${name})
endforeach()
target_link_libraries(encoder_rate PRIVATE auxreel_decoder)
target_link_libraries(careful_view PRIVATE auxreel_recorder)
