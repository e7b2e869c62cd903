find_package(ZLIB REQUIRED)
pkg_check_modules(elfutils REQUIRED IMPORTED_TARGET GLOBAL libelf)
pkg_check_modules(lzma REQUIRED IMPORTED_TARGET GLOBAL liblzma)
pkg_check_modules(traceevent REQUIRED IMPORTED_TARGET GLOBAL libtraceevent)

auxreel_library(auxreel_decoder
  PUBLIC auxreel_proto
  PRIVATE Zydis iberty ZLIB::ZLIB PkgConfig::elfutils PkgConfig::lzma PkgConfig::traceevent)
