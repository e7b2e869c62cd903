auxreel_library(auxreel_proto PUBLIC auxreel_base PRIVATE iberty
  APART client/batch_stream.cc client/stream_names.cc)
target_compile_definitions(auxreel_proto PRIVATE AUXREEL_VERSION="${PROJECT_VERSION}")
