# NVRTC compiles the kernels at run time, and NVIDIA's libraries are loaded then too. So building takes only their
# headers, from the PyPI packages or from an installed toolkit.

list(APPEND CMAKE_INCLUDE_PATH $ENV{CUDA_HOME}/include /usr/local/cuda/include)
mpsnn_find_headers(mpsnn_cuda_driver cuda.h nvidia.cu13 include)
mpsnn_find_headers(mpsnn_cuda_crt crt/host_defines.h nvidia.cu13 include)
mpsnn_find_headers(mpsnn_cccl nv/target nvidia.cu13 include)
mpsnn_find_headers(mpsnn_nvrtc nvrtc.h nvidia.cu13 include)
mpsnn_find_headers(mpsnn_cublas cublasLt.h nvidia.cu13 include)
mpsnn_find_headers(mpsnn_cudnn cudnn.h nvidia.cudnn include)

file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/cpp kernels/*.cuh)
list(APPEND headers core/integers.h ops/formulas.h ops/function.h ops/window.h)
list(TRANSFORM headers PREPEND ${PROJECT_SOURCE_DIR}/cpp/ OUTPUT_VARIABLE header_paths)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.inc)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} "-Dheaders=${headers}" -Doutput=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${header_paths} embed.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/cpp
  VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(mpsnn_cuda OBJECT ${sources} ${embedded})
target_include_directories(mpsnn_cuda PRIVATE ../.. ../../include ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(mpsnn_cuda PRIVATE ${MPSNN_LIGHT_OPTIMIZATION})
target_link_libraries(mpsnn_cuda PRIVATE mpsnn_cuda_driver mpsnn_cuda_crt mpsnn_cccl mpsnn_nvrtc mpsnn_cublas mpsnn_cudnn)

target_sources(mpsnn PRIVATE $<TARGET_OBJECTS:mpsnn_cuda>)
target_link_libraries(mpsnn PRIVATE ${CMAKE_DL_LIBS})
set_property(SOURCE ../device.cpp TARGET_DIRECTORY mpsnn APPEND PROPERTY COMPILE_DEFINITIONS MPSNN_WITH_CUDA)
target_compile_definitions(mpsnn INTERFACE $<BUILD_INTERFACE:MPSNN_WITH_CUDA>)
# From site-packages/mpsnn/lib to where pip puts NVIDIA's libraries.
set_property(TARGET mpsnn APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../nvidia/cu13/lib $ORIGIN/../../nvidia/cudnn/lib)
