// The GEMM and GEMV of every format, and the elementwise functions, on a board's instruction set.
#include <algorithm>
#include <array>
#include <board.hpp>
#include <cmath>
#include <cstdint>
#include <limits>
#include <msgla/backend/cpu/gemm/gemv.hpp>
#include <msgla/msgla.hpp>

#include "test_support.hpp"

namespace {

namespace cpu = msgla::detail::cpu;
using msgla::WeightFormat;

constexpr int max_size = 141;
constexpr float quiet_nan = std::numeric_limits<float>::quiet_NaN();

std::array<float, 7000> values;
std::array<cpu::Word, 8000> words;
std::array<float, max_size> x;

/// In [-127, 127].
float generate_level() {
  static std::uint32_t seed = 0;
  seed = seed * 1664525 + 1013904223;
  return static_cast<float>((seed >> 8U) % 255) - 127;
}

/// Packs random weights, and fills x with integers that quantization preserves.
template <class Matrix>
Matrix make_operands(int output_count, int input_count) {
  std::ranges::generate(values, generate_level);
  std::ranges::generate(x, generate_level);
  for (int k = 0; k < max_size; k += 32) x[k] = -127;
  std::fill(x.begin() + input_count, x.end(), quiet_nan);
  words.fill(0);
  Matrix::pack({values.data(), output_count, input_count}, words.data());
  const Matrix weight{words.data(), output_count, input_count};
  if constexpr (Matrix::is_integer) {  // a matrix of few outputs has input scales
    for (int k = 0; k < input_count; ++k) x[k] /= weight.get_input_scales()[k];
  }
  return weight;
}

template <WeightFormat F>
[[gnu::noinline]] std::array<float, max_size> multiply(cpu::PackedMatrix<F> weight) {
  alignas(64) static std::array<std::byte, cpu::PackedMatrix<F>::get_scratch_bytes(1, max_size)>
      scratch;
  scratch.fill(std::byte{0x55});
  std::array<float, max_size> y{};
  msgla::BasicCpu<F> backend;
  msgla::detail::multiply(backend, {x.data(), 1, weight.cols}, weight,
                          msgla::Rows{y.data(), 1, weight.rows}, scratch.data());
  return y;
}

template <WeightFormat F>
bool is_gemm_exact(int output_count, int input_count) {
  const auto weight = make_operands<cpu::PackedMatrix<F>>(output_count, input_count);
  const auto y = multiply(weight);
  for (int output = 0; output < output_count; ++output) {
    float expected = 0;
    for (int k = 0; k < input_count; ++k) expected += weight.at(output, k) * x[k];
    if (!(std::abs(y[output] - expected) < 0.1F)) return false;  // of terms up to 127^2
  }
  x[input_count - 1] = quiet_nan;
  return y[output_count] == 0 && std::isnan(multiply(weight)[0]);
}

template <WeightFormat F, int OutputCount, int InputCount>
bool does_gemv_match_gemm() {
  const auto weight = make_operands<cpu::PackedMatrix<F>>(OutputCount, InputCount);
  std::array<float, max_size> y{};
  cpu::Gemv<F, OutputCount, InputCount>::run(weight.data, x.data(), y.data(), y.data());
  return y == multiply(weight);
}

template <WeightFormat F>
bool check_format() {
  bool is_exact = is_gemm_exact<F>(83, 70);
  for (int input_count = 1; input_count <= max_size; ++input_count) {
    is_exact = is_exact && is_gemm_exact<F>(1 + input_count % 37, input_count);
  }
  const bool is_equal = does_gemv_match_gemm<F, 12, 4>() && does_gemv_match_gemm<F, 35, 141>();
  const auto name = get_format_name(F);
  const bool passed = check(is_exact, name, ": a GEMM is exact, and propagates NaN");
  return check(is_equal, name, ": a GEMV has the GEMM's result") && passed;
}

/// Compares function(x) with reference(x) over [-30, 30), in the first `Lanes` lanes.
template <int Lanes>
bool matches_reference(auto function, auto reference) {
  for (int i = -300; i < 300; ++i) {
    std::array<float, Lanes + 1> in{};
    std::array<float, Lanes + 1> out{};
    for (int lane = 0; lane < Lanes; ++lane) in[lane] = static_cast<float>(4 * i + lane) / 40;
    function(cpu::Simd<Lanes>::load(in.data())).store(out.data());
    for (int lane = 0; lane < Lanes; ++lane) {
      const float expected = reference(in[lane]);
      if (!(std::abs(out[lane] - expected) <= 1e-6F * std::abs(expected))) return false;
    }
    if (out[Lanes] != 0) return false;
  }
  return std::isnan(function(cpu::Simd<Lanes>(quiet_nan)).reduce_sum());
}

template <int Lanes>
bool check_formulas() {
  const bool has_silu = matches_reference<Lanes>([](auto v) { return msgla::detail::silu(v); },
                                                 [](float v) { return v / (1 + std::exp(-v)); });
  const bool has_log_gate = matches_reference<Lanes>(
      [](auto v) { return msgla::detail::compute_log_gate(v, -1.5F); },
      [](float v) { return std::max(-std::log1p(std::exp(-v)) / 16, -1.5F); });
  return check(has_silu && has_log_gate, "silu and the log-gate on ", Lanes, " lanes");
}

}  // namespace

bool board::run() {
  print("instruction set: ", cpu::instruction_set);
  bool passed = check_format<WeightFormat::f32>();
  passed &= check_format<WeightFormat::bf16>();
  passed &= check_format<WeightFormat::int8>();
  passed &= check_format<WeightFormat::int4>();
  passed &= check_formulas<cpu::native_lane_count>();
  if (cpu::native_lane_count > 2) passed &= check_formulas<std::min(cpu::native_lane_count, 2)>();
  return passed;
}
