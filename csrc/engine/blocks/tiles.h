// Cuts the operands of a block format, whatever their strides, into the runs that its kernels take.
//
// A tile is a box of whole blocks. An operand that does not hold the box as one run passes through
// a buffer, by an ordinary copy. So a transposed result is decoded and transposed while it is in
// the cache, and no buffer is larger than a tile or one block.
#pragma once

#include <array>

#include "engine/core/runtime.h"
#include "engine/cpu/streaming.h"
#include "engine/map/map.h"

namespace typedcopy::blocks {

enum OperandName {
  kValues,  // the widest operand
  kCodes,
  kScales,
  kZeroPoints,
  kGivenScales,
  kGivenZeroPoints,
  kRestored,  // the result of fake_quantize
  kOperands
};

struct Tile {
  char* operands[kOperands];  // null for an absent operand
  int64_t blocks;
  uint64_t position;  // of its first element, in row-major order
  bool streams;       // a kernel should write its values past the cache
};

class Tiles {
 public:
  // `sizes` are those of the values, which must not be empty. No tile splits a grain: `grain`
  // elements of the last dimension, which make up whole blocks and whole elements of each operand.
  Tiles(const Runtime& runtime, Sizes sizes, int64_t length, int64_t grain);

  // The kernel sees the elements as `seen` or, if that is null, as they are stored.
  void read(OperandName name, const Array& array, const ScalarInfo* seen = nullptr);
  void write(OperandName name, const Array& array, const ScalarInfo* seen = nullptr);
  // Adds an operand that has no array, and lives only in a buffer.
  void hold(OperandName name, int64_t bytes_per_block);

  // If `in_order`, each tile is a stretch of the elements in row-major order.
  void for_each(bool in_order, const std::function<void(const Tile&)>& kernel);

 private:
  using Box = std::array<int64_t, kMaxRank>;  // grains along each of the map's dimensions
  struct Side {
    int64_t bytes = 0;  // of a grain, as the kernel sees it
    int64_t elements = 0, stride = 0;
    bool is_written = false;
  };
  class Worker;

  bool is_run(int k, const char* start, const Box& box) const;
  Box choose_box(bool in_order) const;
  cpu::Traffic traffic(OperandName dst) const;

  const Runtime& runtime_;
  const int64_t length_, grain_;
  Map map_;  // counts grains, and has the position as its last operand
  Side sides_[kOperands];
};

}  // namespace typedcopy::blocks
