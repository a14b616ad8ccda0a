# One test runs alone as `lit -v build/tests/tools/run.test`.
configure_file(lit.site.cfg.in lit.site.cfg @ONLY)
add_test(NAME command COMMAND ${KILN_LIT} -sv ${CMAKE_CURRENT_BINARY_DIR})
