kiln_add_test_program(cache-tests
  CompileLockTest.cpp ImageTest.cpp KeyTest.cpp SourcesTest.cpp StoreTest.cpp)
target_link_libraries(cache-tests PRIVATE kiln-cache)
gtest_discover_tests(cache-tests DISCOVERY_MODE PRE_TEST)
