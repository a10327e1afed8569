#include "engine/map/map.h"

#include <algorithm>

namespace typedcopy {

Map::Map(const Transfer& transfer) : count(2) {
  const auto& [dst, src, cast_rules] = transfer.cast;
  operands[0] = {Source::Memory, transfer.dst, dst, dst.scalar, {}};
  operands[0].cast_rules = cast_rules;
  operands[1] = {Source::Memory, const_cast<char*>(transfer.src), src, dst.scalar, {}};
  dims.reserve(transfer.layout.rank());
  for (const Dim& dim : transfer.layout) dims.push_back({dim.size, {dim.dst, dim.src}});
}

int64_t Map::numel() const {
  int64_t elements = 1;
  for (int i = 0; i < rank(); ++i) elements *= dims[i].size;
  return elements;
}

void Map::simplify(int leader) {
  // Subtracting 1 as unsigned makes a stride of 0 sort last.
  std::sort(dims.begin(), dims.end(), [=](const MapDim& a, const MapDim& b) {
    return uint64_t(a.strides[leader] - 1) < uint64_t(b.strides[leader] - 1);
  });
  int kept = 0;
  for (int i = 0; i < rank(); ++i) {
    if (dims[i].size == 1) continue;
    bool continues = kept > 0;
    for (int k = 0; continues && k < count; ++k) {
      continues = dims[i].strides[k] == dims[kept - 1].strides[k] * dims[kept - 1].size;
    }
    if (continues) {
      dims[kept - 1].size *= dims[i].size;
    } else {
      dims[kept++] = dims[i];
    }
  }
  dims.resize(kept);
  if (kept == 0) {
    dims.push_back({1, {}});
    for (int k = 0; k < count; ++k) {
      if (operands[k].source == Source::Memory) dims[0].strides[k] = operands[k].stored.width();
    }
  }
}

void Map::narrow(int dim, int64_t start, int64_t length) {
  for (int k = 0; k < count; ++k) operands[k].advance(start * dims[dim].strides[k]);
  dims[dim].size = length;
}

void Map::in_packets(int length) {
  dims[0].size /= length;
  for (int k = 0; k < count; ++k) dims[0].strides[k] *= length;
}

Transfer Map::transfer(int dst, int src) const {
  const Operand &to = operands[dst], &from = operands[src];
  Transfer result{to.data, from.data, {}, {to.stored, from.stored, to.cast_rules}};
  for (int i = 0; i < rank(); ++i) {
    result.layout.push({dims[i].size, dims[i].strides[dst], dims[i].strides[src]});
  }
  return result;
}

}  // namespace typedcopy
