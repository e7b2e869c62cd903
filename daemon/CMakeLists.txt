find_package(Boost 1.81 REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)

auxreel_library(auxreel_daemon PUBLIC auxreel_recorder Boost::headers
  PRIVATE spdlog::spdlog tomlplusplus::tomlplusplus PkgConfig::systemd PkgConfig::seccomp
  UNOPTIMISED config/parse_toml.cc log.cc)

add_executable(auxreeld main.cc)
target_link_libraries(auxreeld PRIVATE auxreel_daemon)
