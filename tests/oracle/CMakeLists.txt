# What our decoder is held against: libipt, and the emulator's true path.
auxreel_library(test_oracle PUBLIC auxreel_proto ipt)
target_compile_options(test_oracle PRIVATE -O2)
