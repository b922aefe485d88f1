#include "forward_cpu.h"

#include "binding.h"

void bind_native(nb::module_& module) { REPEATABLE_KERNEL(native_forward); }
