cmake_minimum_required(VERSION 3.18)
project(kerbsight_kernels LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Threads REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

# One extension module, installed as kerbsight_runtime.<name>.
function(kerbsight_module name)
  nanobind_add_module(${name} NOMINSIZE ${ARGN})
  target_compile_options(${name} PRIVATE -Wall -Wextra)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  install(TARGETS ${name} LIBRARY DESTINATION kerbsight_runtime COMPONENT ${name})
endfunction()

# Each folder with a CMakeLists.txt is one module.
file(GLOB modules CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(module ${modules})
  get_filename_component(folder ${module} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
