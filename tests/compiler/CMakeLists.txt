kiln_add_compiler_program(kiln-opt KilnOpt.cpp)
target_link_libraries(kiln-opt PRIVATE MLIROptLib)

# PyTorch's wheels bring NVRTC along, and so does the CUDA toolkit. Without it some tests skip.
file(GLOB nvrtc_libraries CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/nvidia/*/lib/libnvrtc.so.*
  /usr/local/cuda/lib*/libnvrtc.so.*)
list(POP_BACK nvrtc_libraries nvrtc)

# One test runs alone as `lit -v build/tests/compiler/Dialect/invalid.mlir`.
configure_file(lit.site.cfg.in lit.site.cfg @ONLY)
add_test(NAME lit COMMAND ${KILN_LIT} -sv --show-unsupported ${CMAKE_CURRENT_BINARY_DIR})

file(GLOB_RECURSE unit_tests CONFIGURE_DEPENDS *.cpp)
list(FILTER unit_tests EXCLUDE REGEX "KilnOpt.cpp$")
kiln_add_compiler_program(compiler-tests ${unit_tests})
target_link_libraries(compiler-tests PRIVATE GTest::gtest_main)
kiln_compile_by_folder(compiler-tests)
set_source_files_properties(Codegen/PtxTest.cpp PROPERTIES COMPILE_DEFINITIONS KILN_NVRTC="${nvrtc}")
gtest_discover_tests(compiler-tests DISCOVERY_MODE PRE_TEST)
