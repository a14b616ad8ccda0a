# Never installed, so unlike kilnc it may use the shared libLLVM, which links in no time.
find_library(KILN_SHARED_LLVM LLVM PATHS ${KILN_LLVM_PREFIX}/lib NO_DEFAULT_PATH REQUIRED)
add_library(simulator SHARED Cuda.cpp Device.cpp Hip.cpp HostModule.cpp
  Gpu/Amdgcn.cpp Gpu/Barriers.cpp Gpu/Block.cpp Gpu/ChunkLoads.cpp Gpu/Fiber.cpp Gpu/Floats.cpp
  Gpu/Instructions.cpp Gpu/Memory.cpp Gpu/Ptx.cpp Gpu/Threads.cpp Gpu/Tma.cpp Gpu/Wgmma.cpp)
target_include_directories(simulator SYSTEM PRIVATE ${KILN_LLVM_PREFIX}/include)
target_link_libraries(simulator PUBLIC fmt::fmt kiln-image PRIVATE ${KILN_SHARED_LLVM})
target_link_options(simulator PRIVATE LINKER:--no-undefined,-Bsymbolic)
kiln_compile_by_folder(simulator)
# Its models have the names of their counterparts in Ptx.cpp.
set_source_files_properties(Gpu/Amdgcn.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(simulator PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# HIP's name leads to the same functions.
file(CONFIGURE OUTPUT Empty.c CONTENT "")
add_library(simulator-hip SHARED ${CMAKE_CURRENT_BINARY_DIR}/Empty.c)
target_link_libraries(simulator-hip PUBLIC simulator)
target_link_options(simulator-hip PUBLIC LINKER:--no-as-needed)
set_target_properties(simulator-hip PROPERTIES
  OUTPUT_NAME amdhip64 SOVERSION 7 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# libkiln asks for libcuda.so.1 by name, and so is given the one that this program has loaded.
kiln_add_test_program(simulator-tests AttentionTest.cpp BanksTest.cpp ChipsTest.cpp Harness.cpp
  KernelsTest.cpp LockstepTest.cpp SabotageTest.cpp)
target_compile_definitions(simulator-tests PRIVATE KILN_ROOT="${PROJECT_SOURCE_DIR}")
target_link_libraries(simulator-tests PRIVATE Kiln::kiln simulator-hip)
# An RPATH, unlike a RUNPATH, comes before a real driver on LD_LIBRARY_PATH.
target_link_options(simulator-tests PRIVATE LINKER:--disable-new-dtags)
gtest_discover_tests(simulator-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  TEST_PREFIX Simulator. PROPERTIES TIMEOUT 300)
