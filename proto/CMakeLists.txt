auxreel_library(auxreel_proto PUBLIC auxreel_base PRIVATE iberty)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS AUXREEL_VERSION="${PROJECT_VERSION}")
