# Builds project/ as an external project. Further arguments are its CMake options.
function(add_consumer_test name source)
  set(options "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}" "-DEigen3_DIR=${Eigen3_DIR}"
              "-Dnlohmann_json_DIR=${nlohmann_json_DIR}" ${ARGN})
  add_test(NAME consumer.${name}
           COMMAND "${CMAKE_COMMAND}" -DSOURCE=${source} "-DMSGLA_BUILD=${PROJECT_BINARY_DIR}"
                   "-DWORK=${CMAKE_CURRENT_BINARY_DIR}/${name} project" "-DOPTIONS=${options}" -P
                   "${CMAKE_CURRENT_SOURCE_DIR}/consumer_test.cmake")
  # The consumer builds for the host, and needs installed dependencies, not fetched ones.
  if(CMAKE_CROSSCOMPILING OR NOT Eigen3_DIR OR NOT nlohmann_json_DIR OR NOT MSGLA_INSTALL)
    set_tests_properties(consumer.${name} PROPERTIES DISABLED ON)
  endif()
endfunction()

add_consumer_test(installed package)
add_consumer_test(fetched git)
add_consumer_test(eigen_alone git -DUSE_IO=OFF -DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON
                  -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON)
if(MSGLA_BUILD_CUDA)
  add_consumer_test(links_with_cuda package -DUSE_IO=OFF -DUSE_CUDA=ON
                    "-DCMAKE_CUDA_COMPILER=${CMAKE_CUDA_COMPILER}")
  set_tests_properties(consumer.links_with_cuda PROPERTIES LABELS gpu)
endif()
