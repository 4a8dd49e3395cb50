cmake_minimum_required(VERSION 3.21)
project(saxpy LANGUAGES C)

# The backend is the one whose compiler the environment names, unless -DSAXPY_LANGUAGE says otherwise.
if(NOT SAXPY_LANGUAGE)
  if(DEFINED ENV{CUDACXX})
    set(SAXPY_LANGUAGE CUDA)
  elseif(DEFINED ENV{HIPCXX})
    set(SAXPY_LANGUAGE HIP)
  else()
    set(SAXPY_LANGUAGE CXX)
  endif()
endif()
enable_language(${SAXPY_LANGUAGE})

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
Python_add_library(_saxpy MODULE WITH_SOABI src/module.c src/saxpy.cpp)
set_source_files_properties(src/saxpy.cpp PROPERTIES LANGUAGE ${SAXPY_LANGUAGE})
install(TARGETS _saxpy DESTINATION saxpy)
