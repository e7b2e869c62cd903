pkg_check_modules(zstd REQUIRED IMPORTED_TARGET GLOBAL libzstd)

auxreel_library(auxreel_proto PUBLIC auxreel_base PRIVATE PkgConfig::zstd)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS AUXREEL_VERSION="${PROJECT_VERSION}")
