auxreel_library(auxreel_proto PUBLIC auxreel_base PRIVATE iberty)
target_compile_definitions(auxreel_proto PRIVATE AUXREEL_VERSION="${PROJECT_VERSION}")
