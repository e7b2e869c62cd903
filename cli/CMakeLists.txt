auxreel_library(auxreel_cli PUBLIC auxreel_recorder)

add_executable(auxreel main.cc)
target_link_libraries(auxreel PRIVATE auxreel_cli)
