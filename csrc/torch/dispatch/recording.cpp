#include "torch/dispatch/recording.h"

#include <ATen/FuncTorchTLS.h>
#include <torch/csrc/autograd/custom_function.h>

#include <map>

namespace typedcopy::ops {
namespace {

using c10::ivalue::Tuple;
using torch::autograd::AutogradContext, torch::autograd::variable_list;

// A call is kept as one flat tuple, which compiled autograd can hash and pass through Python. Each
// argument and each result starts with its tag.
enum Tag : int64_t {
  kValue,        // followed by the value
  kSizes,        // followed by a list: its length, then its items
  kTensor,       // followed by the dtype, then the sizes as a list
  kSavedTensor,  // as kTensor, and the tensor itself is the next of the saved ones
};

struct Record {
  std::vector<IValue> outline;
  variable_list saved, results;

  template <class List>
  void add_list(const List& items) {
    outline.emplace_back(int64_t(items.size()));
    outline.insert(outline.end(), items.begin(), items.end());
  }

  void add(const Tensor& tensor, bool is_saved) {
    outline.emplace_back(int64_t{is_saved ? kSavedTensor : kTensor});
    outline.emplace_back(tensor.scalar_type());
    add_list(tensor.sym_sizes());
    if (is_saved) saved.push_back(tensor);
  }

  void add(const IValue& value) {
    if (value.isList()) {
      outline.emplace_back(int64_t{kSizes});
      add_list(value.toListRef());
    } else {
      outline.emplace_back(int64_t{kValue});
      outline.push_back(value.isTensor() ? IValue() : value);
    }
  }
};

class Replay {
 public:
  explicit Replay(AutogradContext* context)
      : at_(context->saved_data["call"].toTupleRef().elements().begin()),
        saved_(context->get_saved_variables()) {}

  const IValue& next() { return *at_++; }
  Tensor tensor(int64_t tag) { return tag == kSavedTensor ? saved_[used_++] : Tensor(); }

  SymSizes sizes() {
    SymSizes sizes(next().toInt());
    for (c10::SymInt& size : sizes) size = next().toSymInt();
    return sizes;
  }

 private:
  const IValue* at_;
  const variable_list saved_;
  size_t used_ = 0;
};

// Hides functorch's state while our node is made. torch refuses custom C++ nodes under functorch,
// since a user's node runs ahead of functorch's interpreters. Ours is safe: it is made inside the
// dispatcher, for one level, as the nodes of ATen's operators are.
struct HiddenTransforms {
  std::unique_ptr<at::functorch::FuncTorchTLSBase> state =
      std::move(at::functorch::functorchTLSAccessor());

  ~HiddenTransforms() {
    if (state) at::functorch::functorchTLSAccessor() = std::move(state);
  }
};

// A compiler may drop one of torch's own clones, or repeat it later, when the tensor has changed.
Tensor opaque_clone(const Tensor& tensor) {
  const IValue none;
  return Builtin::named("convert")({tensor, none, none, none, none, none, "torch", "torch", none,
                                    c10::MemoryFormat::Preserve})[0];
}

}  // namespace

struct OperatorNode : torch::autograd::Function<OperatorNode> {
  static constexpr bool is_traceable = true;

  static variable_list forward(AutogradContext* context, at::TensorList, Record* record) {
    context->saved_data["call"] = Tuple::create(std::move(record->outline));
    context->save_for_backward(std::move(record->saved));
    context->set_materialize_grads(false);
    return std::move(record->results);
  }

  static variable_list backward(AutogradContext* context, variable_list grads) {
    for (Tensor& grad : grads) {
      // torch's formulas can give a ZeroTensor (for sgn) or a sparse gradient (for an embedding).
      if (grad.defined() && grad._is_zerotensor()) grad.reset();
      if (grad.defined() && grad.is_sparse()) grad = grad.to_dense();
    }

    Replay replay(context);
    const auto& op = *reinterpret_cast<const Operator*>(replay.next().toInt());
    c10::SmallVector<IValue, 12> values(op.schema().arguments().size());
    Gradients gradients{grads, {}, {}, {}};
    int edges = 0;
    for (IValue& value : values) {
      auto& source = gradients.sources.emplace_back();
      if (const int64_t tag = replay.next().toInt(); tag == kValue) {
        value = replay.next();
      } else if (tag == kSizes) {
        value = c10::SymIntArrayRef(replay.sizes());
      } else {
        const c10::ScalarType dtype = replay.next().toScalarType();
        source = {replay.sizes(), dtype, context->needs_input_grad(edges++)};
        value = replay.tensor(tag);
      }
    }
    while (gradients.results.size() < grads.size()) {
      gradients.results.push_back(replay.tensor(replay.next().toInt()));
      replay.next();  // its dtype
      gradients.result_sizes.push_back(replay.sizes());
    }
    if (std::ranges::any_of(grads, &Tensor::defined)) op.bind(values)->backward(gradients);

    variable_list by_edge;
    for (auto& source : gradients.sources) {
      if (source) by_edge.push_back(std::move(source->gradient));
    }
    by_edge.emplace_back();  // for the Record* argument of `forward`
    return by_edge;
  }
};

Tensors record(const Operator& op, Values values, const Call& call,
               c10::function_ref<Tensors()> forward) {
  const Updates& updates = op.updates();
  updates.check_no_gradient({op.schema(), values});
  const Saved kept = call.save();
  // `backward` needs the values from before an update.
  std::map<size_t, Tensor> copies;
  for (const int i : kept.inputs) {
    if (!is_tensor(values[i]) || !updates.may_change(values[i].toTensor(), values)) continue;
    copies[i] = opaque_clone(values[i].toTensor());
  }
  Tensors results = forward();

  const bool has_gradient = std::ranges::any_of(results, [](const Tensor& result) {
    return result.is_floating_point() || result.is_complex();
  });

  Record record;
  record.outline.reserve(8 * values.size());
  record.outline.emplace_back(int64_t(&op));
  c10::SmallVector<Tensor, 4> inputs;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!is_tensor(values[i])) {
      record.add(values[i]);
      continue;
    }
    inputs.push_back(values[i].toTensor());
    record.add(copies.contains(i) ? copies[i] : inputs.back(),
               std::ranges::count(kept.inputs, int(i)) > 0);
    if (!has_gradient && needs_gradient(inputs.back())) {
      throw_no_gradient(op.schema().arguments()[i].name(),
                        "a result of " + dtype_name(results[0].scalar_type()) + " has no gradient");
    }
  }
  for (Tensor& result : results) {
    record.add(result, std::ranges::count(kept.results, int(record.results.size())) > 0);
    record.results.push_back(std::move(result));
  }

  const HiddenTransforms hidden;
  variable_list recorded = OperatorNode::apply(at::TensorList(inputs), &record);
  return {std::move_iterator(recorded.begin()), std::move_iterator(recorded.end())};
}

void refuse_forward_gradients(Arguments arguments) {
  for (size_t i = 0; i < arguments.values.size(); ++i) {
    const IValue& value = arguments.values[i];
    TORCH_CHECK_NOT_IMPLEMENTED(
        !is_tensor(value) || !value.toTensor()._fw_grad(/*level=*/0).defined(),
        "typedcopy's kernels cannot take ", arguments.schema.arguments()[i].name(),
        " (a dual tensor of forward AD)");
  }
}

}  // namespace typedcopy::ops
