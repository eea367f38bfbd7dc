# The compiler's libraries, in a self-contained build. libstdc++ is linked in, and hidden from the
# copy that PyTorch loads. libgomp is shipped under its usual name, so that a process which also
# has PyTorch loads only one of the two, and has one pool of threads.
set(KERNVET_RUNTIME_FOLDER lib/kernvet)
if(NOT KERNVET_SELF_CONTAINED)
  return()
endif()

add_link_options(-static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
set(CMAKE_INSTALL_RPATH $ORIGIN/../${KERNVET_RUNTIME_FOLDER})
file(REAL_PATH ${OpenMP_gomp_LIBRARY} gomp)
install(PROGRAMS ${gomp} DESTINATION ${KERNVET_RUNTIME_FOLDER} RENAME libgomp.so.1)
install(PROGRAMS ${gomp} DESTINATION kernvet/${KERNVET_RUNTIME_FOLDER} RENAME libgomp.so.1 ${KERNVET_IN_WHEEL})

# GCC's libraries are under the GPL, whose text Eigen has, with an exception.
cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compilers)
find_file(KERNVET_GCC_EXCEPTION RUNTIME.LIBRARY.EXCEPTION HINTS ${compilers}/../share/licenses/gcc REQUIRED)
file(COPY ${KERNVET_GCC_EXCEPTION} ${KERNVET_LICENCES}/eigen/COPYING.GPL DESTINATION ${KERNVET_LICENCES}/gcc)
