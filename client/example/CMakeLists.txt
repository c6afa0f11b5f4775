# A project of its own, to copy. It takes the installed SDK, or with -DFUSELINE_GIT=URL builds it.
cmake_minimum_required(VERSION 3.28)
project(Example LANGUAGES C CXX)

if(FUSELINE_GIT)
  include(FetchContent)
  FetchContent_Declare(Fuseline GIT_REPOSITORY ${FUSELINE_GIT} GIT_TAG HEAD)
  FetchContent_MakeAvailable(Fuseline)
else()
  find_package(Fuseline 0.1 REQUIRED)
endif()

add_executable(example main.cc)
target_link_libraries(example PRIVATE Fuseline::client)
