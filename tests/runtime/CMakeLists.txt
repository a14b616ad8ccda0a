# Through libkiln.so, as a user's program reaches it.
kiln_add_test_program(runtime-tests
  AttentionOptionsTest.cpp AttentionTest.cpp BackwardTest.cpp CachingTest.cpp EnginesTest.cpp
  Fp8Test.cpp KernelTest.cpp ModsTest.cpp PlanForTest.cpp ServingTest.cpp TuningTest.cpp)
target_link_libraries(runtime-tests PRIVATE Kiln::kiln kiln-image)
# It uses the cache's `Kernel`, and the others the public one.
set_source_files_properties(CachingTest.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
gtest_discover_tests(runtime-tests DISCOVERY_MODE PRE_TEST)

# The same, linked to a libcuda.so.1 that only records calls. libkiln then finds that one loaded.
add_library(recording-cuda SHARED RecordingCuda.cpp)
set_target_properties(recording-cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
kiln_add_test_program(runtime-cuda-tests CudaAttentionTest.cpp CudaTest.cpp)
target_link_libraries(runtime-cuda-tests PRIVATE Kiln::kiln kiln-image recording-cuda)
# An RPATH, unlike a RUNPATH, comes before a real driver on LD_LIBRARY_PATH.
target_link_options(runtime-cuda-tests PRIVATE LINKER:--disable-new-dtags)
gtest_discover_tests(runtime-cuda-tests DISCOVERY_MODE PRE_TEST)

kiln_add_test_program(runtime-internal-tests
  CompilerTest.cpp CudaHeaderTest.cpp HipHeaderTest.cpp OverlapTest.cpp PlannerTest.cpp
  ThreadPoolTest.cpp)
# The runtime's own Kernel cannot share a unit with that of kiln.hpp.
set_source_files_properties(PlannerTest.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(runtime-internal-tests PRIVATE kiln-runtime)
gtest_discover_tests(runtime-internal-tests DISCOVERY_MODE PRE_TEST)

# PyTorch's wheels bring cuda.h and HIP's headers along, and so do the toolkits. Without either, its
# test skips.
set(wheels ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages)
file(GLOB wheel_includes ${wheels}/nvidia/*/include ${wheels}/triton/backends/amd/include)
foreach(header cuda.h hip/hip_runtime_api.h)
  unset(folder)
  find_path(folder ${header} PATHS ${wheel_includes} /usr/local/cuda/include /opt/rocm/include NO_CACHE)
  if(folder)
    target_include_directories(runtime-internal-tests SYSTEM PRIVATE ${folder})
  endif()
endforeach()
# HIP's headers serve two makers, and without the second of these they overload their functions.
target_compile_definitions(runtime-internal-tests PRIVATE
  __HIP_PLATFORM_AMD__ __HIP_DISABLE_CPP_FUNCTIONS__)

add_executable(matmul ${PROJECT_SOURCE_DIR}/examples/matmul.c)
target_link_libraries(matmul PRIVATE Kiln::kiln)
add_test(NAME Example.Matmul COMMAND matmul ${PROJECT_SOURCE_DIR}/examples/matmul.tile)
set_tests_properties(Example.Matmul PROPERTIES
  ENVIRONMENT KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)

add_executable(host-time ${PROJECT_SOURCE_DIR}/benchmarks/host.cpp)
target_link_libraries(host-time PRIVATE Kiln::kiln)

add_executable(serve ${PROJECT_SOURCE_DIR}/examples/serve/Main.cpp)
target_link_libraries(serve PRIVATE Kiln::kiln ${CMAKE_DL_LIBS})
