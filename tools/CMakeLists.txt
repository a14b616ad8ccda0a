add_executable(kiln-command Main.cpp
  Commands/Cache.cpp Commands/Compile.cpp Commands/Info.cpp Commands/Warm.cpp
  Dense/Backward.cpp Dense/Forward.cpp Dense/Run.cpp Dense/Tune.cpp
  Fmha/Case.cpp Fmha/Command.cpp Fmha/Flags.cpp Fmha/Operands.cpp Fmha/Verdict.cpp
  Harness/Arena.cpp Harness/Execution.cpp Harness/Problem.cpp
  Reference/Forward.cpp Reference/Gradients.cpp
  Support/Elements.cpp Support/Report.cpp)
find_package(Threads REQUIRED)
target_link_libraries(kiln-command PRIVATE
  Kiln::kiln CLI11::CLI11 ${fmt_target} nlohmann_json::nlohmann_json Threads::Threads)
target_precompile_headers(kiln-command PRIVATE ${common_headers})
kiln_compile_by_folder(kiln-command)
set_target_properties(kiln-command PROPERTIES OUTPUT_NAME kiln INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS kiln-command RUNTIME DESTINATION bin COMPONENT Runtime)
