# What the presets `asan` and `tsan` add to a build. Both use clang.
set(AUXREEL_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")
option(AUXREEL_COVERAGE "Record the lines that run, when LLVM_PROFILE_FILE is set" OFF)

if(AUXREEL_SANITIZE)
  # The release build, by gcc, decides what is a warning.
  add_compile_options(-w)
  # Without it, ccache cannot reuse what was built from a precompiled header.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

# Instruments a library and all that links it. Code that runs inside another program goes without.
function(auxreel_instrument target)
  if(AUXREEL_SANITIZE)
    target_compile_options(${target} PUBLIC -fsanitize=${AUXREEL_SANITIZE} -fno-sanitize-recover=all)
    target_link_options(${target} PUBLIC -fsanitize=${AUXREEL_SANITIZE})
    # ASan cannot see an index that leaves a span or a string but stays inside its allocation.
    target_compile_definitions(${target} PUBLIC _GLIBCXX_ASSERTIONS)
    target_precompile_headers(${target} PRIVATE <tests/precompiled/standard.h>)
  endif()
  if(AUXREEL_COVERAGE)
    # One byte a region, kept in the mapped file: threads cannot miscount, and a kill loses nothing.
    target_compile_options(${target} PUBLIC -fprofile-instr-generate=/dev/null -fcoverage-mapping
      "SHELL:-mllvm -enable-single-byte-coverage" "SHELL:-mllvm -runtime-counter-relocation")
    target_link_options(${target} PUBLIC -fprofile-instr-generate)
  endif()
endfunction()
