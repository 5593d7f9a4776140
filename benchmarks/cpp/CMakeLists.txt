cmake_minimum_required(VERSION 3.24)
project(mpsnn_benchmark LANGUAGES CXX)

find_package(mpsnn 0.1 REQUIRED)
add_executable(time_file time_file.cpp)
target_link_libraries(time_file PRIVATE mpsnn::mpsnn)
