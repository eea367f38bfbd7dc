# Builds against an installed kernvet: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(my_kernels LANGUAGES CXX)

find_package(kernvet REQUIRED)
find_package(GTest REQUIRED)

add_executable(my_test my_test.cpp)
target_link_libraries(my_test PRIVATE kernvet::core kernvet::cpu GTest::gmock GTest::gtest_main)

add_executable(my_property my_property.cpp)
target_link_libraries(my_property PRIVATE kernvet::search GTest::gtest_main)
