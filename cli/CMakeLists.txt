# Only for its headers: `push` loads it when it runs.
pkg_check_modules(curl REQUIRED libcurl)

auxreel_library(auxreel_cli PUBLIC auxreel_recorder)

add_executable(auxreel main.cc)
target_link_libraries(auxreel PRIVATE auxreel_cli)
