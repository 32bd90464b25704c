// Linked with --wrap=cudaDeviceGetAttribute, this lowers the shared memory per thread block that
// the backend sees to MSGLA_TEST_SHARED_BYTES. The backend then sets that limit on each kernel.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <string>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" cudaError_t __real_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute,
                                                     int device);

extern "C" cudaError_t __wrap_cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute,
                                                     int device) {
  const cudaError_t status = __real_cudaDeviceGetAttribute(value, attribute, device);
  const char* limit = std::getenv("MSGLA_TEST_SHARED_BYTES");  // NOLINT(concurrency-mt-unsafe)
  if (status == cudaSuccess && limit != nullptr &&
      attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin) {
    *value = std::min(*value, std::stoi(limit));
  }
  return status;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
