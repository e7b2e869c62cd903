# All that is installed beside the programs. Nothing goes outside the prefix: the package alone
# puts a config in /etc.
install(FILES auxreel.service auxreel.socket auxreel-push@.service DESTINATION lib/systemd/system)
install(FILES auxreel.sysusers DESTINATION lib/sysusers.d RENAME auxreel.conf)
install(FILES auxreel.toml perfmon.conf trace-kernel.conf DESTINATION share/auxreel)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION share/doc/auxreel)

install(TARGETS auxreel auxreeld RUNTIME DESTINATION bin)
install(CODE [[
  execute_process(COMMAND "$<TARGET_FILE:auxreel>" manual "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/share"
    COMMAND_ERROR_IS_FATAL ANY)
]])

# The client library, for find_package(auxreel).
install(TARGETS auxreel_proto auxreel_base ARCHIVE DESTINATION lib/auxreel)
foreach(header base/bytes.h base/result.h base/unique_fd.h proto/client/batch_stream.h
    proto/client/client.h proto/client/event.h proto/wire/protocol.h proto/wire/value.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${PROJECT_SOURCE_DIR}/${header} DESTINATION include/auxreel/${folder})
endforeach()
install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto/event ${PROJECT_SOURCE_DIR}/proto/record
  DESTINATION include/auxreel/proto FILES_MATCHING PATTERN *.h)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(auxreel-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_SOURCE_DIR}/proto/client/auxreel-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/auxreel-config-version.cmake DESTINATION lib/cmake/auxreel)
