# find_package(auxreel) gives the client library as auxreel::client, and with what BatchStream
# needs as auxreel::batch_client.
include(CMakeFindDependencyMacro)
find_dependency(fmt)

if(NOT TARGET auxreel::client)
  get_filename_component(auxreel_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
  get_filename_component(auxreel_prefix "${auxreel_prefix}/../../.." ABSOLUTE)
  add_library(auxreel::client STATIC IMPORTED)
  set_target_properties(auxreel::client PROPERTIES
    IMPORTED_LOCATION "${auxreel_prefix}/lib/auxreel/libauxreel_proto.a"
    INTERFACE_INCLUDE_DIRECTORIES "${auxreel_prefix}/include/auxreel"
    INTERFACE_COMPILE_FEATURES cxx_std_20
    INTERFACE_LINK_LIBRARIES "${auxreel_prefix}/lib/auxreel/libauxreel_base.a;fmt::fmt")
  add_library(auxreel::batch_client INTERFACE IMPORTED)
  set_target_properties(auxreel::batch_client PROPERTIES
    INTERFACE_LINK_LIBRARIES "auxreel::client;iberty;zstd")
endif()
