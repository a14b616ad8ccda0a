add_executable(kiln-command
  Cache.cpp Compile.cpp Elements.cpp Execution.cpp GradientReference.cpp Info.cpp Main.cpp
  Problem.cpp Reference.cpp Report.cpp Stage.cpp
  Dense/Backward.cpp Dense/Forward.cpp Dense/Run.cpp Dense/Tune.cpp
  Fmha/Case.cpp Fmha/Command.cpp Fmha/Flags.cpp Fmha/Operands.cpp Fmha/Verdict.cpp
  Warm/Command.cpp Warm/Config.cpp Warm/Model.cpp Warm/Variants.cpp)
find_package(Threads REQUIRED)
target_link_libraries(kiln-command PRIVATE
  Kiln::kiln CLI11::CLI11 ${fmt_target} nlohmann_json::nlohmann_json Threads::Threads)
target_precompile_headers(kiln-command PRIVATE ${common_headers})
kiln_compile_by_folder(kiln-command)
set_target_properties(kiln-command PROPERTIES OUTPUT_NAME kiln INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS kiln-command RUNTIME DESTINATION bin COMPONENT Runtime)
