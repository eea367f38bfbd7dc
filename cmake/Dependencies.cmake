# Finds each library. One that is not installed is fetched, at the release below, and built in.
include(${CMAKE_CURRENT_LIST_DIR}/Fetch.cmake)

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)

if(NOT KERNVET_SELF_CONTAINED)
  find_package(benchmark QUIET)
  find_package(CLI11 2 QUIET)
  find_package(Eigen3 QUIET NO_MODULE)
  find_package(fmt 9 QUIET)
  find_package(hwy 1 QUIET)
  find_package(nlohmann_json 3.11 QUIET)
  find_package(rapidcheck QUIET)
  kernvet_find(libzip::zip zip.h zip)
  kernvet_find(utfcpp::utf8 utf8.h)
  kernvet_find(rapidjson::rapidjson rapidjson/reader.h)
  kernvet_find(MbedTLS::digests mbedtls/md.h mbedcrypto)
  kernvet_find(lz4::lz4 lz4.h lz4)
  kernvet_find(zstd::zstd zstd.h zstd)
endif()

kernvet_fetch(benchmark benchmark::benchmark  # 1.7.1
  GITHUB google/benchmark d572f4777349d43653b21d6c2fc63020ab326db2
  SOURCES src/*.cc EXCEPT benchmark_main LICENCE LICENSE)
kernvet_fetch(cli11 CLI11::CLI11  # 2.1.2
  GITHUB CLIUtils/CLI11 70f8072f9dd2292fd0b9f9e5f58e279f60483ed3 LICENCE LICENSE)
kernvet_fetch(eigen Eigen3::Eigen  # 3.4.0
  URL https://gitlab.com/libeigen/eigen/-/archive/3147391d946bb4b6c68edd901f2add6ac1f31f8c/eigen.tar.gz
  INCLUDE . LICENCE COPYING.*)
kernvet_fetch(fmt fmt::fmt  # 9.1.0
  GITHUB fmtlib/fmt a33701196adfad74917046096bf5a2aa0ab0bb50
  SOURCES src/format.cc HEADERS include/fmt LICENCE LICENSE.rst)
kernvet_fetch(highway hwy::hwy  # 1.0.3
  GITHUB google/highway 58746ca5b9f9444a2a3549704602ecc6239f8f41
  INCLUDE . SOURCES hwy/aligned_allocator.cc hwy/per_target.cc hwy/targets.cc LICENCE LICENSE)
kernvet_fetch(json nlohmann_json::nlohmann_json  # 3.11.2
  GITHUB nlohmann/json bc889afb4c5bf1c0d8ee29ef35eaaf4c8bef8a5d
  HEADERS include/nlohmann LICENCE LICENSE.MIT)
kernvet_fetch(lz4 lz4::lz4  # 1.9.4
  GITHUB lz4/lz4 5ff839680134437dbf4678f3d0c7b371d84f4964 INCLUDE lib SOURCES lib/lz4.c LICENCE lib/LICENSE)
kernvet_fetch(mbedtls MbedTLS::digests  # 2.28.3
  GITHUB Mbed-TLS/mbedtls 981743de6fcdbe672e482b6fd724d31d0a0d2476
  SOURCES library/md*.c library/ripemd160.c library/sha*.c library/platform_util.c LICENCE LICENSE)
kernvet_fetch(rapidcheck rapidcheck  # it has no releases
  GITHUB emil-e/rapidcheck a5724ea5b0b00147109b0605c377f1e54c353ba2
  SOURCES src/*.cpp src/*/*.cpp src/*/*/*.cpp
  HEADERS include/ extras/gtest/include/ LICENCE LICENSE.md)
kernvet_fetch(rapidjson rapidjson::rapidjson  # 1.1.0
  GITHUB Tencent/rapidjson f54b0e47a08782a6131cc3d60f94d038fa6e0a51 LICENCE license.txt)
kernvet_fetch(utfcpp utfcpp::utf8  # 3.2.3
  GITHUB nemtrif/utfcpp 79835a5fa57271f07a90ed36123e30ae9741178e INCLUDE source LICENCE LICENSE)
kernvet_fetch(zstd zstd::zstd  # 1.5.4
  GITHUB facebook/zstd 945f27758c0fd67b636103a38dbf050266c6b90a
  INCLUDE lib SOURCES lib/common/*.c lib/decompress/*.c DEFINE ZSTD_DISABLE_ASM LICENCE LICENSE)
if(NOT TARGET libzip::zip)
  kernvet_fetch(zlib ZLIB::ZLIB  # 1.2.13
    GITHUB madler/zlib 04f42ceca40f73e2978b50e93806c2a18c1281fc INCLUDE . SOURCES *.c EXCEPT "/gz[a-z]*.c" LICENCE LICENSE)
  # libzip's own CMake files write its configuration. They insist on a zlib, but never link it here.
  kernvet_fetch(libzip libzip::zip  # 1.7.3
    GITHUB nih-at/libzip 66e496489bdae81bfda8b0088172871d8fda0032
    CONFIGURE -DZLIB_INCLUDE_DIR=${zlib_folder} -DZLIB_LIBRARY=z -DBUILD_SHARED_LIBS=OFF -DENABLE_BZIP2=OFF
              -DENABLE_LZMA=OFF -DENABLE_OPENSSL=OFF -DENABLE_GNUTLS=OFF -DENABLE_MBEDTLS=OFF
    INCLUDE lib configured SOURCES lib/*.c configured/zip_err_str.c LINK ZLIB::ZLIB
    EXCEPT "/zip_[a-z_]*(win32|uwp|crypto|winzip|bzip2|xz)[a-z0-9_]*.c" LICENCE LICENSE)
endif()

if(KERNVET_UNFETCHED)
  message(FATAL_ERROR
    "These libraries are not installed, and could not be downloaded:\n${KERNVET_UNFETCHED}"
    "Install them, or save each archive under that name in one folder, and name the folder in the "
    "environment variable KERNVET_SOURCES.")
endif()
if(KERNVET_FETCHED MATCHES "lz4|mbedtls|zlib|zstd")
  enable_language(C)
endif()
