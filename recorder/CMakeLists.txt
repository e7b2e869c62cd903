auxreel_library(auxreel_recorder PUBLIC auxreel_kernel auxreel_decoder
  UNOPTIMISED options/parse_arguments.cc)
