auxreel_library(auxreel_recorder PUBLIC auxreel_kernel auxreel_decoder)

# A large library on a path that runs once: not worth the time that optimising it takes.
set_source_files_properties(options/parse_arguments.cc
  PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
