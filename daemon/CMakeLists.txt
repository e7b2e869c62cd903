find_package(Boost 1.81 REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)

auxreel_library(auxreel_daemon PUBLIC auxreel_recorder Boost::headers
  PRIVATE spdlog::spdlog tomlplusplus::tomlplusplus PkgConfig::systemd PkgConfig::seccomp)

# Large libraries on paths that run once: not worth the time that optimising them takes.
set_source_files_properties(config/parse_toml.cc log.cc
  PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

add_executable(auxreeld main.cc)
target_link_libraries(auxreeld PRIVATE auxreel_daemon)
