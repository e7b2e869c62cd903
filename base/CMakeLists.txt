pkg_check_modules(zstd REQUIRED IMPORTED_TARGET GLOBAL libzstd)

auxreel_library(auxreel_base PUBLIC fmt::fmt Threads::Threads PRIVATE PkgConfig::zstd
  APART zstd_stream.cc)
