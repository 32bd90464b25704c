// A simulated scale on a vibrating machine, read 100 times a second. Its display should show the
// net weight: the current load minus the load when the tare button was last pressed. Filtering the
// vibration takes the last few frames; the tare may be hundreds of frames earlier.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <span>

struct Reading {
  float force;  // in kg: the load, vibration and noise
  bool is_button_pressed;
  float tare;  // these two are the ground truth, which is no input of the model
  float net;

  /// The model's input. Its first output is the net weight.
  void write(std::span<float> frame) const {
    std::ranges::fill(frame, 0.0F);
    frame[0] = 2 * force - 1;
    frame[1] = is_button_pressed ? 1.0F : 0.0F;
    frame[2] = 1;  // so that the norms keep the force's magnitude
  }
};

class LoadCell {
 public:
  explicit LoadCell(unsigned seed) : random_(seed) {}

  /// The first readings are a tare.
  Reading read() {
    if (remaining_press_frames_ == 0 && draw_uniform() < 1.0F / 150) load_ = draw_uniform();
    if (remaining_press_frames_ == 0 && draw_uniform() < 1.0F / 400) {
      remaining_press_frames_ = press_frame_count;
    }
    const bool is_button_pressed = remaining_press_frames_ > 0;
    if (is_button_pressed) {
      --remaining_press_frames_;
      tare_ = load_;
    }
    // The motor's speed is a random walk: a revolution takes 4 to 8 frames.
    speed_ = std::clamp(speed_ + 0.01F * (draw_uniform() - 0.5F), 1.0F / 8, 1.0F / 4);
    angle_ += speed_ - std::floor(angle_);
    const float vibration = 0.25F * std::sin(2 * std::numbers::pi_v<float> * angle_);
    return {load_ + vibration + 0.1F * (draw_uniform() - 0.5F), is_button_pressed, tare_,
            load_ - tare_};
  }

 private:
  static constexpr int press_frame_count = 24;

  /// The same numbers with every standard library, unlike its distributions.
  float draw_uniform() { return static_cast<float>(random_()) * 0x1p-32F; }

  std::mt19937 random_;
  float load_ = draw_uniform();
  float tare_ = 0;
  float speed_ = (1 + draw_uniform()) / 8;
  float angle_ = draw_uniform();
  int remaining_press_frames_ = press_frame_count;
};
