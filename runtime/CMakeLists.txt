include(CMakePackageConfigHelpers)
find_package(Threads REQUIRED)

# Each file of kernels_src/ becomes a pair of its name, without the folder, and its text.
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/kernels_src/*.tile ${PROJECT_SOURCE_DIR}/kernels_src/*.schedules.json)
add_custom_command(OUTPUT EmbeddedKernels.inc
  COMMAND ${CMAKE_COMMAND} "-DFILES=${kernel_files}" -DOUTPUT=EmbeddedKernels.inc
    -P ${CMAKE_CURRENT_SOURCE_DIR}/Images/Embed.cmake
  DEPENDS Images/Embed.cmake ${kernel_files}
  VERBATIM)

# The library's insides, which the tests link too.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
add_library(kiln-runtime OBJECT ${sources} EmbeddedKernels.inc)
target_include_directories(kiln-runtime PUBLIC include PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(kiln-runtime PRIVATE KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln-runtime PUBLIC kiln-cache Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(kiln-runtime PRIVATE ${common_headers})
kiln_compile_by_folder(kiln-runtime)

add_library(kiln SHARED)
add_library(Kiln::kiln ALIAS kiln)
target_link_libraries(kiln PRIVATE kiln-runtime)
target_include_directories(kiln INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
# Never unloaded, since its threads and fork handlers outlive any call.
target_link_options(kiln PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Api/Exports.map,-z,nodelete)
if(NOT KILN_SANITIZE) # A sanitizer's functions come with the program.
  target_link_options(kiln PRIVATE LINKER:--no-undefined)
endif()

# Always lib/ beside bin/, which is how the library finds kilnc.
install(TARGETS kiln EXPORT Kiln LIBRARY DESTINATION lib COMPONENT Runtime)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/kernels_src/ DESTINATION kernels COMPONENT Runtime)
install(DIRECTORY include/ DESTINATION include COMPONENT Development)
install(EXPORT Kiln FILE KilnConfig.cmake NAMESPACE Kiln:: DESTINATION lib/cmake/Kiln
  COMPONENT Development)
write_basic_package_version_file(KilnConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/KilnConfigVersion.cmake DESTINATION lib/cmake/Kiln
  COMPONENT Development)
configure_file(kiln.pc.in kiln.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/kiln.pc DESTINATION lib/pkgconfig COMPONENT Development)
