#include "native.h"

#include "binding.h"

void bind_native(nb::module_& module) { KERNEL(native_forward); }
