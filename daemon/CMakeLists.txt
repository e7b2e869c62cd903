auxreel_library(auxreel_daemon PUBLIC auxreel_kernel auxreel_decoder)

# Large libraries on paths that run once: not worth the time that optimising them takes.
set_source_files_properties(options/parse_arguments.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(auxreeld main.cc)
target_link_libraries(auxreeld PRIVATE auxreel_daemon)
