# Written by kernel-builder. Its targets have kernel-builder build for the installed torch:
#   all            into variants/ of the build folder
#   local_install  into build/ of this folder, ready for `kernel-builder upload`
#   install        copies variants/ to the prefix
cmake_minimum_required(VERSION 3.25)
project(kernel LANGUAGES NONE)

set(KERNEL_BACKEND "" CACHE STRING "cpu, cuda, rocm or xpu. Default: GPU_LANG, or the installed torch's")
set(KERNEL_ARCHS "" CACHE STRING "Build for these GPUs alone, as a trial")
set(KERNEL_SYSTEM "" CACHE STRING "The system to build for, such as aarch64-windows")

file(READ "${CMAKE_CURRENT_SOURCE_DIR}/cmake/kernel-builder.json" settings)
string(JSON builder GET "${settings}" builder)
if(NOT EXISTS "${builder}")
  find_program(KERNEL_BUILDER kernel-builder REQUIRED)
  set(builder "${KERNEL_BUILDER}")
endif()

string(REPLACE ";" "," KERNEL_ARCHS "${KERNEL_ARCHS}")
if(NOT KERNEL_BACKEND)
  set(KERNEL_BACKEND "${GPU_LANG}")
endif()
set(command "${builder}" build-pyproject "--config=$<CONFIG>")
foreach(option IN ITEMS BACKEND ARCHS SYSTEM)
  if(KERNEL_${option})
    string(TOLOWER "${option}" name)
    list(APPEND command "--${name}=${KERNEL_${option}}")
  endif()
endforeach()
if(Python3_EXECUTABLE)
  list(PREPEND command "${CMAKE_COMMAND}" -E env "KERNEL_BUILDER_PYTHON=${Python3_EXECUTABLE}")
endif()

add_custom_target(kernel ALL USES_TERMINAL VERBATIM
  COMMAND ${command} "${CMAKE_CURRENT_SOURCE_DIR}" --out variants)
add_custom_target(local_install USES_TERMINAL VERBATIM
  COMMAND ${command} "${CMAKE_CURRENT_SOURCE_DIR}")
install(DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/variants/" DESTINATION . OPTIONAL PATTERN .lock EXCLUDE)
