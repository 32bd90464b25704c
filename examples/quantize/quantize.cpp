// usage: quantize DIRECTORY f32|bf16|int8|int4 OUTPUT_DIRECTORY. Saves the checkpoint of a layer or
// of any model as a packed directory. `./run quantize` builds it for that checkpoint's config.
#include <Config.hpp>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <iostream>
#include <msgla/backend/cpu/cpu.hpp>
#include <msgla/io/load.hpp>
#include <string>

namespace {

template <msgla::CpuBackend B>
void quantize_model(const std::filesystem::path& model_directory,
                    const std::filesystem::path& output_directory) {
  using Weights = msgla::Weights<Config, B>;
  msgla::save_packed(msgla::load<Weights>(model_directory), model_directory, output_directory);
  std::cerr << "wrote " << Weights::bytes << " bytes of " << get_format_name(B::Matrix::format)
            << " weights to " << output_directory.string() << '\n';
}

auto select_quantizer(const std::string& format) {
  if (format == "f32") return quantize_model<msgla::Cpu>;
  if (format == "bf16") return quantize_model<msgla::CpuBf16>;
  if (format == "int8") return quantize_model<msgla::CpuInt8>;
  if (format == "int4") return quantize_model<msgla::CpuInt4>;
  throw msgla::Error("the format must be f32, bf16, int8 or int4, got " + format);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw msgla::Error("usage: quantize DIRECTORY FORMAT OUTPUT_DIRECTORY");
  select_quantizer(argv[2])(argv[1], argv[3]);
} catch (const std::exception& error) {
  std::cerr << "quantize: " << error.what() << '\n';
  return EXIT_FAILURE;
}
