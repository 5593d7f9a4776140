find_package(doctest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS test_*.cpp)
add_executable(mpsnn_tests main.cpp ${sources})
target_include_directories(mpsnn_tests PRIVATE ${PROJECT_SOURCE_DIR}/cpp ${PROJECT_SOURCE_DIR}/examples/cpp)
target_compile_definitions(mpsnn_tests PRIVATE SAVED_FILES="${PROJECT_SOURCE_DIR}/tests/files")
target_link_libraries(mpsnn_tests PRIVATE mpsnn doctest::doctest Threads::Threads)
# The tests' own code takes far longer to optimize than to run.
target_compile_options(mpsnn_tests PRIVATE -O0)
add_test(NAME mpsnn_tests COMMAND mpsnn_tests)

if(MPSNN_SANITIZE MATCHES "fuzzer")
  add_executable(fuzz_model_file fuzz_model_file.cpp)
  target_include_directories(fuzz_model_file PRIVATE ${PROJECT_SOURCE_DIR}/cpp)
  target_compile_definitions(fuzz_model_file PRIVATE SAVED_FILES="${PROJECT_SOURCE_DIR}/tests/files")
  target_link_libraries(fuzz_model_file PRIVATE mpsnn)
  target_link_options(fuzz_model_file PRIVATE -fsanitize=fuzzer)
endif()
