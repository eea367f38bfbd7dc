#!/usr/bin/env bash
# After a build: makes the CPack archive, unpacks it elsewhere, and builds projects against it.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/setup.sh"
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"
quietly cpack --config "$root/build/CPackConfig.cmake" -B archive
mkdir prefix
tar -xzf archive/kernvet-*.tar.gz -C prefix --strip-components 1
prefix/bin/kernvet check swiglu --cases 20 --seed 1
cc -shared -fPIC -Iprefix/include "$root/examples/rmsnorm_plugin.c" -o rmsnorm.so -lm
prefix/bin/kernvet check --backend ./rmsnorm.so --cases 20 --seed 1
quietly cmake -S "$root/examples/outside_project" -B outside -G Ninja -DCMAKE_PREFIX_PATH="$folder/prefix"
quietly cmake --build outside
outside/my_test --gtest_brief=1
RC_PARAMS=seed=1 outside/my_property --gtest_brief=1

quietly cmake -S "$root/testing/install" -B public -G Ninja -DCMAKE_PREFIX_PATH="$folder/prefix"
quietly cmake --build public -j "$(jobs_here)"
public/public_api --gtest_brief=1

# The matcher needs none of the kernels' libraries.
quietly cmake -S "$root/testing/install" -B matcher -G Ninja -DCMAKE_PREFIX_PATH="$folder/prefix" \
  -DMATCHER_ONLY=ON -DCMAKE_DISABLE_FIND_PACKAGE_{hwy,CUDAToolkit,Eigen3}=ON
quietly cmake --build matcher
matcher/matcher_only --gtest_brief=1
