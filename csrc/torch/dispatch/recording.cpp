#include "torch/dispatch/recording.h"

#include <ATen/FuncTorchTLS.h>
#include <torch/csrc/autograd/custom_function.h>

namespace typedcopy::ops {
namespace {

using c10::ivalue::Tuple;
using torch::autograd::AutogradContext, torch::autograd::variable_list;

enum Tag : int64_t { kTensor, kSizes };

// An argument in a form that compiled autograd can hash and pass through Python: a tensor as its
// dtype and sizes, and a list as a tuple.
IValue outline(const IValue& value) {
  std::vector<IValue> items;
  if (value.isTensor()) {
    const Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return {};
    items = {int64_t{kTensor}, tensor.scalar_type()};
    items.insert(items.end(), tensor.sym_sizes().begin(), tensor.sym_sizes().end());
  } else if (value.isList()) {
    items = {int64_t{kSizes}};
    items.insert(items.end(), value.toListRef().begin(), value.toListRef().end());
  } else {
    return value;
  }
  return Tuple::create(std::move(items));
}

SymSizes sizes_from(Values items) {
  SymSizes sizes;
  for (const IValue& item : items) sizes.push_back(item.toSymInt());
  return sizes;
}

// torch refuses C++ nodes under functorch, since those of users run ahead of its interpreters. Ours
// is made within the dispatcher, for one level, just as the nodes of ATen's operators are.
struct HiddenTransforms {
  std::unique_ptr<at::functorch::FuncTorchTLSBase> state =
      std::move(at::functorch::functorchTLSAccessor());

  ~HiddenTransforms() {
    if (state) at::functorch::functorchTLSAccessor() = std::move(state);
  }
};

struct Record {
  const Operator& op;
  Values values;
  variable_list results;
  variable_list saved;  // an entry for each argument and each result
};

}  // namespace

struct OperatorNode : torch::autograd::Function<OperatorNode> {
  static constexpr bool is_traceable = true;

  static variable_list forward(AutogradContext* context, at::TensorList, Record* record) {
    std::vector<IValue> call{int64_t(&record->op)};
    for (const IValue& value : record->values) call.push_back(outline(value));
    for (const Tensor& result : record->results) call.push_back(outline(result));
    context->saved_data["call"] = Tuple::create(std::move(call));
    context->save_for_backward(std::move(record->saved));
    context->set_materialize_grads(false);
    return std::move(record->results);
  }

  static variable_list backward(AutogradContext* context, variable_list grads) {
    const auto outlines = Values(context->saved_data["call"].toTupleRef().elements());
    const auto& op = *reinterpret_cast<const Operator*>(outlines[0].toInt());
    const variable_list saved = context->get_saved_variables();
    for (Tensor& grad : grads) {
      // torch's own formulas give such gradients: that of sgn, and that of a sparse embedding.
      if (grad.defined() && grad._is_zerotensor()) grad.reset();
      if (grad.defined() && grad.is_sparse()) grad = grad.to_dense();
    }

    Gradients gradients{grads, Tensors(saved.end() - grads.size(), saved.end()), {}, {}};
    for (const IValue& outline : outlines.slice(outlines.size() - grads.size())) {
      gradients.result_sizes.push_back(
          sizes_from(Values(outline.toTupleRef().elements()).slice(2)));
    }
    c10::SmallVector<IValue, 12> values;
    int edges = 0;
    for (const IValue& outline : outlines.slice(1, outlines.size() - 1 - grads.size())) {
      auto& source = gradients.sources.emplace_back();
      const Values items = outline.isTuple() ? Values(outline.toTupleRef().elements()) : Values();
      if (items.empty()) {
        values.push_back(outline);
      } else if (items[0].toInt() == kSizes) {
        values.emplace_back(c10::SymIntArrayRef(sizes_from(items.slice(1))));
      } else {
        source = {sizes_from(items.slice(2)), items[1].toScalarType(),
                  context->needs_input_grad(edges++)};
        values.emplace_back(saved[values.size()]);
      }
    }
    if (std::ranges::any_of(grads, &Tensor::defined)) op.bind(values)->backward(gradients);

    variable_list by_edge;
    for (auto& source : gradients.sources) {
      if (source) by_edge.push_back(std::move(source->gradient));
    }
    by_edge.emplace_back();  // for the record
    return by_edge;
  }
};

Tensors record(const Operator& op, Values values, c10::function_ref<Tensors()> forward) {
  const Saved kept = op.bind(values)->save();
  Tensors results = forward();

  variable_list inputs;
  const auto is_differentiable = [](const Tensor& t) {
    return t.is_floating_point() || t.is_complex();
  };
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i].isTensor() || !values[i].toTensor().defined()) continue;
    if (needs_gradient(inputs.emplace_back(values[i].toTensor())) &&
        std::ranges::none_of(results, is_differentiable)) {
      throw_no_gradient(op.schema().arguments()[i].name(),
                        "a result of " + dtype_name(results[0].scalar_type()) + " has no gradient");
    }
  }
  Record record{
      op, values, {results.begin(), results.end()}, variable_list(values.size() + results.size())};
  for (const int i : kept.inputs) {
    if (values[i].isTensor()) record.saved[i] = values[i].toTensor();
  }
  for (const int i : kept.results) record.saved[values.size() + i] = results[i];
  results.clear();

  const HiddenTransforms hidden;
  const variable_list recorded = OperatorNode::apply(at::TensorList(inputs), &record);
  return {recorded.begin(), recorded.end()};
}

void refuse_forward_gradients(Arguments arguments) {
  for (size_t i = 0; i < arguments.values.size(); ++i) {
    const IValue& value = arguments.values[i];
    TORCH_CHECK_NOT_IMPLEMENTED(!value.isTensor() || !value.toTensor().defined() ||
                                    !value.toTensor()._fw_grad(/*level=*/0).defined(),
                                "typedcopy's kernels cannot take ",
                                arguments.schema.arguments()[i].name(),
                                " (a dual tensor of forward AD)");
  }
}

}  // namespace typedcopy::ops
