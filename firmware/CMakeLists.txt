cmake_minimum_required(VERSION 3.16)
project(edgebio VERSION 0.1.0 LANGUAGES C)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_library(edgebio src/edgebio.c)
add_library(edgebio::edgebio ALIAS edgebio)
target_include_directories(edgebio PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(edgebio PUBLIC c_std_99)
set_target_properties(edgebio PROPERTIES
    POSITION_INDEPENDENT_CODE ON VERSION ${PROJECT_VERSION} SOVERSION 1)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
    foreach(example reader entrance)
        add_executable(${example} examples/${example}.c)
        target_link_libraries(${example} PRIVATE edgebio::edgebio)
    endforeach()
endif()

# Paths relative to the .pc file, so that `cmake --install --prefix` and sysroots work.
file(RELATIVE_PATH EDGEBIO_PC_INCLUDE
    ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(edgebio.pc.in edgebio.pc @ONLY)

install(TARGETS edgebio EXPORT edgebio)
install(EXPORT edgebio NAMESPACE edgebio:: FILE edgebio-config.cmake
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/edgebio)
write_basic_package_version_file(edgebio-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/edgebio-config-version.cmake
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/edgebio)
install(FILES include/edgebio.h TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/edgebio.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
