# What `cmake --install` and the Debian package hold: the program with its documents and its systemd
# unit, the client library with its CMake package, their libstdc++, and the .proto files.
include(CMakePackageConfigHelpers)

# `sudo cmake --install` would otherwise make this file as root, and cpack could not write it after.
if(NOT EXISTS ${PROJECT_BINARY_DIR}/install_manifest.txt)
  file(TOUCH ${PROJECT_BINARY_DIR}/install_manifest.txt)
endif()

# Installs what `gyre COMMAND` prints.
function(gyre_install_output command path)
  string(CONFIGURE [[
    set(file "${CMAKE_INSTALL_PREFIX}")
    cmake_path(APPEND file "@path@")
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${file}")
    set(file "$ENV{DESTDIR}${file}")
    message(STATUS "Installing: ${file}")
    cmake_path(GET file PARENT_PATH directory)
    file(MAKE_DIRECTORY "${directory}")
    execute_process(COMMAND "$<TARGET_FILE:gyre>" @command@ OUTPUT_FILE "${file}"
                    COMMAND_ERROR_IS_FATAL ANY)
  ]] code @ONLY)
  install(CODE "${code}")
endfunction()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME program)
install(TARGETS gyre)
if(GYRE_RUNTIME_FILES)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR}
             OUTPUT_VARIABLE library_directory)
  # One RPATH serves the installed program and the one in the build directory. To rewrite it when
  # installing, CMake would add an empty entry, which makes the loader search the working directory.
  set_target_properties(gyre PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON
                        INSTALL_RPATH "$ORIGIN/${library_directory}/gyre;$ORIGIN/lib/gyre")
  foreach(component program library)
    install(FILES ${GYRE_RUNTIME_FILES} DESTINATION ${CMAKE_INSTALL_LIBDIR}/gyre
            COMPONENT ${component})
  endforeach()
endif()
gyre_install_output(manual ${CMAKE_INSTALL_MANDIR}/man1/gyre.1)
gyre_install_output(completion ${CMAKE_INSTALL_DATADIR}/bash-completion/completions/gyre)
install(FILES deploy/systemd/gyre.service DESTINATION lib/systemd/system)
install(FILES deploy/systemd/gyre.toml DESTINATION ${CMAKE_INSTALL_DATADIR}/gyre)
install(FILES README.md CHANGELOG.md TYPE DOC)
# An operator may have put credentials beside the samples.
install(DIRECTORY docs deploy TYPE DOC USE_SOURCE_PERMISSIONS
        REGEX "/deploy/debian$|[.](crt|key|token)$" EXCLUDE)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/gyre)
set(headers admin.h batch.h client.h options.h outcome.h transaction.h types.h)
list(TRANSFORM headers PREPEND src/client/)
set_target_properties(gyre_client PROPERTIES EXPORT_NAME client)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
install(TARGETS gyre_client gyre_api gyre_api_proto gyre_format EXPORT gyre
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${headers} src/api/limits.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gyre)
install(DIRECTORY proto/gyre/v1 ${PROJECT_BINARY_DIR}/generated/gyre/v1
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gyre
        FILES_MATCHING PATTERN *.h PATTERN *.proto)
install(EXPORT gyre NAMESPACE gyre:: FILE gyre-targets.cmake DESTINATION ${package_directory})
write_basic_package_version_file(gyre-config-version.cmake COMPATIBILITY SameMinorVersion)
configure_file(cmake/gyre-config.cmake.in gyre-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/gyre-config.cmake ${PROJECT_BINARY_DIR}/gyre-config-version.cmake
        DESTINATION ${package_directory})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Gyre project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Replicated, linearizable key-value store")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The gyre program, its C++ client library and its .proto files.")
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS passwd)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA postinst prerm postrm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/deploy/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
# What gyre-config.cmake looks for.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libabsl-dev, libgrpc++-dev, libprotobuf-dev, \
libxxhash-dev, pkg-config, protobuf-compiler-grpc")
set(CPACK_STRIP_FILES ON)
include(CPack)
