# Installs the headers, and a CMake package with one file of targets for each component.

include(CMakePackageConfigHelpers)

set(package_directory "${CMAKE_INSTALL_DATADIR}/cmake/msgla")

install(DIRECTORY include/msgla TYPE INCLUDE)

foreach(target msgla msgla_io msgla_byte_level_bpe msgla_cuda)
  if(TARGET ${target})
    get_target_property(component ${target} EXPORT_NAME)
    install(TARGETS ${target} EXPORT ${target})
    install(EXPORT ${target} NAMESPACE msgla:: FILE ${component}-targets.cmake
            DESTINATION "${package_directory}")
  endif()
endforeach()

write_basic_package_version_file(msgla-config-version.cmake COMPATIBILITY SameMinorVersion
                                 ARCH_INDEPENDENT)
install(FILES cmake/msgla-config.cmake "${PROJECT_BINARY_DIR}/msgla-config-version.cmake"
              cmake/Dependencies.cmake cmake/MsglaAddConfig.cmake cmake/MsglaEmbed.cmake
              cmake/MsglaDispatch.cmake cmake/UnicodeLibraries.cmake
        DESTINATION "${package_directory}")
install(DIRECTORY cmake/config cmake/dispatch cmake/embed DESTINATION "${package_directory}")
# A copy for config/Keys.cmake, which does not know where the headers are installed.
install(FILES include/msgla/io/config_keys.hpp DESTINATION "${package_directory}/config")
install(FILES LICENSE TYPE DOC)
