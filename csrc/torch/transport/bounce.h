// The pinned buffers through which pageable memory reaches a device, and the bound on them.
#pragma once

#include <list>

#include "torch/core/port.h"

namespace typedcopy {

// Pinned memory for one piece, and the event that says when the bus is done with it.
class Bounce {
 public:
  Bounce(c10::Stream stream, int64_t bytes);
  ~Bounce();

  char* data() const { return static_cast<char*>(memory_.get()); }
  bool may_be_in_flight() const { return in_flight_; }
  bool has_arrived() const { return done_.query(); }

  void mark_in_flight() {
    done_.record(stream_);
    in_flight_ = true;
  }

  void wait() {
    if (in_flight_) done_.synchronize();
    in_flight_ = false;
  }

 private:
  c10::Stream stream_;
  int64_t bytes_;
  bool in_flight_ = false;
  c10::Event done_;
  c10::DataPtr memory_;
};

// The buffers of one copy, used in turn: the host works on one while others are on the bus.
// They outlive the ring for as long as the stream needs them.
class BounceRing {
 public:
  // The ring gets `wanted` buffers if the bound on pinned memory allows, and otherwise at most two.
  // To make room it may wait for the port's stream, but never for another stream, which may itself
  // be waiting for this thread.
  BounceRing(const Port& port, int64_t bytes_each, int64_t wanted);
  BounceRing(const BounceRing&) = delete;
  ~BounceRing();

  Bounce& next() {
    bounces_.splice(bounces_.end(), bounces_, bounces_.begin());
    return bounces_.back();
  }

 private:
  c10::Stream stream_;
  std::list<Bounce> bounces_;  // the least recently used first
};

}  // namespace typedcopy
