// Saving and resuming: no failure loses a model, and no run resumes on other data.
#include <doctest/doctest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "io/errors.hpp"
#include "tiny_run.hpp"

namespace msgla::test {
namespace {

namespace fs = std::filesystem;

std::vector<double> read_losses(const fs::path& directory) {
  std::ifstream log(directory / "log.csv");
  std::vector<double> losses;
  std::string row;
  for (std::getline(log, row); std::getline(log, row);) {
    losses.push_back(std::stod(row.substr(row.find(',') + 1)));
  }
  return losses;
}

// training-v1 is a run of release 0.1.0 that was stopped after 3 of its 8 steps, and must resume in
// all later releases. It began from trained weights, and log.csv is that of the uninterrupted run.
TEST_CASE("a stored run of version 1 resumes to the losses of the uninterrupted run") {
  TinyRun run;
  fs::create_directory(run.command.output_directory);
  fs::copy(fs::path(fixture_directory) / "training.safetensors", run.command.output_directory);
  run.command.step_count = 8;
  run.command.resume = true;
  run.train();

  const std::vector<double> expected = read_losses(fixture_directory);
  const std::vector<double> losses = read_losses(run.command.output_directory);
  REQUIRE(losses.size() == 5);
  for (int i = 0; i < 5; ++i) CHECK(losses[i] == doctest::Approx(expected.at(3 + i)).epsilon(1e-4));
}

TEST_CASE("a stored step count must fit an int") {
  const Json header{{"__metadata__", {{"version", "1"}, {"steps", "18446744073709551615"}}}};
  TempDirectory temp;
  temp.write("training.safetensors", make_safetensors_file(header.dump(), ""));
  check_error(
      [&] { return TrainingCheckpoint(temp.path()).load_optimizer_state<AdamState<TinyConfig>>(); },
      "steps is 18446744073709551615, but it must be an integer");
}

TEST_CASE("a save whose last file cannot be written changes no file") {
  TinyRun run;
  run.train();
  const auto expected = read_directory(run.command.output_directory);
  run.command.overwrite = true;
  run.command.seed = 1;
  run.temp.write("source/generation_config.json", "{}");
  fs::create_directory(run.command.output_directory / "config.json.partial");
  run.check_fails("config.json.partial: cannot be opened");
  CHECK((read_directory(run.command.output_directory) == expected));
}

TEST_CASE("a run that is stopped before its first scheduled save keeps the earlier model") {
  TinyRun uninterrupted;
  uninterrupted.command.seed = 1;
  uninterrupted.train();

  TinyRun run;
  run.train();
  const std::string earlier_model = run.read_output("model.safetensors");
  run.command.seed = 1;
  run.command.overwrite = true;
  for (int stop_count = 0; stop_count < 2; ++stop_count) {
    run.train_until_signal();
    CHECK((run.read_output("model.safetensors") == earlier_model));
    run.command.overwrite = false;
    run.command.resume = true;
  }
  run.train();
  CHECK((read_directory(run.command.output_directory) ==
         read_directory(uninterrupted.command.output_directory)));
}

TEST_CASE("--resume completes a save that crashed after its first file") {
  TinyRun run;
  run.train();
  const auto expected = read_directory(run.command.output_directory);
  fs::remove(run.command.output_directory / "config.json");
  fs::rename(run.command.output_directory / "log.csv",
             run.command.output_directory / "log.csv.partial");
  run.temp.write("out/log.csv", "the log of an earlier run\n");
  run.temp.write("out/model.safetensors", "the weights of an earlier run");
  run.command.resume = true;
  run.train();
  CHECK((read_directory(run.command.output_directory) == expected));
}

TEST_CASE("fine-tuning in place that diverges is an error, and keeps the model") {
  TinyRun run;
  run.train();
  const auto expected = read_directory(run.command.output_directory);
  run.source = run.command.output_directory;
  run.command.overwrite = true;
  run.command.learning_rate = 3e4;
  SUBCASE("the gradients stay non-finite") {
    run.command.step_count = 40;
    run.check_fails("the gradients of the last 10 steps are not finite");
  }
  SUBCASE("the only step gives a huge loss") {
    run.command.step_count = 1;
    run.command.learning_rate = 30;
    run.check_fails("above the limit");
  }
  SUBCASE("the only step makes the norms overflow") {
    run.command.step_count = 1;
    run.check_fails("all logits are equal");
  }
  fs::remove(run.command.output_directory / "log.csv.partial");
  CHECK((read_directory(run.command.output_directory) == expected));
}

TEST_CASE("tensors that are not finite are not saved") {
  const TinyRun run;
  const Tensors<TinyConfig> values([](const TensorInfo& /*tensor*/, std::span<float> elements) {
    std::ranges::fill(elements, 0.0F);
    elements.back() = -std::numeric_limits<float>::infinity();
  });
  check_error([&] { save(values, run.source, run.command.output_directory); },
              "is not finite: element");
  CHECK(!fs::exists(run.command.output_directory));
}

TEST_CASE("a directory that one run writes is rejected for every other writer") {
  TinyRun run;
  const CheckpointWriter<TinyConfig> writer(run.source, run.command.output_directory);
  const std::string cause = "out: is in use by another run";
  run.check_fails(cause);
  const Tensors<TinyConfig> values;
  for (const Existing existing : {Existing::reject, Existing::replace}) {
    check_error([&] { save(values, run.source, run.command.output_directory, existing); }, cause);
  }
  CHECK(fs::is_empty(run.command.output_directory));
}

TEST_CASE("--resume rejects other data, naming the file") {
  TinyRun run;
  const fs::path first = run.temp.write("a.txt", std::string(40, 'a'));
  const fs::path second = run.temp.write("b.txt", std::string(40, 'b'));
  run.command.files = {first, second};
  run.train_until_signal();
  run.command.resume = true;

  run.command.files = {second, first};
  run.check_fails("b.txt: is file 1, but was file 2 of the saved run");
  run.command.files = {first};
  run.check_fails("a.txt: is the last file, but the saved run had 2 files");
  run.command.files = {first, run.temp.write("b.txt", std::string(39, 'b') + 'c')};
  run.check_fails("b.txt: its tokens match no file of the saved run");
  run.command.files = {first, run.temp.write("renamed.txt", std::string(40, 'b'))};
  run.train();
  CHECK(read_losses(run.command.output_directory).size() == 4);
}

TEST_CASE("a checkpoint rejects a config with the same tensor shapes but other scales") {
  const TinyRun run;
  run.train();
  const fs::path path = run.command.output_directory / TrainingCheckpoint::file_name;
  std::string bytes = read_file(path);
  const std::string key = R"(scales\":[1,)";
  bytes.at(bytes.find(key) + key.size()) = '4';
  std::ofstream(path, std::ios::binary) << bytes;
  check_error(
      [&] {
        return TrainingCheckpoint(run.command.output_directory)
            .load_parameters<Parameters<TinyConfig>>();
      },
      "scales is [1,4]");
}

TEST_CASE("weights in a form that cannot be loaded are an error, not a start from scratch") {
  for (const std::string name : {"model.pt", "model.bin", "MODEL.GGUF", "best.bin", "last.pth.tar",
                                 "checkpoint-500/rng_state", "best/model.safetensors"}) {
    TinyRun run;
    run.temp.write("source/" + name, "weights");
    run.check_fails("has no model.safetensors, but has " + name.substr(0, name.find('/')));
    CHECK(!fs::exists(run.command.output_directory));
  }
}

TEST_CASE("training data and the output directory may be next to config.json") {
  TinyRun run;
  run.temp.write("source/val.bin", "");
  run.command.files = {run.temp.write("source/novels.bin", std::string(64, '\0'))};
  run.command.output_directory = run.source / "checkpoint";
  run.train();
  CHECK(read_losses(run.command.output_directory).size() == 4);
}

}  // namespace
}  // namespace msgla::test
