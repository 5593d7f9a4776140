add_library(mpsnn SHARED)
add_library(mpsnn::mpsnn ALIAS mpsnn)
target_compile_features(mpsnn PUBLIC cxx_std_20)
target_include_directories(mpsnn PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> PRIVATE .)
target_link_libraries(mpsnn PRIVATE Threads::Threads mpsnn_json)

# The kernels set their own flags. Everything else runs once for each compiled shape, so -O1 costs a run nothing
# and halves the build.
set(MPSNN_LIGHT_OPTIMIZATION $<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O1>)
target_compile_options(mpsnn PRIVATE ${MPSNN_LIGHT_OPTIMIZATION})

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp ops/*.cpp passes/*.cpp graph/*.cpp filters/*.cpp training/*.cpp io/*.cpp
     devices/*.cpp)
target_sources(mpsnn PRIVATE ${sources})

add_subdirectory(devices/cpu)
add_subdirectory(devices/mps)
if(MPSNN_CUDA)
  add_subdirectory(devices/cuda)
endif()
if(MPSNN_PYTHON)
  add_subdirectory(bindings)
endif()
