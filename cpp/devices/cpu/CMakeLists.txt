file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(mpsnn PRIVATE ${sources})
# Unlike the rest of the library, these files run on every call.
set_source_files_properties(${sources} TARGET_DIRECTORY mpsnn PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)

# Compiles the kernels for one instruction set, into a namespace of that name.
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cpp)
function(mpsnn_add_kernels instruction_set)
  set(target mpsnn_kernels_${instruction_set})
  add_library(${target} OBJECT ${kernel_sources})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cpp ${PROJECT_SOURCE_DIR}/cpp/include)
  target_link_libraries(${target} PRIVATE mpsnn_xsimd)
  target_compile_definitions(${target} PRIVATE MPSNN_ISA=${instruction_set})
  # Optimized in every build: a shared inline function that was left out of line could be the copy that the linker
  # keeps, and would then run its wide instructions on any CPU.
  target_compile_options(${target} PRIVATE -O2 -ftree-vectorize -fno-math-errno ${ARGN})
  # GCC 12 reports the deliberately undefined vectors inside its own AVX-512 intrinsics.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized -Wno-psabi -fvect-cost-model=dynamic -funswitch-loops>)
  target_sources(mpsnn PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

set(processor ${CMAKE_SYSTEM_PROCESSOR})
if(CMAKE_OSX_ARCHITECTURES)
  set(processor ${CMAKE_OSX_ARCHITECTURES})
endif()
if(processor MATCHES "^(x86_64|AMD64)$")
  mpsnn_add_kernels(sse2)
  mpsnn_add_kernels(avx2 -march=x86-64-v3)
  mpsnn_add_kernels(avx512 -march=x86-64-v4 -mprefer-vector-width=512)
elseif(processor MATCHES "^(aarch64|arm64)$")
  mpsnn_add_kernels(neon)
else()
  message(FATAL_ERROR "mpsnn builds for one of x86-64 and 64-bit Arm at a time, not for ${processor}")
endif()
