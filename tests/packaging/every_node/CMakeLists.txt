cmake_minimum_required(VERSION 3.24)
project(every_node LANGUAGES CXX)

find_package(mpsnn REQUIRED)
add_executable(every_node every_node.cpp)
target_link_libraries(every_node PRIVATE mpsnn::mpsnn)
# Users compile the node classes, so they must be free of warnings.
set_target_properties(every_node PROPERTIES NO_SYSTEM_FROM_IMPORTED ON)
target_compile_options(every_node PRIVATE -Wall -Wextra -Werror)
