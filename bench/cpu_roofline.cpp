// Measures this CPU's bandwidth and peak arithmetic rates, behind a C interface for compare.py.
#include <Eigen/Core>
#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "msgla/core/memory.hpp"
#include "msgla/threads.hpp"

#ifdef __AVX2__
#include <immintrin.h>
#elif defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
#endif

namespace {

using msgla::ThreadPool;

// add_dot(acc, a, b) is the fastest sequence that adds four byte products to each 32-bit lane.
#ifdef __AVX512BW__
using Integers = __m512i;
Integers add_dot(Integers acc, Integers a, Integers b) {
#ifdef __AVX512VNNI__
  return _mm512_dpbusd_epi32(acc, a, b);
#else
  return acc + _mm512_madd_epi16(_mm512_maddubs_epi16(a, b), _mm512_set1_epi16(1));
#endif
}
#elif defined(__AVX2__)
using Integers = __m256i;
Integers add_dot(Integers acc, Integers a, Integers b) {
#ifdef __AVXVNNI__
  return _mm256_dpbusd_avx_epi32(acc, a, b);
#else
  return acc + _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1));
#endif
}
#elif defined(__ARM_FEATURE_DOTPROD)
using Integers = int32x4_t;
Integers add_dot(Integers acc, Integers a, Integers b) {
  return vdotq_s32(acc, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(b));
}
#else
using Integers [[gnu::vector_size(16)]] = std::int16_t;  // two multiplies of widened bytes
Integers add_dot(Integers acc, Integers a, Integers b) { return acc + a * b + a * a; }
#endif

using Floats [[gnu::vector_size(sizeof(Integers))]] = float;
constexpr int lane_count = sizeof(Floats) / sizeof(float);

/// Makes the compiler hold `value` in a vector register, and assume that it has changed.
template <class V>
void clobber(V& value) {
#ifdef __x86_64__
  asm volatile("" : "+v"(value));
#else
  asm volatile("" : "+w"(value));
#endif
}

/// The best rate of all threads together, each running task(thread_index) of `work_per_thread`.
template <class Task>
double measure_rate(ThreadPool& pool, double work_per_thread, const Task& task) {
  using Clock = std::chrono::steady_clock;
  double best_rate = 0;
  for (int round = 0; round < 20; ++round) {
    const auto start = Clock::now();
    pool.run(pool.size(), msgla::TaskRef(&task));
    const std::chrono::duration<double> time = Clock::now() - start;
    best_rate = std::max(best_rate, work_per_thread * pool.size() / time.count());
  }
  return best_rate;
}

/// Operations per second of acc = multiply_add(acc, a, b), on enough accumulators to hide latency.
template <class V>
double measure_peak(ThreadPool& pool, int products_per_lane, auto multiply_add) {
  constexpr int accumulator_count = 12;
  constexpr int iteration_count = 4'000'000;
  const double work = 2.0 * products_per_lane * lane_count * accumulator_count * iteration_count;
  return measure_rate(pool, work, [&](int /*thread_index*/) {
    V accumulators[accumulator_count]{};
    V a{};
    V b{};
    clobber(b);
    for (int i = 0; i < iteration_count; ++i) {
#pragma GCC unroll 12
      for (V& acc : accumulators) {
        clobber(a);  // so that the multiplication is not hoisted
        acc = multiply_add(acc, a, b);
      }
    }
#pragma GCC unroll 12
    for (V& acc : accumulators) clobber(acc);
  });
}

/// Each thread reads four ranges at once, as one hardware prefetch stream may not saturate memory.
double measure_read_bandwidth(ThreadPool& pool) {
  constexpr int range_count = 4;
  const std::size_t range_size =
      (std::size_t{1} << 29U) / sizeof(Floats) / range_count / pool.size();
  const msgla::Buffer<float, msgla::HostMemory> values(range_size * range_count * lane_count *
                                                       pool.size());
  const auto bytes_per_thread = static_cast<double>(range_size * range_count * sizeof(Floats));
  return measure_rate(pool, bytes_per_thread, [&](int thread_index) {
    const auto* vectors =
        reinterpret_cast<const Floats*>(values.data()) + range_size * range_count * thread_index;
    Floats sum{};
    for (std::size_t i = 0; i < range_size; ++i) {
      for (int range = 0; range < range_count; ++range) sum += vectors[range * range_size + i];
    }
    clobber(sum);
  });
}

double measure_sgemm(ThreadPool& pool) {
  constexpr int size = 1152;
  const Eigen::MatrixXf input = Eigen::MatrixXf::Random(size, size);
  std::vector outputs(pool.size(), input);
  return measure_rate(pool, 2.0 * size * size * size,
                      [&](int thread_index) { outputs[thread_index].noalias() = input * input; });
}

}  // namespace

/// Per second: bytes read, fp32 operations, int8 operations, and the operations of Eigen's sgemm.
extern "C" void measure_cpu_roofline(int thread_count, double* rates) {
  ThreadPool pool{thread_count};
  rates[0] = measure_read_bandwidth(pool);
  rates[1] = measure_peak<Floats>(pool, 1, [](auto acc, auto a, auto b) { return acc + a * b; });
  rates[2] = measure_peak<Integers>(pool, 4, [](auto... operands) { return add_dot(operands...); });
  rates[3] = measure_sgemm(pool);
}
