auxreel_library(test_support PUBLIC auxreel_proto GTest::gmock)
