# cmake -S examples/cpp -B build/examples -Dmpsnn_DIR="$(python -m mpsnn --cmake-dir)"
# cmake --build build/examples
cmake_minimum_required(VERSION 3.24)
project(mpsnn_examples LANGUAGES CXX)

find_package(mpsnn 0.1 REQUIRED)

foreach(example custom_padding run_file)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE mpsnn::mpsnn)
endforeach()
