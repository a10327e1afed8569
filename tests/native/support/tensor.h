// Arrays that own their memory, and plain loops over their elements.
#pragma once

#include "samples.h"

namespace typedcopy::checks {

struct Index {
  Shape along;           // each dimension
  int64_t position = 0;  // in row-major order
};

void for_each_index(Sizes sizes, const std::function<void(const Index&)>& visit);

// The index may belong to any shape that the array broadcasts to.
char* address(const Array& array, const Index& index);

using Formula = std::function<Value(const Index&)>;

// A tensor's memory ends with its last element, so a sanitizer sees any access past that.
class Tensor {
 public:
  // The tensor starts `skew` bytes into its memory, and holds no particular values.
  Tensor(StoredType stored, Shape sizes, Shape strides, int skew = 0);

  // A plain tensor has a random layout, but is aligned and is no lazy view. The results of folds
  // are plain, since callers allocate those themselves.
  static Tensor plain(const ScalarInfo& scalar, const Shape& sizes);

  // Outputs and inputs have a random layout too, and now and then are lazy views or not aligned.
  static Tensor output(const ScalarInfo& scalar, const Shape& sizes);
  // The elements of an input may share memory.
  static Tensor input(const ScalarInfo& scalar, const Shape& sizes);
  // One value in `hard_one_in` is hard, and the others are ordinary.
  static Tensor input(const ScalarInfo& scalar, const Shape& sizes, int64_t hard_one_in);

  // Returns a row of all the values that scalar/hard_values.h has for a cast from `scalar` to `to`.
  static Tensor hard_for(const ScalarInfo& to, const ScalarInfo& scalar);

  operator Array() const;
  const ScalarInfo& scalar() const { return *stored_.scalar; }
  const Shape& sizes() const { return sizes_; }

  Value operator[](const Index& index) const;
  void set(const Index& index, const Value& value, TorchCastRules cast_rules = {});
  void assign(const Formula& formula, TorchCastRules cast_rules = {});

  // Checks that each element has the bits of the formula's value after a cast, and that the gaps
  // are untouched. Any NaN matches any other. On a mismatch it reports a failure of `what`.
  bool expect(const std::string& what, const Formula& formula,
              TorchCastRules cast_rules = {}) const;

 private:
  StoredType stored_;
  Shape sizes_, strides_;
  int skew_;
  mutable Bytes memory_;  // an Array does not tell reading from writing
};

}  // namespace typedcopy::checks
