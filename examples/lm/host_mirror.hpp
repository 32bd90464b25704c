// A matrix in the backend's memory, with a copy in host memory.
#pragma once

#include <cstddef>
#include <msgla/library.hpp>
#include <vector>

namespace lm {

template <msgla::Backend B>
class HostMirror {
 public:
  /// Returns the matrix in the backend's memory. It keeps its values unless its capacity grows.
  msgla::Rows<float> resize(msgla::Index row_count, msgla::Index column_count) {
    row_count_ = row_count;
    column_count_ = column_count;
    if (size() > host_values_.size()) {
      backend_values_ = msgla::BufferOn<B, float>(size());
      host_values_.resize(size());
    }
    return {backend_values_.data(), row_count, column_count};
  }

  /// Synchronizes with `backend`, and returns the matrix in host memory.
  msgla::Rows<const float> download(B& backend) {
    backend.copy(host_values_.data(), backend_values_.data(), size() * sizeof(float));
    backend.wait();
    return {host_values_.data(), row_count_, column_count_};
  }

 private:
  [[nodiscard]] std::size_t size() const { return row_count_ * column_count_; }

  msgla::BufferOn<B, float> backend_values_;
  std::vector<float> host_values_;
  msgla::Index row_count_ = 0;
  msgla::Index column_count_ = 0;
};

}  // namespace lm
