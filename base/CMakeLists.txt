auxreel_library(auxreel_base PUBLIC fmt::fmt Threads::Threads)
