find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
  ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/kiln)

nanobind_add_module(kiln-python STABLE_ABI NB_SUPPRESS_WARNINGS
  Attention.cpp Call.cpp Fp8.cpp Kernels.cpp Native.cpp Request.cpp Serving.cpp Tensors.cpp
  Warm.cpp)
target_link_libraries(kiln-python PRIVATE Kiln::kiln ${fmt_target})
kiln_compile_by_folder(kiln-python)
# One file name whatever the ABI: pip may build in this tree too, and must leave no stale twin.
set_target_properties(kiln-python PROPERTIES
  OUTPUT_NAME _native SUFFIX .so LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/lib)
add_dependencies(kiln-python kiln-command)
if(KILN_COMPILER)
  add_dependencies(kiln-python kilnc)
endif()
install(TARGETS kiln-python LIBRARY DESTINATION . COMPONENT Python)
if(SKBUILD)
  install(FILES kiln_compat.pth DESTINATION ${SKBUILD_PLATLIB_DIR} COMPONENT Python)
endif()
file(GLOB nanobind_terms ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
kiln_install_notice(nanobind "${nanobind_terms}")
# The hash map within nanobind has its terms only at the head of its source.
kiln_install_notice(robin-map ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_growth_policy.h)

# The build tree holds the same package as the wheel, made of links: PYTHONPATH=build/python.
file(GLOB sources CONFIGURE_DEPENDS kiln/*)
list(FILTER sources EXCLUDE REGEX __pycache__)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources CMAKE_RUNTIME_OUTPUT_DIRECTORY CMAKE_LIBRARY_OUTPUT_DIRECTORY)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
