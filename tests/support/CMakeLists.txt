auxreel_library(test_support PUBLIC auxreel_proto GTest::gmock)
target_precompile_headers(test_support PRIVATE <tests/precompiled/testing.h>)
