// Kernel launches, and the device properties that choose their configuration.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "msgla/backend/cuda/runtime/dependent_launch.cuh"
#include "msgla/backend/cuda/runtime/driver.cuh"

namespace msgla::inline MSGLA_ABI::detail::gpu {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool built_with_wgmma = true;
#else
inline constexpr bool built_with_wgmma = false;
#endif

/// Its launch bound tells the host which build of the kernels this GPU runs.
template <int ThreadCount = 32>
__global__ void __launch_bounds__(built_with_wgmma ? 2 * ThreadCount : ThreadCount) probe_kernel() {
}

/// A stream, and the properties of its device.
struct LaunchContext {
  cudaStream_t stream = nullptr;
  int device = 0;
  int sm_count = 0;      // that `stream` may use
  int shared_bytes = 0;  // the maximum for one CTA
  bool has_wgmma = false;

  static LaunchContext create_on_current_device(cudaStream_t stream) {
    LaunchContext context;
    check(cudaGetDevice(&context.device), "finding the current device");
    const auto get_attribute = [&](cudaDeviceAttr attribute) {
      int value = 0;
      check(cudaDeviceGetAttribute(&value, attribute, context.device), "querying the device");
      return value;
    };
    if (const int major = get_attribute(cudaDevAttrComputeCapabilityMajor); major < 8) {
      fail("msgla needs compute capability 8.0 or later, but GPU ", context.device, " has ", major,
           ".", get_attribute(cudaDevAttrComputeCapabilityMinor));
    }
    context.shared_bytes = get_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    cudaFuncAttributes probe{};
    check(cudaFuncGetAttributes(&probe, probe_kernel<>), "loading a kernel");
    context.has_wgmma = probe.maxThreadsPerBlock > 32;
    context.set_stream(stream);
    return context;
  }

  void set_stream(cudaStream_t new_stream) {
    sm_count = get_sm_count(new_stream, device);
    stream = new_stream;
  }
};

/// A copy gets a new resource, so that it can run concurrently with the original.
template <class Resource>
struct Unshared : Resource {
  Unshared() = default;
  Unshared(const Unshared& /*other*/) : Resource() {}
  Unshared(Unshared&&) noexcept = default;
  Unshared& operator=(const Unshared& other) { return *this = Unshared(other); }
  Unshared& operator=(Unshared&&) noexcept = default;
  ~Unshared() = default;
};

struct LaunchConfig {
  dim3 grid;
  int thread_count;  // per CTA
  std::size_t shared_bytes = 0;
  unsigned cluster_size = 1;
  bool is_cooperative = false;  // if so, it starts only after the preceding kernel has completed
};

/// A LaunchConfig of `Kernel` in the runtime's form.
template <auto Kernel>
class NativeLaunchConfig {
 public:
  NativeLaunchConfig(const LaunchContext& context, LaunchConfig config)
      : config_{config.grid,         dim3(config.thread_count),
                config.shared_bytes, context.stream,
                attributes_,         0} {
    static thread_local int configured_device = -1;
    static thread_local bool has_dependency_sync = false;  // false if compiled for before sm_90
    if (configured_device != context.device) {
      cudaFuncAttributes kernel{};
      check(cudaFuncGetAttributes(&kernel, Kernel), "loading a kernel");
      check(cudaFuncSetAttribute(Kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 context.shared_bytes - static_cast<int>(kernel.sharedSizeBytes)),
            "loading a kernel");
      has_dependency_sync = kernel.ptxVersion >= 90;
      configured_device = context.device;
    }
    if (config.cluster_size > 1) {
      add_attribute(cudaLaunchAttributeClusterDimension).clusterDim = {config.cluster_size, 1, 1};
    }
    if (config.is_cooperative) {
      add_attribute(cudaLaunchAttributeCooperative).cooperative = 1;
    } else if (has_dependency_sync) {
      add_attribute(cudaLaunchAttributeProgrammaticStreamSerialization)
          .programmaticStreamSerializationAllowed = 1;
    }
  }

  NativeLaunchConfig(const NativeLaunchConfig&) = delete;
  NativeLaunchConfig& operator=(const NativeLaunchConfig&) = delete;
  ~NativeLaunchConfig() = default;

  [[nodiscard]] const cudaLaunchConfig_t* get() const { return &config_; }

 private:
  cudaLaunchAttributeValue& add_attribute(cudaLaunchAttributeID id) {
    attributes_[config_.numAttrs].id = id;
    return attributes_[config_.numAttrs++].val;
  }

  cudaLaunchAttribute attributes_[2] = {};
  cudaLaunchConfig_t config_;
};

/// How many clusters of `config` can run at once on the stream's SMs; it may be 0.
template <auto Kernel>
int get_max_cluster_count(const LaunchContext& context, LaunchConfig config) {
  int count = 0;
  check(cudaOccupancyMaxActiveClusters(&count, Kernel,
                                       NativeLaunchConfig<Kernel>(context, config).get()),
        "querying a kernel's occupancy");
  return count;
}

template <auto Kernel, class... Arguments>
[[nodiscard]] cudaError_t try_launch(const LaunchContext& context, LaunchConfig config,
                                     const Arguments&... arguments) {
  return cudaLaunchKernelEx(NativeLaunchConfig<Kernel>(context, config).get(), Kernel,
                            arguments...);
}

template <auto Kernel, class... Arguments>
void launch(const LaunchContext& context, LaunchConfig config, const Arguments&... arguments) {
  check(try_launch<Kernel>(context, config, arguments...), "launching a kernel");
}

}  // namespace msgla::inline MSGLA_ABI::detail::gpu
