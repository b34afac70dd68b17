cmake_minimum_required(VERSION 3.13)
project(lines C)
enable_testing()

foreach(name test_limit test_empty)
  add_executable(${name} ${name}.c lines.c)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
