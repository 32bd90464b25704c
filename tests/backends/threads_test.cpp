// The CPU backend on several threads. The preset `thread-sanitizer` builds this alone.
#include "msgla/threads.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "support/golden_files.hpp"
#include "support/gradients.hpp"

namespace msgla::test {
namespace {

/// Wide enough that every op is above the threshold for running in parallel.
using ParallelModel =
    ModelConfig<Config<Hidden<256>, ShortConv<2>>, Blocks<1>, Mlp<256>, Vocab<256>>;
constexpr int text_length = 400;

/// Counts the calls that reach the pool.
struct CountingPool {
  ThreadPool threads;
  std::atomic<int> run_count = 0;

  explicit CountingPool(int thread_count) : threads(thread_count) {}

  [[nodiscard]] int size() const { return threads.size(); }
  void run(int task_count, TaskRef task) {
    ++run_count;
    threads.run(task_count, task);
  }
};

template <Backend B>
Matrix compute_logits(const Weights<ParallelModel, B>& weights, B backend) {
  LanguageModel<ParallelModel, B, Chunkwise<>, text_length> model{weights, backend};
  States<ParallelModel, B> states(2);
  DeviceMatrix<float> logits(text_length, ParallelModel::vocab);
  model.forward(states, make_random_tokens(text_length, ParallelModel::vocab), logits.rows());
  return logits.to_host();
}

TEST_CASE_TEMPLATE("results do not depend on the number of threads", B, Cpu, CpuInt8) {
  const Weights<ParallelModel, B> weights(fill_exact_values);
  const Matrix serial = compute_logits(weights, B{});
  for (const int thread_count : {1, 2, 5}) {
    CAPTURE(thread_count);
    CountingPool pool{thread_count};
    CHECK(compute_logits(weights, B{pool}) == serial);
    CHECK((pool.run_count > 0) == (thread_count > 1));
  }
  CHECK_FAILS(ThreadPool{0}, "thread_count must be at least 1, got 0");
}

TEST_CASE("two threads share weights, with and without a common pool") {
  const Weights<ParallelModel> weights(fill_exact_values);
  const Matrix serial = compute_logits(weights, Cpu{});
  ThreadPool pool{2};
  for (const Cpu backend : {Cpu{}, Cpu{pool}}) {
    Matrix other_logits;
    std::thread other([&] { other_logits = compute_logits(weights, backend); });
    const Matrix main_logits = compute_logits(weights, backend);
    other.join();
    CHECK(main_logits == serial);
    CHECK(other_logits == serial);
  }
}

TEST_CASE("a forked child can use and destroy its parent's pool") {
  std::optional<ThreadPool> pool(4);
  const pid_t child = fork();
  if (child == 0) {
    int sum = 0;
    const auto add = [&](int i) { sum += i; };
    pool->run(5, TaskRef(&add));
    pool.reset();
    std::_Exit(sum);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(WIFEXITED(status));
  CHECK(WEXITSTATUS(status) == 10);
}

TEST_CASE("a training step does not depend on the number of threads") {
  const std::vector<Token> tokens = make_random_tokens(text_length, ParallelModel::vocab, 1);
  const std::vector<Token> targets = make_random_tokens(text_length, ParallelModel::vocab, 2);
  const auto run_step = [&](Cpu backend) {
    Parameters<ParallelModel> parameters(fill_exact_values);
    TrainableModel<ParallelModel> model(parameters, {2, text_length}, backend);
    model.accumulate(tokens, targets, 1, {.offsets = std::vector{0, 150, text_length}});
    const TensorMap gradients = download_tensors(parameters.gradients());
    AdamW<ParallelModel>(parameters, Recipe{}, backend).step();
    return std::pair(gradients, download_tensors(parameters.values()));
  };
  CountingPool pool{3};
  CHECK((run_step(Cpu{pool}) == run_step(Cpu{})));
  CHECK(pool.run_count > 0);
}

}  // namespace
}  // namespace msgla::test
