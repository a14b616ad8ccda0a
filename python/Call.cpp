#include "python/Call.h"

namespace kiln {

/// Such as NumPy's.
static bool isNumberOf(const char *kind, nb::handle value) {
  return nb::isinstance(value, nb::module_::import_("numbers").attr(kind));
}

bool Argument::flag() const {
  if (!nb::isinstance<nb::bool_>(value))
    refuseType(name, "a bool", value);
  return value.is(Py_True);
}

int64_t Argument::integer() const {
  if (!nb::isinstance<nb::int_>(value) && !isNumberOf("Integral", value))
    refuseType(name, "an integer", value);
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(nb::int_(value).ptr(), &overflow);
  return overflow == 0 ? number : overflow * INT64_MAX;
}

int32_t Argument::count() const {
  return static_cast<int32_t>(std::clamp<int64_t>(integer(), INT32_MIN, INT32_MAX));
}

double Argument::real() const {
  if (!nb::isinstance<nb::float_>(value) && !nb::isinstance<nb::int_>(value) &&
      !isNumberOf("Real", value))
    refuseType(name, "a number", value);
  return static_cast<double>(nb::float_(value));
}

const char *Argument::text() const {
  if (!nb::isinstance<nb::str>(value))
    refuseType(name, "a string", value);
  return nb::borrow<nb::str>(value).c_str();
}

std::string_view Call::textOf(nb::handle name) {
  Py_ssize_t size = 0;
  const char *text = PyUnicode_AsUTF8AndSize(name.ptr(), &size);
  if (!text)
    throw nb::python_error();
  return {text, static_cast<size_t>(size)};
}

std::optional<Argument> Call::find(const char *name) const {
  const nb::handle value = PyDict_GetItemString(given.ptr(), name);
  return value && !value.is_none() ? std::optional(Argument{name, value}) : std::nullopt;
}

bool Call::flag(const char *name) const {
  const std::optional found = find(name);
  return found && found->flag();
}

const kiln_tensor *Call::tensor(const Argument &argument, int leeway) {
  auto &[object, tensor] = described.emplace_front(argument.value);
  if (!describe(tensor, object, argument.name, leeway, screen)) {
    declined = true;
  } else if ((leeway & kStored) != 0 && tensor.dtype == KILN_DTYPE_I8) {
    const std::optional named = find("kv_dtype");
    if (!named)
      refuse("{} holds bytes, so kv_dtype must say which kind of fp8 they are", argument.name);
    tensor.dtype = fp8Dtype(named->value, named->name, tensor.device);
  }
  return &tensor;
}

const kiln_tensor *Call::made(std::string_view name, nb::handle value) {
  auto &[object, tensor] = described.emplace_front(value);
  describe(tensor, object, name, kExact);
  return &tensor;
}

nb::handle Call::objectOf(const kiln_tensor *tensor) const {
  return std::ranges::find(described, tensor, [](auto &each) { return &each.tensor; })->object;
}

kiln_argument Call::inC(const Argument &argument) {
  if (isTensor(argument.value))
    return {.kind = KILN_ARGUMENT_TENSOR, .tensor = tensor(argument)};
  if (nb::isinstance<nb::int_>(argument.value))
    return {.kind = KILN_ARGUMENT_INTEGER, .integer = argument.integer()};
  return {.kind = KILN_ARGUMENT_REAL, .real = argument.real()};
}

const kiln_tensor &required(const kiln_tensor *tensor, const char *name) {
  if (!tensor)
    refuseType(name, "a torch.Tensor", nb::none());
  return *tensor;
}

} // namespace kiln
