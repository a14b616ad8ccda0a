include(${PROJECT_SOURCE_DIR}/cmake/TableGen.cmake)
kiln_add_tablegen_target(kiln-generated)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources Driver/Main.cpp)

add_library(kiln-compiler STATIC ${sources})
add_dependencies(kiln-compiler kiln-generated)
target_include_directories(kiln-compiler SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
target_precompile_headers(kiln-compiler PRIVATE Precompiled.h)
kiln_compile_by_folder(kiln-compiler)
# A compile spends its time in LLVM, so Kiln's own passes keep their assertions and build quickly.
target_compile_options(kiln-compiler PUBLIC $<$<CONFIG:Release>:-O1> -UNDEBUG)
target_link_libraries(kiln-compiler PUBLIC
  kiln-image kiln-llvm lldCommon lldELF
  MLIRAnalysis MLIRParser MLIRPass MLIRTransforms
  MLIRArithDialect MLIRFuncDialect MLIRMathDialect MLIRNVVMDialect MLIRROCDLDialect MLIRSCFDialect
  MLIRVectorDialect
  MLIRArithTransforms MLIRMathTransforms MLIRSCFTransforms MLIRSCFUtils MLIRVectorTransforms
  MLIRArithToLLVM MLIRControlFlowToLLVM MLIRFuncToLLVM MLIRMathToLLVM MLIRMemRefToLLVM
  MLIRNVVMToLLVM MLIRReconcileUnrealizedCasts MLIRSCFToControlFlow MLIRUBToLLVM MLIRVectorToLLVM
  MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation MLIRNVVMToLLVMIRTranslation
  MLIRROCDLToLLVMIRTranslation)

# A program built on the compiler. It shares the precompiled header, and so must share its flags.
function(kiln_add_compiler_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE kiln-compiler)
  target_precompile_headers(${name} REUSE_FROM kiln-compiler)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
endfunction()

kiln_add_compiler_program(kilnc Driver/Main.cpp)
target_link_libraries(kilnc PRIVATE CLI11::CLI11)
# The cache tells one build of the compiler from another by this note.
target_link_options(kilnc PRIVATE LINKER:--build-id)
install(TARGETS kilnc COMPONENT Runtime)
